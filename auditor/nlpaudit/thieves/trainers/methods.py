"""These functions make the trainer for a method that a user names."""

import pkgutil
from collections.abc import Callable
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.student import Student
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.tables import TRAINING_METHODS
from nlpaudit.thieves.thief import CLOZE, JOIN, PAIRS, Training
from nlpaudit.thieves.trainers.base import Prober, RidgeProber, Trainer, TrainingContext
from nlpaudit.thieves.trainers.probers import ClozeProber, JoinedProber, PairProber, VectorProber
from nlpaudit.thieves.trainers.span_prober import SpanProber
from nlpaudit.thieves.trainers.token_prober import TokenProber

_PROBERS: dict[Capability, type[Prober]] = {
    Capability.SPAN_PROBE: SpanProber,
    Capability.TOKEN_PROBE: TokenProber,
    Capability.RANKING: PairProber,
    Capability.VECTORS: VectorProber,
    Capability.LINEAR_PROBE: RidgeProber,
}
"""A task gets the first of these that it has the capability for."""
_VIEWS = {CLOZE: ClozeProber, PAIRS: PairProber}
"""Each prefix of a student's name chooses another way to read its encoder."""


def make_trainer(
    training: Training, student_named: Callable[[str], Student], context: TrainingContext
) -> Trainer:
    """Make the trainer, or refuse a method that does not suit the student or the task."""
    names = training.encoders
    if len(names) > 1 or names[0].startswith(tuple(_VIEWS)):
        return _make_joined_prober(training, student_named, context)
    make = pkgutil.resolve_name(TRAINING_METHODS[training.method].code)
    trainer: Trainer = make(training, student_named(training.student), context)
    trainer.check()
    return trainer


def make_prober(training: Training, student: Student, context: TrainingContext) -> Prober:
    """Make the kind of probe that suits the task."""
    return prober_for(context.task)(training, student, context)


def prober_for(task: Task[Any]) -> type[Prober]:
    return next(prober for capability, prober in _PROBERS.items() if task.can(capability))


def _make_joined_prober(
    training: Training, student_named: Callable[[str], Student], context: TrainingContext
) -> JoinedProber:
    """Make a probe that reads several encoders, or reads one in a special way."""
    prober = prober_for(context.task)
    if training.method != "probe" or not issubclass(prober, RidgeProber):
        raise InputError(
            f"A --student with {JOIN}, {CLOZE} or {PAIRS} needs --method probe, and a model "
            "that gives one answer for a whole text. Name one plain encoder."
        )
    parts = []
    for name in training.encoders:
        view = next((prefix for prefix in _VIEWS if name.startswith(prefix)), "")
        student = student_named(name.removeprefix(view))
        parts.append(_VIEWS.get(view, prober)(training, student, context))
    return JoinedProber(training, parts)
