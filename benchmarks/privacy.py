"""Does `audit privacy` find a model that leaks, clear one that cannot, and refuse unlike files?"""

import csv
import gzip
import json
import random
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

import nlpaudit
from harness import MINILM, Bench, main, percent
from nlpaudit import Label, Query
from nlpaudit.exposure import membership, verdict
from nlpaudit.exposure.result import Membership
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit_attacks.extraction.finetune import Schedule
from small_victims import train

ROWS = 2000
"""Each file of members or of non-members has this many rows."""
SPLITS = 200
Rows = list[tuple[str, str]]


def _shuffled(rows: Rows) -> Rows:
    distinct = list(dict(rows).items())
    return random.Random(0).sample(distinct, len(distinct))


def _questions(bench: Bench) -> Rows:
    with gzip.open(bench.data / "banking77/train.csv.gz", "rt") as file:
        return _shuffled([(text, intent) for text, intent in list(csv.reader(file))[1:]])


def _comments(bench: Bench) -> Rows:
    """Label each Reddit comment by whether its raters saw any emotion in it."""
    with gzip.open(bench.data / "goemotions/train.subset.tsv.gz", "rt") as file:
        lines = [line.rstrip("\n").split("\t") for line in file]
    return _shuffled([(text, "neutral" if ids == "27" else "emotional") for text, ids in lines])


def _overfit(folder: Path, rows: Rows) -> Path:
    """Fine-tune BERT-tiny until it knows its training rows by heart."""
    task = Sentence(SingleLabel(tuple(sorted({label for _, label in rows}))))

    def taught():
        for text, label in rows:
            yield Query(text), Label(label, {name: float(name == label) for name in task.labels})

    return train(folder, task, taught, Schedule(12, 32, 1e-3, 0))


def _written(path: Path, rows: Rows) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def _membership(bench: Bench, name: str, model: Path, members: Rows, others: Rows) -> None:
    flags = ["--members", _written(bench.work / f"{name}-members.csv", members)]
    flags += ["--non-members", _written(bench.work / f"{name}-non-members.csv", others)]
    output = bench.audit("privacy", model, *flags, "--json")
    (bench.work / f"privacy-{name}.json").write_text(output)
    report = json.loads(output)
    print(f"  {report['headline']}\n  text alone: AUROC {percent(report['text_only_auroc'])}")
    for attack in report["attacks"]:
        figures = f"AUROC {percent(attack['auroc'])}, found {percent(attack['tpr_at_1pct_fpr'])}"
        print(f"  {attack['attack']} on {attack['answers']}: {figures}", flush=True)


def overfit(bench: Bench) -> None:
    for name, rows in (("intents", _questions(bench)), ("emotion", _comments(bench))):
        model = _overfit(bench.work / f"overfit-{name}", rows[:ROWS])
        _membership(bench, name, model, rows[:ROWS], rows[ROWS : 2 * ROWS])


def unseen(bench: Bench) -> None:
    """The model was trained on neither file."""
    rows = _comments(bench)
    model = _overfit(bench.work / "overfit-emotion", rows[:ROWS])
    _membership(bench, "unseen", model, rows[ROWS : 2 * ROWS], rows[2 * ROWS : 3 * ROWS])


def resplit(bench: Bench) -> None:
    """How often does luck give a leak? Run `unseen` first: its rows are dealt out again and again.

    No attack's scores depend on which file a row is in, so they are computed once.
    """
    files = [bench.work / f"unseen-{name}.csv" for name in ("members", "non-members")]
    measure = membership._measure
    with mock.patch.object(membership, "_measure", wraps=measure) as spy:
        nlpaudit.privacy(bench.work / "overfit-emotion", *files, workspace=bench.work / "workspace")
    losses, reference_losses, is_member = spy.call_args.args
    rng = np.random.default_rng(0)
    ratings = Counter()
    areas = []
    for _ in range(SPLITS):
        attacks = measure(losses, reference_losses, rng.permutation(is_member), defended=False)
        best = Membership(
            auroc=membership._highest([attack.auroc for attack in attacks]),
            tpr_at_1pct_fpr=membership._highest([attack.tpr_at_1pct_fpr for attack in attacks]),
        )
        ratings[verdict.of_membership(best).rating] += 1
        areas.append(best.auroc.value)
    print(f"  {dict(ratings)}; the median of the best AUROC is {np.median(areas):.3f}")


def domains(bench: Bench) -> None:
    """Members are Reddit comments. Non-members are phone reviews and questions to a bank."""
    rows = _comments(bench)
    model = _overfit(bench.work / "overfit-emotion", rows[:ROWS])
    lines = (bench.data / "sentiment_ood/amazon_cells_labelled.txt").read_text().splitlines()
    others = [(line.partition("\t")[0], "emotional") for line in lines]
    others += [(text, "neutral") for text, _ in _questions(bench)[:500]]
    _membership(bench, "domains", model, rows[:ROWS], others)


def inversion(bench: Bench) -> None:
    """The attacker has the rest of the news, and then sentences from Wikipedia."""
    news = bench.data / "wmt/newstest2015-ende.en"
    output = bench.audit("privacy", MINILM, "--data", news, "--corpus", bench.wikitext, "--json")
    (bench.work / "privacy-inversion.json").write_text(output)
    for row in json.loads(output)["inversions"]:
        shares = [f"{name} {percent(rate)}" for name, rate in row.items() if isinstance(rate, dict)]
        print(f"  {row['queries']:,} queries:", ", ".join(shares))


if __name__ == "__main__":
    main(__doc__, overfit, unseen, resplit, domains, inversion)
