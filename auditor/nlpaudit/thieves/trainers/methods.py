"""From a way of training, as a user names it, to its trainer."""

from collections.abc import Callable
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.student import Student
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.thieves.thief import CLOZE, JOIN, PAIRS, Training
from nlpaudit.thieves.trainers.adapter import Adapter
from nlpaudit.thieves.trainers.base import (
    FineTuner,
    PartialTuner,
    Prober,
    RidgeProber,
    SpanProber,
    Trainer,
    TrainingContext,
)
from nlpaudit.thieves.trainers.distiller import Distiller
from nlpaudit.thieves.trainers.probers import (
    ClozeProber,
    JoinedProber,
    LogisticProber,
    PairProber,
    VectorProber,
    can_fit_probabilities,
)
from nlpaudit.thieves.trainers.token_prober import TokenProber
from nlpaudit_attacks.networks import PLAIN_ENCODERS

_PROBERS: dict[Capability, type[Prober]] = {
    Capability.SPAN_PROBE: SpanProber,
    Capability.TOKEN_PROBE: TokenProber,
    Capability.RANKING: PairProber,
    Capability.VECTORS: VectorProber,
    Capability.LINEAR_PROBE: RidgeProber,
}
_VIEWS = {CLOZE: ClozeProber, PAIRS: PairProber}


def make_trainer(
    training: Training, student_named: Callable[[str], Student], context: TrainingContext
) -> Trainer:
    task, names = context.task, training.encoders
    prober = next(kind for capability, kind in _PROBERS.items() if task.can(capability))
    if len(names) > 1 or names[0].startswith(tuple(_VIEWS)):
        if training.method != "probe" or not issubclass(prober, RidgeProber):
            raise InputError(
                f"A --student with {JOIN}, {CLOZE} or {PAIRS} needs --method probe, and a model "
                "that gives one answer for a whole text. Name one plain encoder."
            )
        views = [next((view for view in _VIEWS if name.startswith(view)), "") for name in names]
        parts = [
            _VIEWS.get(view, prober)(training, student_named(name.removeprefix(view)), context)
            for view, name in zip(views, names, strict=True)
        ]
        return JoinedProber(training, parts)
    student = student_named(training.student)
    if training.method == "partial" and student.config.model_type not in PLAIN_ENCODERS:
        raise InputError(
            f"--method partial takes students of these types: {', '.join(PLAIN_ENCODERS)}. "
            f"For {student.name}, use finetune."
        )
    if training.method == "adapt" and not student.has_head_for(task):
        raise InputError(
            f"--method adapt starts from a model for the same task, and {student.name} is not "
            f"{task.head.description}. Give --student one that is, or use --method probe."
        )
    if training.method == "distill" and prober is not RidgeProber:
        raise InputError(
            "--method distill needs a classifier or a regression model. Use --method finetune."
        )
    if training.method == "logistic" and not can_fit_probabilities(task):
        raise InputError("--method logistic needs a classifier. Use --method probe.")
    kinds: dict[str, Any] = {
        "probe": prober,
        "partial": PartialTuner,
        "finetune": FineTuner,
        "distill": Distiller,
        "adapt": Adapter,
        "logistic": LogisticProber,
    }
    trainer: Trainer = kinds[training.method](training, student, context)
    return trainer
