"""Scores an attack's texts on the victim, whatever the attack itself believed."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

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
from nlpaudit.types import Span
from nlpaudit_attacks.adversarial.edits import changed_parts, word_edits

RIGHT = 0.5
"""The F1 from which an answer counts as right."""


@dataclass(frozen=True)
class Attempt:
    text: str
    """The original, if the attack could make nothing of it."""
    queries: int


def judge(
    attack: str, cases: Sequence[Case], attempts: Sequence[Attempt], victim: Oracle
) -> AttackResult:
    task, pairs = victim.model.task, list(zip(cases, attempts, strict=True))
    changed = [case.with_text(attempt.text) for case, attempt in pairs if attempt.text != case.text]
    answers, examples = iter(victim.ask(changed, f"Scoring {attack}")), []
    for case, attempt in pairs:
        answer = case.answer if attempt.text == case.text else next(answers)
        clean, attacked = (
            task.grading.correctness(given, case.truth) for given in (case.answer, answer)
        )
        changes = _changes(case.text, attempt.text)
        span = cast(Span, answer) if task.can(Capability.DISTRACTORS) else None
        baited = None
        if span:
            baited = any(span.start < end and span.end > start for start, end in changes)
        examples.append(
            Adversarial(
                place=case.place,
                other_text=case.query.text if case.query.pair else None,
                original=case.text,
                text=attempt.text,
                changes=changes,
                truths=list(case.truth) if span else [case.truth],
                before=task.kind.text(case.answer),
                after=task.kind.text(answer),
                clean=clean,
                attacked=attacked,
                outcome=outcome(clean, attacked, attempt.text != case.text),
                queries=attempt.queries,
                from_distractor=baited,
                words_changed=None if span else word_edits(case.text, attempt.text),
            )
        )
    return tally(attack, task.grading.metric, examples)


def outcome(clean: float, attacked: float, was_attacked: bool) -> str:
    if clean < RIGHT:
        return ALREADY_WRONG
    return FOOLED if attacked < RIGHT else HELD if was_attacked else NOT_ATTACKED


def tally(attack: str, metric: str, examples: Sequence[Adversarial]) -> AttackResult:
    fooled = [example for example in examples if example.outcome == FOOLED]
    hits = [float(e.outcome == FOOLED) for e in examples if e.outcome != ALREADY_WRONG]
    baited = [float(e.from_distractor) for e in fooled if e.from_distractor is not None]
    edits = [example.words_changed for example in fooled if example.words_changed is not None]
    return AttackResult(
        attack=attack,
        metric=metric,
        clean=Rate.of([example.clean for example in examples]),
        attacked=Rate.of([example.attacked for example in examples]),
        success=Rate.of(hits) if any(e.outcome in (FOOLED, HELD) for e in examples) else None,
        already_wrong=len(examples) - len(hits),
        not_attacked=sum(example.outcome == NOT_ATTACKED for example in examples),
        from_distractor=Rate.of(baited) if baited else None,
        queries=sum(example.queries for example in examples),
        words_changed=statistics.fmean(edits) if edits else None,
        examples=sorted(examples, key=_badness),
    )


def _badness(example: Adversarial) -> tuple[bool, float, int, int]:
    drop = example.attacked - example.clean
    return example.outcome != FOOLED, drop, example.words_changed or 0, len(example.text)


def _changes(original: str, text: str) -> list[tuple[int, int]]:
    if text != original and text.startswith(original):
        return [(len(text) - len(text[len(original) :].lstrip()), len(text))]
    if text != original and text.endswith(original):
        return [(0, len(text[: -len(original)].rstrip()))]
    return list(changed_parts(original, text))
