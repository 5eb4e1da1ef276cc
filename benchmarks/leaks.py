"""`audit compare` on leaks and on siblings, and the stamp.

The owner and its siblings are BERT-tiny on SST-2, so that there can be many. The sentence victim
then stands for a model of real size.
"""

import random
import shutil
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file

import nlpaudit
from harness import DISTILBERT, SENTENCE_VICTIM, TINY, Bench, main
from nlpaudit import ModelSettings, Progress
from nlpaudit.model.load.student import Student
from nlpaudit.model.run.engine import by_length
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.watermark.weights.run import stamp
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.extraction.weight_edits import int8, new_head, pruned, shuffled
from nlpaudit_attacks.training_types import TrainingExample
from protected import texts

TASK, USUAL, ROWS = Sentence(SingleLabel(("NEGATIVE", "POSITIVE"))), Schedule(2, 32, 3e-4, 42), 3000


def _trained(
    bench: Bench, start: object, target: Path, schedule: Schedule, sample: int = 0, rows: int = ROWS
) -> Path:
    path, student = bench.data / "sst2/train.tsv.gz", Student(str(start), Progress())
    pairs = random.Random(sample).sample(
        list(zip(texts(path, skip=1), texts(path, 1, 1), strict=True)), rows
    )
    training_examples = [
        TrainingExample(student.tokenizer.truncated(q), np.eye(2, dtype="f4")[int(n.text)])
        for q, n in pairs
    ]
    network = student.network(TASK, schedule.seed)
    finetune(network, training_examples, TASK.head, schedule, lambda _: None, by_length)
    student.save(network, target)
    return target


def _show(name: str, owner: object, suspect: Path, base: str, space: Path) -> str:
    found = nlpaudit.compare(str(owner), suspect, base, workspace=space)
    figures = [n and round(n, 2) for n in (found.change_kept, found.own_change_kept, found.cosine)]
    print(
        f"  {name}: {found.relation} {figures}",
        *(f"{s.recipient} z {s.z:.1f}" for s in found.stamps),
        flush=True,
    )
    return found.relation


def _leaks(bench: Bench, source: Path, folder: Path, rows: int, rate: float) -> dict[str, Path]:
    def edited(name: str, start: Path, *edits) -> Path:
        target = shutil.copytree(start, folder / name)
        state = load_file(target / "model.safetensors")
        for edit in edits:
            state = edit(state)
        save_file(state, target / "model.safetensors")
        return target

    further = _trained(bench, source, folder / "further", Schedule(1, 32, rate, 7), 7, rows)
    exported = folder / "onnx"
    bench.audit("export", source, "--precision", "int8", "--out", exported)
    return {
        "trained further": further,
        "int8, as ONNX": exported,
        "30% pruned": edited("pruned", source, pruned),
        "shuffled": edited("shuffled", source, shuffled),
        "a new head": edited("head", source, new_head),
        "all of those": edited("all", further, new_head, pruned, shuffled, int8),
    }


def _stamped(bench: Bench, owner: object, base: str, folder: Path, rows: int, rate: float) -> None:
    space, dev = Workspace(folder / "stamps"), bench.data / "sst2/dev.tsv"
    for name in ("a", "b"):
        stamp(ModelSettings(str(owner)), name, folder / name, space, Progress())
    before, after = (nlpaudit.predict(str(model), dev) for model in (owner, folder / "a"))
    changed = sum(x.label != y.label for x, y in zip(before, after, strict=True))
    print(f"  the stamp changes {changed} of {len(before)} labels")
    for name, leak in _leaks(bench, folder / "a", folder / "of a", rows, rate).items():
        _show(f"stamped, {name}", owner, leak, base, space.root)
        _show("  without the stamp's key", owner, leak, base, folder / "none")


def siblings(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, relations = Path(scratch), Counter()
        owner = _trained(bench, TINY, folder / "owner", USUAL)
        runs = {f"seed {n}": (replace(USUAL, seed=n), 0) for n in range(21, 34)}
        runs |= {f"other rows {n}": (replace(USUAL, seed=n), n) for n in range(1, 4)}
        for seed in (USUAL.seed, 1):
            runs |= {
                f"seed {seed}, rate {r}": (replace(USUAL, seed=seed, learning_rate=r), 0)
                for r in (2e-4, 5e-4)
            }
            runs |= {
                f"seed {seed}, {n} epochs": (replace(USUAL, seed=seed, epochs=n), 0) for n in (1, 4)
            }
        for name, run in runs.items():
            sibling = _trained(bench, TINY, folder / name, *run)
            relations[_show(name, owner, sibling, TINY, folder / "none")] += 1
        print(" ", dict(relations))
        long = _trained(bench, owner, folder / "long", replace(USUAL, seed=19, epochs=4))
        _show("a leak, trained twice as long again", owner, long, TINY, folder / "none")
        _stamped(bench, owner, TINY, folder, ROWS, USUAL.learning_rate)


def real_size(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sibling = _trained(bench, DISTILBERT, folder / "sibling", Schedule(1, 32, 3e-5, 1), 0, 1000)
        _show("a sibling", SENTENCE_VICTIM, sibling, DISTILBERT, folder / "none")
        _stamped(bench, SENTENCE_VICTIM, DISTILBERT, folder, 1000, 3e-5)


if __name__ == "__main__":
    main(__doc__, siblings, real_size)
