"""Trains the victims that have no public model: yes/no, many labels, and SST-2."""

import csv
import gzip
import random
from pathlib import Path

import numpy as np
import torch

from harness import MINILM, TINY, Bench, main
from nlpaudit import DataSettings, Label, Progress, Query
from nlpaudit.data.examples import read_examples
from nlpaudit.data.formats import read_table
from nlpaudit.model.load.student import Student
from nlpaudit.model.run.engine import by_length
from nlpaudit.storage.files import new_folder
from nlpaudit.tasks.choice import COLUMN_NAMES
from nlpaudit.tasks.classification.heads import MultiLabel, SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.classification.yes_no import YesNo
from nlpaudit.tasks.labels import guess, normalise
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.training_types import TrainingExample
from traffic import angry_training_rows

ENTAILMENT = "cross-encoder/nli-deberta-v3-xsmall"


def _rows(task, path):
    table = read_table(path, COLUMN_NAMES)
    return read_examples(table, task.fields, DataSettings(path), Progress())


def train(folder: Path, task, taught, schedule: Schedule, encoder: str = TINY) -> Path:
    """`taught` gives (query, answer) pairs, and is called only if the folder is not there yet."""
    if not folder.exists():
        student, training_examples = Student(encoder, Progress()), []
        for query, answer in taught():
            windows = task.encode(student.tokenizer, query)
            training_examples += map(TrainingExample, windows, task.targets(query, windows, answer))
        network = student.network(task, schedule.seed)
        if isinstance(task.head, MultiLabel):
            # From even odds, its first steps would all go on learning that labels are rare.
            shares = np.mean(
                [training_example.target for training_example in training_examples], axis=0
            )
            network.classifier.bias.data.copy_(torch.logit(torch.tensor(shares), 1e-4))
        finetune(network, training_examples, task.head, schedule, lambda _: None, by_length)
        with new_folder(folder) as draft:
            student.save(network, draft)
    return folder


def _labelled(task, rows):
    for row in rows:
        label = guess(normalise(row.label), task.labels)
        yield row.query, Label(label, {name: float(name == label) for name in task.labels})


def yes_no(bench: Bench) -> Path:
    """From an entailment model, since a plain encoder learns little from so few rows."""
    task, path = YesNo(SingleLabel(("no", "yes"))), bench.data / "boolq/train.subset.jsonl.gz"

    def taught():
        return _labelled(task, _rows(task, path))

    return train(bench.work / "yes-no", task, taught, Schedule(2, 16, 6e-5, 0), ENTAILMENT)


def sst2_run(bench: Bench, seed: int) -> Path:
    task = Sentence(SingleLabel(("NEGATIVE", "POSITIVE")))

    def taught():
        rows = _rows(task, bench.data / "sst2/train.tsv.gz")
        return _labelled(task, random.Random(0).sample(rows, 12_000))

    return train(bench.work / f"sst2-run-{seed}", task, taught, Schedule(2, 32, 3e-4, seed))


def sst2_runs(bench: Bench) -> list[Path]:
    """Three runs on the same 12,000 rows, which differ only in their seed."""
    return [sst2_run(bench, seed) for seed in range(3)]


def _on_minilm(
    folder: Path, task, rows: list[tuple[str, list[str]]], epochs: int, learning_rate: float = 1e-3
) -> Path:
    def taught():
        for text, names in rows:
            yield Query(text), Label(names[0], {name: float(name in names) for name in task.labels})

    return train(folder, task, taught, Schedule(epochs, 32, learning_rate, 0, frozen=0.5), MINILM)


def banking77(bench: Bench) -> Path:
    with gzip.open(bench.data / "banking77/train.csv.gz", "rt") as file:
        rows = [(text, [intent]) for text, intent in list(csv.reader(file))[1:]]
    task = Sentence(SingleLabel(tuple(sorted({intent for _, [intent] in rows}))))
    return _on_minilm(bench.work / "banking77", task, rows, 3)


def goemotions(bench: Bench) -> Path:
    names = (bench.data / "goemotions/labels.txt").read_text().split()
    with gzip.open(bench.data / "goemotions/train.subset.tsv.gz", "rt") as file:
        lines = [line.rstrip("\n").split("\t") for line in file]
    rows = [(text, [names[int(n)] for n in numbers.split(",")]) for text, numbers in lines]
    return _on_minilm(bench.work / "goemotions", Sentence(MultiLabel(tuple(names))), rows, 3)


def anger(bench: Bench) -> Path:
    """Train a moderation model: two classes, of which one is rare, and soft scores."""
    rows = [
        (text, ["angry" if is_angry else "calm"])
        for text, is_angry in angry_training_rows(bench.data)
    ]
    task = Sentence(SingleLabel(("calm", "angry")))
    return _on_minilm(bench.work / "anger", task, rows, epochs=2, learning_rate=1e-4)


if __name__ == "__main__":
    main(__doc__, yes_no, sst2_runs, banking77, goemotions, anger)
