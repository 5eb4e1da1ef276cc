"""Which thieves a default scan plays, by the task and the language of the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nlpaudit.data.language import ENGLISH
from nlpaudit.errors import AuditError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import (
    BEST,
    CLOZE,
    E5,
    E5_LARGE,
    JOIN,
    MINILM,
    MULTILINGUAL,
    ROBERTA,
    ROBERTA_LARGE,
    SEARCHES,
    Thief,
    Training,
    scan_thief,
)
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Answer, Query

_FEW_CLASSES = 3
_RARE_SHARE, _ROWS = 0.15, 300
"""A class is rare if it gets less than that share of so many real queries."""
_QUERIES_A_CLASS, _MOST_SEARCHES = 65, 5000


def plain_thief(task: Task[Any], language: str = ENGLISH) -> Thief:
    """The one that starts from a plain encoder, as in the paper."""
    thief = scan_thief(task.long_queries)
    if language != ENGLISH:
        return replace(thief, training=Training("probe", MULTILINGUAL), encoders=(MULTILINGUAL,))
    return thief


def can_search(task: Task[Any]) -> bool:
    return task.kind.fixed_classes and not task.fields.pair and task.can(Capability.BARE_LABELS)


def also_play_written(task: Task[Any], language: str, best: Thief | None) -> bool:
    """Whether the default language model can write its queries, and `best` does not search."""
    if best is None or best.source in SEARCHES:
        return False
    return can_search(task) and language == ENGLISH


def stronger_thieves(
    task: Task[Any], language: str = ENGLISH, thorough: bool = False
) -> list[Thief]:
    """Those that did best on training rows, the strongest first if no class is rare."""
    plain, found = replace(plain_thief(task, language), name=BEST), []
    english, start = language == ENGLISH, task.public_start()
    if english and start:
        budget = 400 if task.long_queries else 1000
        found.append(replace(plain, budget=budget, training=Training("adapt", start)))
    if not can_search(task):
        return found
    many = len(task.labels) > _FEW_CLASSES
    if english and not many:
        sizes = [(E5_LARGE, ROBERTA_LARGE)] * thorough + [(E5, ROBERTA)]
        students = (JOIN.join([encoder, CLOZE + masked]) for encoder, masked in sizes)
        found += [replace(plain, training=Training("probe", student)) for student in students]
    # Only sentiment has a public start, and Wikipedia shows enough of both its classes.
    if many or not start:
        budget = max(plain.budget, round(_QUERIES_A_CLASS * len(task.labels), -3))
        source = "written" if english else "search"
        searcher = replace(plain, source=source, budget=min(_MOST_SEARCHES, budget))
        found.append(replace(searcher, training=Training("distill", plain.training.student)))
        if many:
            student = JOIN.join([E5, MINILM]) if english else plain.training.student
            found.append(replace(searcher, training=Training("probe", student)))
    return found


def available(thieves: list[Thief], runner: Runner) -> tuple[list[Thief], list[str]]:
    """Those that can run here, and why each other cannot. One can search without its writer."""
    found, reasons = [], []
    for thief in thieves:
        try:
            runner.trainer(thief.training, thief.budget)
        except AuditError as error:
            if not runner.is_a_victim(thief.training.student):
                reasons.append(f"{thief.training.student} could not be used. {error}")
            continue
        try:
            runner.writer(thief)
            found.append(thief)
        except AuditError as error:
            found.append(replace(thief, source="search"))
            reasons.append(f"{thief.writer} could not write its queries. {error}")
    return found, reasons


def strongest(oracle: Oracle, real: Sequence[Query], language: str, runner: Runner) -> Thief | None:
    """With a caution for each that a real thief could have, and this machine cannot."""
    task = oracle.model.task
    thieves, some = stronger_thieves(task, language), real[:: 1 + len(real) // _ROWS]
    if can_search(task) and _has_rare_class(task, oracle.ask(some, "Labelling real queries")):
        thieves.sort(key=lambda thief: thief.source not in SEARCHES)
    found, reasons = available(thieves, runner)
    for reason in reasons:
        runner.context.progress.caution(f"A stronger thief was not played: {reason}")
    return next(iter(found), None)


def _has_rare_class(task: Task[Any], answers: Sequence[Answer]) -> bool:
    given = Counter(label for answer in answers for label in task.classes(answer) or ())
    return min(given[label] for label in task.labels) < _RARE_SHARE * len(answers)
