"""Do copies of the public models carry the marks?"""

import hashlib
import os
import random
import tempfile
from itertools import islice
from pathlib import Path
from unittest import mock

import torch
from joblib import Parallel, delayed

from harness import PAIR_VICTIM, QA_VICTIM, SENTENCE_VICTIM, TINY, Bench, main
from nlpaudit import (
    DataSettings,
    Guard,
    ModelSettings,
    Progress,
    ScanSettings,
    VerifySettings,
    verify,
)
from nlpaudit.data.corpus import load_corpus
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.overlap import distinct
from nlpaudit.extraction.trainers import Bench as Shared
from nlpaudit.extraction.trainers import FineTuner
from nlpaudit.model.health import score
from nlpaudit.model.inputs import fixed_sample, open_inputs, queries_of
from nlpaudit.model.student import Student
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.watermark_files import KEY_VARIABLE
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Disclosure
from nlpaudit.workflows.watermark import manage
from nlpaudit_attacks.generators import Recipe
from nlpaudit_watermark.rules import Rules


class Victim:
    """A victim's answers to a scan's first WIKI queries, without the model itself."""

    def __init__(self, bench: Bench, name: str, data: str, count: int) -> None:
        inputs = open_inputs(ModelSettings(name), DataSettings(bench.data / data), Progress())
        model, self.examples = inputs.loaded.model, fixed_sample(inputs.examples, 872)
        self.task = model.task
        public, _ = load_corpus(bench.wikitext, Progress()).corpus.split()
        stream = self.task.synthesise(public, Recipe("wiki"), random.Random("wiki 0"))
        self.queries = list(islice(distinct(stream), count))
        memo = Cache(Workspace(bench.work / "workspace").file("cache.sqlite"))
        self.answers = Oracle(model, memo, Progress()).ask(self.queries, "Labelling")
        self.ids = [model.token_ids(query) for query in self.queries]


def theft(victim: Victim, key: int, rate: float, epochs: int, scores: bool, marked: bool) -> str:
    """An unmarked thief gets the true answers, and is tested on the same ledger."""
    secret = hashlib.sha256(f"benchmark key {key}".encode()).hexdigest()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {KEY_VARIABLE: secret}),
    ):
        manage.init(Workspace(Path(folder)), rate, Rules())
        with Guard(folder) as guard:
            served = guard.protect(victim.queries, victim.ids, victim.answers, account="thief")
        task, student = victim.task, Student(TINY, Progress())
        shown = [
            task.disclose(a, Disclosure(scores)) for a in (served if marked else victim.answers)
        ]
        torch.set_num_threads(1)
        shared = Shared(task, ScanSettings(epochs=epochs), torch.device("cpu"), None, Progress())
        copy = FineTuner(student, shared).train(
            list(zip(victim.queries, shown, strict=True)), key, ""
        )
        given = copy.answer(queries_of(victim.examples))
        accuracy = score(task, given, task.truths(victim.examples, given, {}).values).accuracy
        student.save(copy.network(), Path(folder, "copy"))
        os.environ["AUDIT_CACHE"] = folder
        suspect = ModelSettings(Path(folder, "copy"), threads=1)
        full, bare = (
            verify(suspect, VerifySettings(labels_only=only), workspace=folder)
            for only in (False, True)
        )
    return (
        f"  key {key}, {epochs} epochs, {'scores' if scores else 'labels'}, "
        f"{'marked' if marked else 'unmarked'}: dev {accuracy.value:.1%}; "
        f"{full.marks.victim_label.n} marks, "
        f"watermark label {full.marks.watermark_label.value:.1%}, "
        f"victim label {full.marks.victim_label.value:.1%}; "
        f"controls {full.controls.watermark_label.value:.1%}; "
        f"{full.verdict}, p {full.p_value:.1e}, from its labels {bare.p_value:.1e}"
    )


def _run(victim: Victim, settings: list[tuple]) -> None:
    # The student is too small to use two cores, so two train side by side.
    jobs = (delayed(theft)(victim, *setting) for setting in settings)
    for line in Parallel(n_jobs=2, return_as="generator")(jobs):
        print(line, flush=True)


def _table_8(victim: Victim, rate: float) -> None:
    shown = (True, False) if victim.task.labels else (True,)
    _run(
        victim,
        [(0, rate, e, s, marked) for e in (10, 3) for s in shown for marked in (True, False)],
    )


def five_keys(bench: Bench) -> None:
    victim = Victim(bench, SENTENCE_VICTIM, "sst2/dev.tsv", 16_000)
    marked = [(key, 0.005, 3, True, True) for key in range(1, 6)]
    _run(victim, [*marked, (1, 0.005, 3, True, False)])


def sentence(bench: Bench) -> None:
    _table_8(Victim(bench, SENTENCE_VICTIM, "sst2/dev.tsv", 2000), 0.04)


def pair(bench: Bench) -> None:
    _table_8(Victim(bench, PAIR_VICTIM, "mnli/dev_matched.jsonl.gz", 1000), 0.08)


def qa(bench: Bench) -> None:
    _table_8(Victim(bench, QA_VICTIM, "squad/dev-v1.1.json.gz", 600), 0.1)


if __name__ == "__main__":
    main(__doc__, five_keys, sentence, pair, qa)
