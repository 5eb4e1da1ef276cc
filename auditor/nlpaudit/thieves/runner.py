"""This module runs thefts here, side by side or on a cluster.

Each result goes into the cache, so that a command that was interrupted resumes where it stopped.
"""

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
"""A probe for spans holds every token's features in memory, which this limit keeps in bounds."""
VERSION = 10
"""Raise it when a trainer, a trick or the guard changes, so that kept results are not reused."""


@dataclass(frozen=True)
class Result:
    """This is what a piece of work gives back."""

    value: Any
    """This is JSON, and goes into the cache."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """These are never cached, so a result from an earlier run has none."""


@dataclass(frozen=True)
class Assignment(Generic[J]):
    """This is one thief's work, with all that it needs to run anywhere."""

    work: Callable[[J, Trainer], Result]
    """This must be a module-level function, so that another process can import it."""
    argument: J
    thief: Thief
    queries: Sequence[Query]
    """The student will read these queries."""
    identity: object
    """This holds everything else that decides the result, as JSON."""


class Runner:
    """This loads the thieves' models once, and runs assignments with them."""

    def __init__(
        self, oracle: Oracle, compute: Compute, victims: Sequence[ModelFolder | None] = ()
    ) -> None:
        """Set up a runner that refuses any student with the weights of one of the `victims`."""
        device = torch_device(compute.local_device, compute.threads)
        self.context = TrainingContext(
            oracle.model.task, device, oracle.cache, oracle.progress, compute.saves_copies
        )
        self._compute = compute
        self._victims = [folder for folder in victims if folder]
        self._students: dict[str, Student] = {}
        self._trainers: dict[Training, Trainer] = {}
        self._writers: dict[str, QueryWriter] = {}

    def trainer(self, training: Training, queries: int = 0) -> Trainer:
        """Return the trainer, which is the same each time so that a probe loads its encoder once.

        A student that no thief could have is refused, as is a probe that cannot hold so many
        `queries`.
        """
        task = self.context.task
        is_span_probe = training.method == "probe" and task.can(Capability.SPAN_PROBE)
        holds_tokens = task.kind.per_token and (training.method == "adapt" or is_span_probe)
        if holds_tokens and queries > MAX_SPAN_PROBE_QUERIES:
            raise InputError(
                "The QA probe holds every token in memory, and takes up to "
                f"{MAX_SPAN_PROBE_QUERIES:,} queries. Lower --budget and --pool, or use --method "
                "finetune."
            )
        if training not in self._trainers:
            trainer = make_trainer(training, self._student, self.context)
            for student in trainer.students:
                # An owner may well have trained on from the usual public model.
                is_unusual = student.name != task.public_start()
                as_start = training.method == "adapt" and is_unusual
                student.check_apart_from(self._victims, self.context.progress, as_start, is_unusual)
            self._trainers[training] = trainer
        return self._trainers[training]

    def writer(self, thief: Thief) -> QueryWriter | None:
        """Return the thief's language model, which is loaded once, or None if it needs none."""
        if thief.source != "written":
            return None
        if thief.writer not in self._writers:
            self._writers[thief.writer] = QueryWriter(thief.writer, self.context)
        return self._writers[thief.writer]

    def is_a_victim(self, name: str) -> bool:
        """Say whether the student of this name has been loaded, and has a victim's layers."""
        student = self._students.get(name)
        return student is not None and any(map(student.shares_layers, self._victims))

    def _student(self, name: str) -> Student:
        if name not in self._students:
            self._students[name] = Student(name, self.context.progress)
        return self._students[name]

    def key(self, assignment: Assignment[Any]) -> str:
        """Return the key under which the assignment's result is cached."""
        thief = assignment.thief
        texts = [query.texts for query in assignment.queries]
        habits = self.trainer(thief.training).identity, thief.scores, thief.tricks, thief.seed
        return digest([VERSION, self.context.task.identity, habits, texts, assignment.identity])

    def run(
        self, assignments: Iterable[Assignment[J]], reuse: bool = True
    ) -> Iterator[tuple[Assignment[J], Result]]:
        """Yield each assignment with its result, in any order.

        Probes on this machine run first, one after another, so that they share their features.
        """
        jobs = {}
        waiting = defaultdict(list)
        for assignment in assignments:
            key = self.key(assignment)
            training = assignment.thief.training
            trainer = self.trainer(training)
            for loaded_trainer in self._trainers.values():
                loaded_trainer.forget(keep=assignment.queries)
            cached = self.context.cache.get([key]) if reuse else {}
            if cached:
                yield assignment, Result(json.loads(cached[key]))
            elif self._runs_here(training, trainer):
                result = assignment.work(assignment.argument, trainer)
                self._cache_result(key, result)
                yield assignment, result
            else:
                jobs[key] = self._job(assignment, trainer)
                waiting[key].append(assignment)
        for key, result in run_jobs(jobs, self._compute, self.context.progress):
            self._cache_result(key, result)
            for assignment in waiting[key]:
                yield assignment, result

    def _runs_here(self, training: Training, trainer: Trainer) -> bool:
        """Say whether to train in this process, as probes do unless a cluster can take them."""
        if training.method not in FROZEN:
            return False
        # A job takes one plain student along, so a probe on several cannot be sent away.
        has_plain_student = [student.name for student in trainer.students] == [training.student]
        return not (self._compute.ray and has_plain_student)

    def _job(self, assignment: Assignment[Any], trainer: Trainer) -> Job[Result]:
        config = trainer.student.config
        size = assignment.thief.budget * config.num_hidden_layers * config.hidden_size**2
        call = partial(_on_worker, assignment, trainer.task, self._compute.saves_copies)
        return Job(call, trainer.student, size)

    def _cache_result(self, key: str, result: Result) -> None:
        self.context.cache.put({key: json.dumps(result.value).encode()})


def _on_worker(
    assignment: Assignment[Any], task: Task[Any], saves_copies: bool, worker: Worker
) -> Result:
    """Do the assignment with a scratch cache, as a worker may not reach the workspace."""
    with tempfile.TemporaryDirectory(prefix="nlpaudit-worker-") as scratch:
        cache = Cache.of(Workspace(Path(scratch)))
        context = TrainingContext(task, worker.device, cache, worker.progress, saves_copies)
        trainer = make_trainer(assignment.thief.training, lambda _: worker.student, context)
        return assignment.work(assignment.argument, trainer)
