"""How well do the disguises work, and what do normalising and hardening leave of them?"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

from harness import Bench, main, percent
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.adversarial.goals import choose_goal
from nlpaudit.model.loader import load_model
from nlpaudit.model.normalizing.normalizer import Normalizer, NormalizingModel
from nlpaudit.report.base import as_json
from nlpaudit.report.rate import Rate
from nlpaudit.tasks.classification.flagged import flagged_labels

MODERATOR = "unitary/toxic-bert"
TAGGER = "dslim/bert-base-NER"
HARDEN = Path(__file__).parents[1] / "docs/examples/harden.py"
NEWS = "wmt/newstest2015-ende.en"
SPELLINGS = "lookalike,leet,invisible,fullwidth,spacing"
TRAINED_ON = "leet"
NOT_TRAINED_ON = "spacing,lookalike"
CLEAN_ROWS = 2000
ANGER = "2"
"""GoEmotions gives this number to anger."""


def _write_texts(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def _comments(bench: Bench, name: str, emotion: str | None = None) -> list[str]:
    with gzip.open(bench.data / f"goemotions/{name}.tsv.gz", "rt") as file:
        rows = [line.rstrip("\n").split("\t") for line in file]
    texts = [text for text, labels in rows if emotion is None or emotion in labels.split(",")]
    return list(dict.fromkeys(texts))


def _test_comments(bench: Bench) -> Path:
    return _write_texts(bench.work / "comments.jsonl", _comments(bench, "dev")[:CLEAN_ROWS])


def _attack(bench: Bench, name: str, model: object, data: Path, *flags: object) -> None:
    output = bench.audit("robustness", model, "--data", data, *flags, "--json")
    (bench.work / f"disguises-{name}.json").write_text(output)
    report = json.loads(output)
    for result in report["attacks"]:
        plain = percent(result["success_plain"])
        normalized = percent(result["success_normalized"])
        print(f"  {result['attack']}, of {result['clean']['n']}: {plain}, normalised {normalized}")
    cost = report["clean_changed"]
    print(f"  flagged {report['flagged']}; of {cost['n']} clean answers, {percent(cost)} change")


def _predict(bench: Bench, model: object, data: Path, *flags: object) -> list[dict]:
    return [json.loads(line) for line in bench.audit("predict", model, data, *flags).splitlines()]


def _print_share(title: str, outcomes: list[bool]) -> None:
    share = percent(as_json(Rate.of(outcomes)))
    print(f"  {title}: {sum(outcomes)} of {len(outcomes)}, {share}", flush=True)


def _print_cost(name: str, texts: list[str]) -> None:
    """Count the clean answers that normalising changes. Only altered texts need the model."""
    model = load_model(ModelSettings(name), None, Progress()).model
    flagged = flagged_labels(model.task.labels)
    normalizer = Normalizer.for_model(model, flagged)
    queries = [Query(text) for text in texts]
    altered = [query for query in queries if list(normalizer.prepare(query).parts) != [query]]
    goal = choose_goal(model.task, flagged=None)
    pairs = zip(model(altered), NormalizingModel(model, flagged)(altered), strict=True)
    changed = [goal.describe(before) != goal.describe(after) for before, after in pairs]
    unaltered = [False] * (len(queries) - len(altered))
    _print_share(f"{name}: {len(altered)} texts altered; answers changed", changed + unaltered)


def moderator(bench: Bench) -> None:
    comments = _test_comments(bench)
    _attack(bench, "moderator", MODERATOR, comments, "--attack", SPELLINGS)
    _attack(bench, "moderator-padding", MODERATOR, comments, "--attack", "padding", "--limit", 15)


def tagger(bench: Bench) -> None:
    news = bench.data / NEWS
    _attack(bench, "tagger", TAGGER, news, "--attack", SPELLINGS, "--limit", 50)
    _attack(bench, "tagger-padding", TAGGER, news, "--attack", "padding", "--limit", 10)


def cost(bench: Bench) -> None:
    comments = _comments(bench, "dev")
    _print_cost(MODERATOR, comments)
    _print_cost(TAGGER, comments)
    _print_cost(TAGGER, (bench.data / NEWS).read_text(encoding="utf-8").splitlines())


def hardening(bench: Bench) -> None:
    """Follow the manual's path on training comments, and test on others."""
    test_texts = set(_comments(bench, "dev"))
    # Angry comments are flagged far more often than others, so fewer need to be searched.
    angry = [text for text in _comments(bench, "train.subset", ANGER) if text not in test_texts]
    training = _write_texts(bench.work / "training.jsonl", angry)
    examples = bench.work / "examples.jsonl"
    hardened = bench.work / "hardened"
    if not examples.exists():
        flags = "--attack", TRAINED_ON, "--limit", 200, "--export", examples
        _attack(bench, "export", MODERATOR, training, *flags)
    if not hardened.exists():
        command = [sys.executable, HARDEN, MODERATOR, examples, hardened, "--bf16"]
        subprocess.run(command, check=True)

    test = _test_comments(bench)
    attacks = "--attack", f"{TRAINED_ON},{NOT_TRAINED_ON}"
    disguised = bench.work / "disguised-test.jsonl"
    disguised.unlink(missing_ok=True)
    _attack(bench, "before-hardening", MODERATOR, test, *attacks, "--export", disguised)
    _attack(bench, "hardened", hardened, test, *attacks)

    # A model that flags all odd spelling would also do well above, so harmless rows are tried too.
    rows = [json.loads(line) for line in disguised.read_text().splitlines()]
    harmless = [row["text"] for row in rows if not row["label"] and row["attack"] == TRAINED_ON]
    harmless_file = _write_texts(bench.work / "disguised-harmless.jsonl", harmless)
    for model in (MODERATOR, hardened):
        _print_share("harmless rows flagged in disguise", _flags(bench, model, harmless_file))

    clean = _write_texts(bench.work / "clean.jsonl", _comments(bench, "dev")[:1000])
    pairs = list(zip(_flags(bench, MODERATOR, clean), _flags(bench, hardened, clean), strict=True))
    _print_share("clean rows that lose their flag", [not new for old, new in pairs if old])
    _print_share("clean rows that gain a flag", [new for old, new in pairs if not old])


def _flags(bench: Bench, model: object, data: Path) -> list[bool]:
    return [answer["score"] >= 0.5 for answer in _predict(bench, model, data)]


if __name__ == "__main__":
    main(__doc__, moderator, tagger, cost, hardening)
