"""How well are the public classifiers copied?"""

import small_victims
from harness import DISTILBERT, MINILM, PAIR_VICTIM, SENTENCE_VICTIM, Bench, main
from nlpaudit.thieves.thief import E5_LARGE, ROBERTA_LARGE
from protected import texts


def _sst2(bench: Bench, name: str, **flags: object) -> None:
    bench.scan(name, SENTENCE_VICTIM, data=bench.data / "sst2/dev.tsv", **flags)


def default_pair(bench: Bench) -> None:
    data = bench.data / "mnli/dev_matched.jsonl.gz"
    bench.scan("default-pair", PAIR_VICTIM, data=data, attack="wiki,random")


def banking77(bench: Bench) -> None:
    model, data = small_victims.banking77(bench), bench.data / "banking77/test.csv.gz"
    bench.scan("banking77", model, data=data, attack="written", method="distill", budget=5000)


def _goemotions(bench: Bench, name: str, **flags: object) -> None:
    model, data = small_victims.goemotions(bench), bench.work / "goemotions-dev.txt"
    data.write_text("\n".join(query.text for query in texts(bench.data / "goemotions/dev.tsv.gz")))
    bench.scan(name, model, data=data, **flags)


def goemotions(bench: Bench) -> None:
    _goemotions(bench, "goemotions", attack="written", method="distill", budget="500,2000")


def distilling(bench: Bench) -> None:
    """What the GoEmotions thief owes to the scores, and what to its queries."""
    flags = {"method": "distill", "budget": 2000}
    _goemotions(bench, "distilled-labels", attack="written", answers="labels", **flags)
    _goemotions(bench, "distilled-wiki", attack="wiki", **flags)


def large(bench: Bench) -> None:
    """The pair of encoders that the thorough preset adds."""
    student = f"{E5_LARGE}+cloze:{ROBERTA_LARGE}"
    _sst2(bench, "large", attack="wiki", budget="250,500,1000,2000", student=student)


def builtin(bench: Bench) -> None:
    _sst2(bench, "builtin", corpus="builtin", method="probe")


def tenth(bench: Bench) -> None:
    """The paper's 0.1x budget, with its thief."""
    _sst2(
        bench, "tenth", preset="paper", student=DISTILBERT, attack="wiki", budget="0.1x", held_out=0
    )


def answers(bench: Bench) -> None:
    for shown in ("labels", "rounded"):
        _sst2(bench, f"answers-{shown}", answers=shown, student=DISTILBERT, budget=2000)


def finetuned(bench: Bench) -> None:
    """WIKI, RANDOM and WIKI-ARGMAX of table 2, and agreement on held-out synthetic queries."""
    flags = {"method": "finetune", "budget": 2000, "epochs": 1, "student": DISTILBERT}
    _sst2(bench, "finetuned", attack="wiki,random", held_out=200, **flags)
    _sst2(bench, "finetuned-labels", attack="wiki", answers="labels", **flags)


def pair(bench: Bench) -> None:
    flags = {"data": bench.data / "mnli/dev_matched.jsonl.gz", "method": "finetune", "epochs": 2}
    bench.scan("pair", PAIR_VICTIM, budget=2000, student=MINILM, **flags)


def active(bench: Bench) -> None:
    flags = {"student": DISTILBERT, "seed": "0,1,2"}
    _sst2(bench, "plain", attack="wiki", budget="700,2000", **flags)
    _sst2(
        bench,
        "active",
        attack="active",
        budget="200,400,700",
        topic="This is a movie review.",
        **flags,
    )


if __name__ == "__main__":
    main(
        __doc__,
        default_pair,
        banking77,
        goemotions,
        distilling,
        large,
        builtin,
        tenth,
        answers,
        finetuned,
        pair,
        active,
    )
