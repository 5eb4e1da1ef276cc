"""Which thieves a default scan plays, by the task and the language of the model."""

from dataclasses import replace
from typing import Any

from nlpaudit.data.language import ENGLISH
from nlpaudit.errors import AuditError
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import (
    BEST,
    CLOZE,
    E5,
    JOIN,
    MINILM,
    MULTILINGUAL,
    ROBERTA,
    Thief,
    Training,
    scan_thief,
)
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability

_FEW_CLASSES = 3
_QUERIES_A_CLASS, _MOST_SEARCHES = 65, 5000


def plain_thief(task: Task[Any], language: str = ENGLISH) -> Thief:
    """The one that starts from a plain encoder, as in the paper."""
    thief = scan_thief(task.long_queries)
    if language != ENGLISH:
        return replace(thief, training=Training("probe", MULTILINGUAL), encoders=(MULTILINGUAL,))
    return thief


def can_search(task: Task[Any]) -> bool:
    return task.kind.fixed_classes and not task.fields.pair and task.can(Capability.BARE_LABELS)


def stronger_thieves(task: Task[Any], language: str = ENGLISH) -> list[Thief]:
    """Those that did best on training rows, the strongest first."""
    plain, found = replace(plain_thief(task, language), name=BEST), []
    if language == ENGLISH and (start := task.public_start()):
        budget = 400 if task.long_queries else 1000
        found.append(replace(plain, budget=budget, training=Training("adapt", start)))
    if can_search(task) and len(task.labels) > _FEW_CLASSES:
        student = JOIN.join([E5, MINILM]) if language == ENGLISH else plain.training.student
        budget = min(
            _MOST_SEARCHES, max(plain.budget, round(_QUERIES_A_CLASS * len(task.labels), -3))
        )
        found.append(
            replace(plain, source="search", budget=budget, training=Training("probe", student))
        )
    elif can_search(task) and language == ENGLISH:
        found.append(replace(plain, training=Training("probe", JOIN.join([E5, CLOZE + ROBERTA]))))
    return found


def available(thieves: list[Thief], runner: Runner) -> tuple[list[Thief], list[str]]:
    """Those that can run here, and why each other cannot."""
    found, reasons = [], []
    for thief in thieves:
        try:
            runner.trainer(thief.training, thief.budget)
            found.append(thief)
        except AuditError as error:
            if not runner.is_a_victim(thief.training.student):
                reasons.append(f"{thief.training.student} could not be used. {error}")
    return found, reasons


def strongest(task: Task[Any], language: str, runner: Runner) -> Thief | None:
    """With a caution for each that a real thief could have, and this machine cannot."""
    found, reasons = available(stronger_thieves(task, language), runner)
    for reason in reasons:
        runner.context.progress.caution(f"A stronger thief was not played: {reason}")
    return next(iter(found), None)
