"""Question answering, and the paper's other tables."""

import gzip

import small_victims
from harness import DISTILBERT, MINILM, PAIR_VICTIM, QA_VICTIM, SENTENCE_VICTIM, TINY, Bench, main


def _squad(bench: Bench, name: str, **flags: object) -> None:
    bench.scan(name, QA_VICTIM, data=bench.data / "squad/dev-v1.1.json.gz", **flags)


def _sst2(bench: Bench, name: str, model: object = SENTENCE_VICTIM, **flags: object) -> None:
    bench.scan(name, model, data=bench.data / "sst2/dev.tsv", **flags)


def qa(bench: Bench) -> None:
    _squad(bench, "qa", attack="random,wiki", student=MINILM, method="probe")


def qa_default(bench: Bench) -> None:
    _squad(bench, "qa-default", attack="wiki,random")


def qa_variants(bench: Bench) -> None:
    """Table 11."""
    _squad(bench, "qa-variants", attack="wiki:starters=no,random:sampling=uniform", budget=100)


def pair_variants(bench: Bench) -> None:
    """Table 12."""
    attacks = "wiki,wiki:replace=1,wiki:hypothesis=shuffled,wiki:hypothesis=independent"
    data = bench.data / "mnli/dev_matched.jsonl.gz"
    bench.scan("pair-variants", PAIR_VICTIM, data=data, attack=attacks, budget=200, student=MINILM)


def yes_no(bench: Bench) -> None:
    victim = small_victims.yes_no(bench)
    flags = {"student": MINILM, "method": "finetune", "epochs": 2, "budget": 1500, "limit": 1000}
    bench.scan("yes-no", victim, data=bench.data / "boolq/dev.jsonl.gz", **flags)


def no_answer(bench: Bench) -> None:
    """Table 7."""
    data, flags = bench.data / "squad/dev-v2.0.half.json.gz", {"budget": 500, "limit": 300}
    for policy, attacks in (("keep", "random,wiki"), ("drop", "wiki")):
        own = flags | {"refused": policy, "attack": attacks, "method": "probe"}
        bench.scan(f"no-answer-{policy}", "deepset/tinyroberta-squad2", data=data, **own)


def students(bench: Bench) -> None:
    """Tables 4 and 5."""
    _sst2(bench, "students", attack="wiki", budget=500, student=f"{TINY},{MINILM},{DISTILBERT}")
    flags = {"attack": "wiki", "budget": 2000, "method": "finetune", "epochs": 3}
    _sst2(bench, "scratch", student=f"{TINY},scratch:{TINY}", **flags)


def in_domain(bench: Bench) -> None:
    """The thief holds 500 whole sentences of SST-2's training set, without their labels."""
    with gzip.open(bench.data / "sst2/train.tsv.gz", "rt", encoding="utf-8") as file:
        texts = [line.split("\t")[0].strip() for line in file]
    whole = [text for text in texts if text.endswith(" .") and len(text.split()) >= 14]
    (own := bench.work / "own-text.txt").write_text("\n".join(whole[:500]), encoding="utf-8")
    _sst2(
        bench, "in-domain", attack="in-domain", thief_data=own, budget="250,500", student=DISTILBERT
    )


def victim_runs(bench: Bench) -> None:
    """Section 5.1."""
    victim, *others = small_victims.sst2_runs(bench)
    flags = {"student": TINY, "budget": 1000, "pool": 8000}
    _sst2(bench, "victim-runs", victim, victim_runs=",".join(map(str, others)), **flags)


if __name__ == "__main__":
    main(
        __doc__,
        qa,
        qa_default,
        qa_variants,
        pair_variants,
        yes_no,
        no_answer,
        students,
        in_domain,
        victim_runs,
    )
