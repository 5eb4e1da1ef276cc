"""This module scores an attack's texts on the victim, whatever the attack itself believed."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from nlpaudit.adversarial.cases import Case
from nlpaudit.adversarial.result import (
    ALREADY_WRONG,
    FOOLED,
    HELD,
    NOT_ATTACKED,
    Adversarial,
    AttackResult,
)
from nlpaudit.model.answers import Oracle
from nlpaudit.report.rate import Rate
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Span
from nlpaudit_attacks.adversarial.edits import changed_parts, word_edits

LEAST_RIGHT_SCORE = 0.5
"""An answer counts as right from this F1. A label scores 0 or 1, so it is not affected.

It is a judgement: a higher limit would count a span that is a word too long as a fault.
"""


@dataclass(frozen=True)
class Attempt:
    """This is the text that an attack made for one case, and the queries that it took."""

    text: str
    """This is the original text if the attack could make nothing of it."""
    queries: int


def score_attempts(
    attack: str, cases: Sequence[Case], attempts: Sequence[Attempt], victim: Oracle
) -> AttackResult:
    """Have the victim answer each changed text, and sum up how the attack did."""
    task = victim.model.task
    pairs = list(zip(cases, attempts, strict=True))
    queries = [case.with_text(attempt.text) for case, attempt in pairs if attempt.text != case.text]
    new_answers = iter(victim.ask(queries, f"Scoring {attack}"))
    examples = []
    for case, attempt in pairs:
        answer = case.answer if attempt.text == case.text else next(new_answers)
        examples.append(_example(task, case, attempt, answer))
    return tally(attack, task.grading.metric, examples)


def outcome(clean: float, attacked: float, was_attacked: bool) -> str:
    """Name a row's outcome, from how right the victim was before and after the attack."""
    if clean < LEAST_RIGHT_SCORE:
        return ALREADY_WRONG
    if attacked < LEAST_RIGHT_SCORE:
        return FOOLED
    if was_attacked:
        return HELD
    return NOT_ATTACKED


def tally(attack: str, metric: str, examples: Sequence[Adversarial]) -> AttackResult:
    """Sum the rows of one attack up into rates."""
    outcomes = [example.outcome for example in examples]
    success = None
    if FOOLED in outcomes or HELD in outcomes:
        success = Rate.of([float(name == FOOLED) for name in outcomes if name != ALREADY_WRONG])

    fooled = [example for example in examples if example.outcome == FOOLED]
    distracted = [
        float(example.from_distractor) for example in fooled if example.from_distractor is not None
    ]
    from_distractor = Rate.of(distracted) if distracted else None
    edits = [example.words_changed for example in fooled if example.words_changed is not None]
    words_changed = statistics.fmean(edits) if edits else None
    return AttackResult(
        attack=attack,
        metric=metric,
        clean=Rate.of([example.clean for example in examples]),
        attacked=Rate.of([example.attacked for example in examples]),
        success=success,
        already_wrong=outcomes.count(ALREADY_WRONG),
        not_attacked=outcomes.count(NOT_ATTACKED),
        from_distractor=from_distractor,
        queries=sum(example.queries for example in examples),
        words_changed=words_changed,
        examples=sorted(examples, key=_most_harmful_first),
    )


def _example(task: Task[Any], case: Case, attempt: Attempt, answer: Answer) -> Adversarial:
    """Record one row, given the victim's answer to the attempt."""
    clean = task.grading.correctness(case.answer, case.truth)
    attacked = task.grading.correctness(answer, case.truth)
    changes = _changed_ranges(case.text, attempt.text)
    from_distractor = None
    words_changed = None
    if task.can(Capability.DISTRACTORS):
        span = cast(Span, answer)
        truths = list(case.truth)
        from_distractor = any(span.start < end and span.end > start for start, end in changes)
    else:
        truths = [case.truth]
        words_changed = word_edits(case.text, attempt.text)
    other_text = case.query.text if case.query.pair else None
    return Adversarial(
        place=case.place,
        other_text=other_text,
        original=case.text,
        text=attempt.text,
        changes=changes,
        truths=truths,
        before=task.kind.text(case.answer),
        after=task.kind.text(answer),
        clean=clean,
        attacked=attacked,
        outcome=outcome(clean, attacked, was_attacked=attempt.text != case.text),
        queries=attempt.queries,
        from_distractor=from_distractor,
        words_changed=words_changed,
    )


def _most_harmful_first(example: Adversarial) -> tuple[bool, float, int, int]:
    """Sort successes first, then by the largest drop, the fewest edits and the shortest text."""
    score_change = example.attacked - example.clean
    return example.outcome != FOOLED, score_change, example.words_changed or 0, len(example.text)


def _changed_ranges(original: str, text: str) -> list[tuple[int, int]]:
    """Return the start and end, in characters, of each part of `text` that is the attacker's."""
    if text == original:
        return []
    if text.startswith(original):
        appended = text[len(original) :].lstrip()
        return [(len(text) - len(appended), len(text))]
    if text.endswith(original):
        prepended = text[: -len(original)].rstrip()
        return [(0, len(prepended))]
    return list(changed_parts(original, text))
