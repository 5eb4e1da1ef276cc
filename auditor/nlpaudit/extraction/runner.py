"""Runs thieves here, side by side or on a cluster, and keeps each result so that a run resumes."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from nlpaudit.extraction.dispatch import run_jobs
from nlpaudit.extraction.jobs import Compute, J, Job, Worker
from nlpaudit.extraction.thieves import Thief, Training
from nlpaudit.extraction.trainers import Trainer, TrainingContext, make_trainer
from nlpaudit.model.student import Student
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import digest
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.types import Query

VERSION = 3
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
        self, students: Mapping[str, Student], context: TrainingContext, compute: Compute
    ) -> None:
        self.context, self._students, self._compute = context, students, compute
        self._trainers: dict[Training, Trainer] = {}

    def trainer(self, training: Training) -> Trainer:
        """The same one each time, so that a probe loads its encoder once."""
        if training not in self._trainers:
            student = self._students[training.student]
            self._trainers[training] = make_trainer(training, student, self.context)
        return self._trainers[training]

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
            for other in self._trainers.values():
                other.forget(keep=each.queries)
            if reuse and (known := cache.get([key])):
                yield each, Result(json.loads(known[key]))
            elif each.thief.training.method == "probe" and not self._compute.ray:
                yield each, kept(key, each.work(each.argument, trainer))
            else:
                config = trainer.student.config
                size = each.thief.budget * config.num_hidden_layers * config.hidden_size**2
                jobs[key] = Job((each, trainer.task), trainer.student, size)
                later[key].append(each)
        for key, result in run_jobs(_on_worker, jobs, self._compute, self.context.progress):
            kept(key, result)
            yield from ((each, result) for each in later[key])


def _on_worker(job: tuple[Assignment[Any], Task[Any]], worker: Worker) -> Result:
    assignment, task = job
    with tempfile.TemporaryDirectory(prefix="nlpaudit-worker-") as scratch:
        cache = Cache.of(Workspace(Path(scratch)))
        context = TrainingContext(task, worker.device, cache, worker.progress)
        trainer = make_trainer(assignment.thief.training, worker.student, context)
        return assignment.work(assignment.argument, trainer)
