"""One thief's training and exam, with all that it needs to run anywhere."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlpaudit.extraction.jobs import Place
from nlpaudit.extraction.trainers import Bench, Thief, Transcript, make_thief
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.types import Query
from nlpaudit.workflows.scan.settings import ScanSettings


@dataclass(frozen=True, kw_only=True)
class Assignment:
    method: str
    task: Task[Any]
    settings: ScanSettings
    lessons: Transcript
    seed: int
    title: str
    exam: Sequence[Query]
    save: bool


@dataclass(frozen=True)
class Outcome:
    answers: bytes
    """The copy's, to the exam, as JSON."""
    files: dict[str, bytes]
    """The copy as a model folder, if that was asked for."""


def carry_out(assignment: Assignment, place: Place) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="nlpaudit-scan-") as scratch:
        memo = Cache.of(Workspace(Path(scratch)))
        bench = Bench(assignment.task, assignment.settings, place.device, memo, place.progress)
        return sit(assignment, make_thief(assignment.method, place.student, bench))


def sit(assignment: Assignment, thief: Thief) -> Outcome:
    copy = thief.train(assignment.lessons, assignment.seed, assignment.title)
    answers = json.dumps([answer.to_json() for answer in copy.answer(assignment.exam)]).encode()
    saved = assignment.save and copy.network
    return Outcome(answers, thief.student.saved(saved()) if saved else {})
