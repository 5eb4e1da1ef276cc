"""These functions score a copy against the model, in a way that a rare class cannot flatter."""

import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from nlpaudit.report.rate import CONFIDENCE, Rate
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.outcome import AGREEMENT, MACRO_F1, Quality
from nlpaudit.types import Answer

RARE_SHARE = 0.15
"""Below this share of rows, a copy can miss a whole class and still agree 85% of the time."""
_FEWEST_ROWS_OF_A_CLASS = 5
"""The F1 of a smaller class is mostly luck."""
_RESAMPLES = 400
"""The bootstrap draws this many samples. More would steady the interval's ends, and take longer."""


def judge(task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]) -> Quality:
    """Judge a copy's `answers` against the model's own."""
    score = None
    if has_rare_class(task, reference):
        score = macro_f1(task, reference, answers)
    if score is None:
        agreement = Rate.of(task.comparison.agreement(reference, answers))
        baseline = statistics.fmean(task.comparison.baseline(reference))
        return Quality.of(AGREEMENT, agreement, baseline)
    [(commonest, _)] = Counter(map(task.outcome, reference)).most_common(1)
    constant = next(answer for answer in reference if task.outcome(answer) == commonest)
    constant_score = macro_f1(task, reference, [constant] * len(reference))
    assert constant_score is not None
    return Quality.of(MACRO_F1, score, constant_score.value)


def has_rare_class(task: Task[Any], reference: Sequence[Answer]) -> bool:
    """Say whether the model gives some class to less than `RARE_SHARE` of the rows."""
    rows = Counter(name for answer in reference for name in task.comparison.classes(answer))
    return any(count < RARE_SHARE * len(reference) for count in rows.values())


def macro_f1(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]
) -> Rate | None:
    """Return the mean F1 over the classes that the model gives, with a bootstrap interval."""
    true = [task.comparison.classes(answer) for answer in reference]
    predicted = [task.comparison.classes(answer) for answer in answers]
    rows = Counter(name for names in true for name in names)
    groups = _groups(rows, len(reference))
    if not groups:
        return None
    hits = [set(names).intersection(guess) for names, guess in zip(true, predicted, strict=True)]
    # A class's F1 is twice its hits, over its true and its predicted rows together.
    doubled_hits = 2 * _counts(hits, groups)
    totals = _counts(true, groups) + _counts(predicted, groups)
    value = float((doubled_hits.sum(axis=0) / totals.sum(axis=0)).mean())

    count = len(reference)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    # A resample that holds no row of a class scores 0 on it, which errs on the low side.
    resampled = (weights @ doubled_hits / np.maximum(weights @ totals, 1)).mean(axis=1)
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Rate(value, min(value, float(low)), max(value, float(high)), count)


def agreement_by_class(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]
) -> dict[str, Rate]:
    """Return, for each class, the share of the model's rows in it that the copy puts there too."""
    hits: dict[str, list[bool]] = {}
    for true, predicted in zip(reference, answers, strict=True):
        for name in task.comparison.classes(true):
            hits.setdefault(name, []).append(name in task.comparison.classes(predicted))
    names = dict.fromkeys([*task.labels, *hits])
    return {name: Rate.of(hits[name]) for name in names if name in hits}


def _groups(rows: Counter[str], total: int) -> list[set[str]]:
    """Give each class a group of its own, and one group to all those with too few rows."""
    small = {name for name, count in rows.items() if count < _FEWEST_ROWS_OF_A_CLASS}
    large = [name for name in rows if name not in small]
    groups = [{name} for name in large]
    is_still_too_small = sum(rows[name] for name in small) < _FEWEST_ROWS_OF_A_CLASS
    # A group that is still too small is left out, unless it holds the only rare class.
    has_another_rare_class = any(rows[name] < RARE_SHARE * total for name in large)
    if small and not (is_still_too_small and has_another_rare_class):
        groups.append(small)
    return groups


def _counts(rows: Sequence[Collection[str]], groups: Sequence[set[str]]) -> Any:
    """Count, for each row and each group of classes, how many of the row's classes are in it."""
    return np.array([[len(group.intersection(row)) for group in groups] for row in rows], float)
