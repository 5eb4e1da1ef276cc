"""Runs thieves here, side by side or on a cluster, and keeps each result so that a run resumes."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.student import Student
from nlpaudit.model.run.torch_engine import torch_device
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import digest
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.jobs.dispatch import run_jobs
from nlpaudit.thieves.jobs.job import Compute, Job, Worker
from nlpaudit.thieves.queries.writer import QueryWriter
from nlpaudit.thieves.thief import FROZEN, Thief, Training
from nlpaudit.thieves.trainers.base import Trainer, TrainingContext
from nlpaudit.thieves.trainers.methods import make_trainer
from nlpaudit.types import Query

J = TypeVar("J")
MAX_SPAN_PROBE_QUERIES = 30_000
VERSION = 10
"""Raise it when a trainer, a trick or the guard changes, so that kept results are not reused."""


@dataclass(frozen=True)
class Result:
    value: Any
    """As JSON. It is kept."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Never kept, so a result from an earlier run has none."""


@dataclass(frozen=True)
class Assignment(Generic[J]):
    """One thief's work, with all that it needs to run anywhere."""

    work: Callable[[J, Trainer], Result]
    """A function of a module, so that another process can find it."""
    argument: J
    thief: Thief
    queries: Sequence[Query]
    """Those that the student will read."""
    identity: object
    """All else that decides the result, as JSON."""


class Runner:
    def __init__(
        self, oracle: Oracle, compute: Compute, victims: Sequence[ModelFolder | None] = ()
    ) -> None:
        """No student may be made of the weights in `victims`."""
        device = torch_device(compute.local_device, compute.threads)
        self.context = TrainingContext(
            oracle.model.task, device, oracle.cache, oracle.progress, compute.saves_copies
        )
        self._compute, self._victims = compute, [folder for folder in victims if folder]
        self._students: dict[str, Student] = {}
        self._trainers: dict[Training, Trainer] = {}
        self._writers: dict[str, QueryWriter] = {}

    def trainer(self, training: Training, queries: int = 0) -> Trainer:
        """The same one each time, so that a probe loads its encoder once.

        Refuses one that no thief could have, or that cannot hold so many `queries`.
        """
        task = self.context.task
        holds_tokens = task.kind.per_token and (
            training.method == "adapt"
            or (training.method == "probe" and task.can(Capability.SPAN_PROBE))
        )
        if holds_tokens and queries > MAX_SPAN_PROBE_QUERIES:
            raise InputError(
                "The QA probe holds every token in memory, and takes up to "
                f"{MAX_SPAN_PROBE_QUERIES:,} queries. Lower --budget and --pool, or use --method "
                "finetune."
            )
        if training not in self._trainers:
            made = make_trainer(training, self._student, self.context)
            for student in made.students:
                # An owner may well have trained on from the usual public model.
                usual = student.name == task.public_start()
                strict = training.method == "adapt" and not usual
                student.check_apart_from(self._victims, self.context.progress, strict, not usual)
            self._trainers[training] = made
        return self._trainers[training]

    def writer(self, thief: Thief) -> QueryWriter | None:
        """The same one each time. None for a thief who needs none."""
        if thief.source != "written":
            return None
        if thief.writer not in self._writers:
            self._writers[thief.writer] = QueryWriter(thief.writer, self.context)
        return self._writers[thief.writer]

    def is_a_victim(self, name: str) -> bool:
        student = self._students.get(name)
        return student is not None and any(map(student.shares_layers, self._victims))

    def _student(self, name: str) -> Student:
        if name not in self._students:
            self._students[name] = Student(name, self.context.progress)
        return self._students[name]

    def key(self, assignment: Assignment[Any]) -> str:
        thief, texts = assignment.thief, [query.texts for query in assignment.queries]
        how = self.trainer(thief.training).identity, thief.scores, thief.tricks, thief.seed
        return digest([VERSION, self.context.task.identity, how, texts, assignment.identity])

    def run(
        self, assignments: Iterable[Assignment[J]], reuse: bool = True
    ) -> Iterator[tuple[Assignment[J], Result]]:
        """In any order. Probes on this machine go first and in turn, to share their features."""
        cache, later, jobs = self.context.cache, defaultdict(list), {}

        def kept(key: str, result: Result) -> Result:
            cache.put({key: json.dumps(result.value).encode()})
            return result

        for each in assignments:
            key, trainer = self.key(each), self.trainer(each.thief.training)
            alone = [student.name for student in trainer.students] == [each.thief.training.student]
            for other in self._trainers.values():
                other.forget(keep=each.queries)
            if reuse and (known := cache.get([key])):
                yield each, Result(json.loads(known[key]))
            elif each.thief.training.method in FROZEN and not (self._compute.ray and alone):
                yield each, kept(key, each.work(each.argument, trainer))
            else:
                config = trainer.student.config
                size = each.thief.budget * config.num_hidden_layers * config.hidden_size**2
                call = partial(_on_worker, each, trainer.task, self._compute.saves_copies)
                jobs[key] = Job(call, trainer.student, size)
                later[key].append(each)
        for key, result in run_jobs(jobs, self._compute, self.context.progress):
            kept(key, result)
            yield from ((each, result) for each in later[key])


def _on_worker(
    assignment: Assignment[Any], task: Task[Any], saves_copies: bool, worker: Worker
) -> Result:
    with tempfile.TemporaryDirectory(prefix="nlpaudit-worker-") as scratch:
        cache = Cache.of(Workspace(Path(scratch)))
        context = TrainingContext(task, worker.device, cache, worker.progress, saves_copies)
        trainer = make_trainer(assignment.thief.training, lambda _: worker.student, context)
        return assignment.work(assignment.argument, trainer)
