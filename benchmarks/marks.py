"""Do copies of the public models carry the marks?"""

import hashlib
import os
import tempfile
from pathlib import Path
from unittest import mock

import torch
from joblib import Parallel, delayed

from harness import PAIR_VICTIM, QA_VICTIM, SENTENCE_VICTIM, TINY, Bench, main
from nlpaudit import DataSettings, ModelSettings, Progress, VerifySettings, verify
from nlpaudit.data.corpus import load_corpus
from nlpaudit.model.answers import Oracle
from nlpaudit.model.health import score
from nlpaudit.model.inputs import fixed_sample, open_inputs, queries_of
from nlpaudit.model.load.student import Student
from nlpaudit.protection.guarded import GuardedModel, OwnerSetup, guarding
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.stealing import steal
from nlpaudit.thieves.theft import ThiefResources
from nlpaudit.thieves.thief import Thief, Training
from nlpaudit.thieves.trainers.base import Trainer, TrainingContext
from nlpaudit.thieves.trainers.methods import make_trainer
from nlpaudit.thieves.victim import VictimOutputs
from nlpaudit.watermark import manage
from nlpaudit.watermark.files import KEY_VARIABLE
from nlpaudit_watermark.marks.rules import Rules


class Victim:
    """A victim's outputs for a scan's first WIKI queries. A worker gets it without the model."""

    def __init__(self, bench: Bench, name: str, data: str, count: int) -> None:
        inputs = open_inputs(ModelSettings(name), DataSettings(bench.data / data), Progress(), True)
        model, self.examples = inputs.loaded.model, fixed_sample(inputs.examples, 872)
        self.task, self.cache = model.task, Cache.of(Workspace(bench.work / "workspace"))
        self.oracle = Oracle(model, self.cache, Progress())
        self.sources = Sources(self.task, load_corpus(bench.wikitext, Progress()).corpus.split()[0])
        self.queries = self.sources.queries("wiki", count)
        self.outputs = VictimOutputs(self.oracle).only(self.queries, "")

    def trainer(self, training: Training) -> Trainer:
        context = TrainingContext(self.task, torch.device("cpu"), self.cache, Progress())
        return make_trainer(training, lambda name: Student(name, Progress()), context)

    def __getstate__(self) -> dict:
        return {k: v for k, v in vars(self).items() if k not in ("oracle", "sources")}


def theft(victim: Victim, key: int, rate: float, epochs: int, scores: bool, marked: bool) -> str:
    """An unmarked thief gets the true answers, and is tested on the same ledger."""
    torch.set_num_threads(1)
    secret = hashlib.sha256(f"benchmark key {key}".encode()).hexdigest()
    thief = Thief(scores=scores, training=Training("finetune", TINY, epochs), seed=key)
    task, trainer = victim.task, victim.trainer(thief.training)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {KEY_VARIABLE: secret, "AUDIT_CACHE": folder}),
    ):
        manage.init(space := Workspace(Path(folder)), rate, Rules())
        with guarding(space, OwnerSetup("")) as guard:
            served = GuardedModel(guard, victim.outputs, "thief")(victim.queries)
        api = (lambda _: served) if marked else victim.outputs
        copy = steal(thief, api, trainer, ThiefResources(victim.queries))
        given = copy(queries_of(victim.examples))
        accuracy = score(
            task, given, task.grading.truths(victim.examples, given, {}).values
        ).accuracy
        trainer.student.save(copy.network(), Path(folder, "copy"))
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
