"""How well do the disguises work, and what do normalising and hardening leave of them?"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

from harness import Bench, main, percent
from nlpaudit import ModelSettings, Progress, Query, RobustnessSettings, predict, robustness
from nlpaudit.adversarial.goals import choose_goal
from nlpaudit.model.loader import load_model
from nlpaudit.model.normalizing.normalizer import Normalizer, NormalizingModel
from nlpaudit.report.base import as_json
from nlpaudit.report.rate import Rate
from nlpaudit.tasks.classification.flagged import flagged_labels
from small_victims import sst2_run

MODERATOR = "unitary/toxic-bert"
TAGGER = "dslim/bert-base-NER"
HARDEN = Path(__file__).parents[1] / "docs/examples/harden.py"
NEWS = "wmt/newstest2015-ende.en"
SPELLINGS = "lookalike,leet,invisible,fullwidth,spacing"
CLEAN_ROWS = 2000


def _write_texts(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def _comments(bench: Bench) -> list[str]:
    with gzip.open(bench.data / "goemotions/dev.tsv.gz", "rt") as file:
        return list(dict.fromkeys(line.split("\t")[0] for line in file))


def _test_comments(bench: Bench) -> Path:
    return _write_texts(bench.work / "comments.jsonl", _comments(bench)[:CLEAN_ROWS])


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
    comments = _comments(bench)
    _print_cost(MODERATOR, comments)
    _print_cost(TAGGER, comments)
    _print_cost(TAGGER, (bench.data / NEWS).read_text(encoding="utf-8").splitlines())


def hardening(bench: Bench) -> None:
    """Follow the manual's path on SST-2's training rows, and test on its dev rows."""
    model = sst2_run(bench, seed=0)
    workspace = bench.work / "workspace"
    examples = bench.work / "sst2-examples.jsonl"
    hardened = bench.work / "sst2-hardened"
    if not examples.exists():
        exporting = RobustnessSettings(
            attacks="leet", flagged="none", limit=15_000, export=examples
        )
        robustness(model, bench.data / "sst2/train.tsv.gz", exporting, workspace=workspace)
    if not hardened.exists():
        # This is the rate at which the model was first trained.
        command = [sys.executable, HARDEN, model, examples, hardened, "--learning-rate", "3e-4"]
        subprocess.run(command, check=True)

    dev = bench.data / "sst2/dev.tsv"
    _header, *rows = dev.read_text(encoding="utf-8").splitlines()
    truths = ["POSITIVE" if row.endswith("1") else "NEGATIVE" for row in rows]
    testing = RobustnessSettings(attacks=("leet", "spacing"), flagged="none", limit=len(rows))
    for folder in (model, hardened):
        print(f"  {folder.name}")
        for result in robustness(folder, dev, testing, workspace=workspace).attacks:
            print(f"  {result.attack}: {result.success}", flush=True)
        pairs = zip(predict(folder, dev), truths, strict=True)
        _print_share("clean accuracy", [answer.label == truth for answer, truth in pairs])


if __name__ == "__main__":
    main(__doc__, moderator, tagger, cost, hardening)
