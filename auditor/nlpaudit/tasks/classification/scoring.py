"""This module scores a classifier's answers, with a comparison and a grading for each head."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.classification.heads import ClassifierHead, MultiLabel, labels_on
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.scoring import CONSTANT_SHARE, Comparison, Grading, cross_entropy
from nlpaudit.types import Label
from nlpaudit_watermark.evidence.betting import Numbers

REGRESSION_TOLERANCE = 0.25
"""Two numbers agree when they are within this many standard deviations of the reference.

It is a judgement: a wider band flatters a rough copy, and a narrower one fails a useful one.
"""
_ROWS_OF_A_RARE_CLASS = 10
"""A model is not constant if this many of its answers differ from its commonest one.

It is a judgement. A lower number spares more models with a rare class, and misses more broken ones.
"""
_ROWS_COMPARED_WITH = 200
"""A row's order is compared with about this many others. More would be steadier, and slower."""
_CONSTANTS_TRIED = 50
"""A regression's baseline is the best of about this many values. More would be finer but slower."""


class LabelComparison(Comparison[Label]):
    """Two answers agree when they have the same outcome."""

    def __init__(self, head: ClassifierHead) -> None:
        self._head = head

    def per_query(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        outcome = self._head.outcome
        pairs = zip(reference, answers, strict=True)
        return [float(outcome(original) == outcome(copy)) for original, copy in pairs]

    def baseline(self, reference: Sequence[Label]) -> list[float]:
        [(commonest, _)] = self._outcome_counts(reference).most_common(1)
        constant = next(answer for answer in reference if self._head.outcome(answer) == commonest)
        return self.per_query(reference, [constant] * len(reference))

    def is_constant(self, answers: Sequence[Label]) -> bool:
        other_answers = len(answers) - sum(self.baseline(answers))
        return super().is_constant(answers) and other_answers < _ROWS_OF_A_RARE_CLASS

    def kappa(self, reference: Sequence[Label], answers: Sequence[Label]) -> float | None:
        reference_counts = self._outcome_counts(reference)
        answer_counts = self._outcome_counts(answers)
        matching_pairs = sum(
            reference_counts[name] * answer_counts[name] for name in reference_counts
        )
        chance = matching_pairs / len(reference) ** 2
        if chance == 1:
            return None
        observed = float(np.mean(self.per_query(reference, answers)))
        return (observed - chance) / (1 - chance)

    def classes(self, answer: Label) -> Collection[str]:
        return [self._head.outcome(answer)]

    def _outcome_counts(self, answers: Sequence[Label]) -> Counter[str]:
        return Counter(map(self._head.outcome, answers))


class MultiLabelComparison(LabelComparison):
    """Two answers agree when the same labels are on.

    A model with a single output may instead be compared by the order in which it puts the rows.
    """

    def __init__(self, head: MultiLabel, lone_score_ranks: bool) -> None:
        super().__init__(head)
        self._lone_score_ranks = lone_score_ranks

    def per_query(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        if self._goes_by_order(reference):
            return _order_agreement(reference, answers)
        return super().per_query(reference, answers)

    def is_constant(self, answers: Sequence[Label]) -> bool:
        if self._goes_by_order(answers) and not self._lone_score_ranks:
            return True
        return super().is_constant(answers)

    def kappa(self, reference: Sequence[Label], answers: Sequence[Label]) -> float | None:
        if self._goes_by_order(reference):
            return None
        return super().kappa(reference, answers)

    def classes(self, answer: Label) -> Collection[str]:
        if len(self._head.labels) > 1:
            return labels_on(answer)
        if self._lone_score_ranks:
            return ()
        return super().classes(answer)

    def _goes_by_order(self, reference: Sequence[Label]) -> bool:
        """Say whether to compare two models by the order of their scores.

        This is done for a single output that is there to rank, or whose scores nearly all fall on
        one side of 0.5. By labels, even a copy that reversed their order would then agree.
        """
        if len(self._head.labels) > 1 or len(reference) < 2:
            return False
        commonest_count = max(self._outcome_counts(reference).values())
        return self._lone_score_ranks or commonest_count >= CONSTANT_SHARE * len(reference)


class RegressionComparison(LabelComparison):
    """Two answers agree when all their numbers are close."""

    def per_query(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        reference_scores = _score_table(reference)
        answer_scores = _score_table(answers)
        # The small addition allows for rounding errors where the reference does not vary at all.
        tolerance = REGRESSION_TOLERANCE * reference_scores.std(axis=0) + 1e-6
        is_close = np.abs(reference_scores - answer_scores) <= tolerance
        return [float(row.all()) for row in is_close]

    def baseline(self, reference: Sequence[Label]) -> list[float]:
        ordered = sorted(reference, key=lambda answer: answer.score)
        constants = ordered[:: max(1, len(ordered) // _CONSTANTS_TRIED)]
        tries = (self.per_query(reference, [constant] * len(reference)) for constant in constants)
        return max(tries, key=sum)

    def kappa(self, reference: Sequence[Label], answers: Sequence[Label]) -> None:
        return None

    def classes(self, answer: Label) -> Collection[str]:
        return ()


class LabelGrading(Grading[Label]):
    """A row's truth is one label."""

    def __init__(self, head: ClassifierHead) -> None:
        self._head = head

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        predicted = [answer.label for answer in answers]
        return label_cells.match(examples, predicted, self._head.labels, label_map)

    def accuracy(self, answers: Sequence[Label], truths: Sequence[Any]) -> list[float]:
        pairs = zip(answers, truths, strict=True)
        return [float(self._head.outcome(answer) == truth) for answer, truth in pairs]

    def loss(self, answer: Label, truth: Any) -> float:
        wrong = sum(score for label, score in answer.scores.items() if label != truth)
        return cross_entropy(answer.scores[truth], wrong)


class MultiLabelGrading(LabelGrading):
    """A row's truth is a set of labels, given by name or as a flag for each label."""

    _head: MultiLabel

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        mapping = label_cells.explicit(label_map, self._head.labels)
        return Truths([self._truth(example, mapping) for example in examples])

    def loss(self, answer: Label, truth: Any) -> float:
        total = 0.0
        for label, score in answer.scores.items():
            if self._head.is_on_in(truth, label):
                total += cross_entropy(score, 1 - score)
            else:
                total += cross_entropy(1 - score, score)
        return total

    def _truth(self, example: Example, mapping: Mapping[str, str]) -> str | None:
        """Return the outcome that a row's label cell describes, or None if it has no label."""
        cell = example.label
        labels = self._head.labels
        if label_cells.normalise(cell) in ("", "-1"):
            return None
        parts = cell
        if not isinstance(cell, list):
            parts = re.split(r"[,;|]", str(cell).strip("[]"))
        unquoted = [label_cells.normalise(part).strip("'\"") for part in parts]
        names = [name for name in unquoted if name]
        if len(names) == len(labels) and set(names) <= {"0", "1", "true", "false"}:
            flags = zip(labels, names, strict=True)
            return self._head.outcome_of([label for label, flag in flags if flag in ("1", "true")])
        named_labels = []
        for name in names:
            label = mapping.get(name) or label_cells.guess(name, labels)
            if label is None:
                raise label_cells.unknown_label(name, example.place, labels)
            named_labels.append(label)
        return self._head.outcome_of(named_labels)


class RegressionGrading(LabelGrading):
    """A row's truth is its numbers, with the distance within which an answer counts as right."""

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        values = [self._numbers(example) for example in examples]
        labelled = [value for value in values if value is not None]
        if not labelled:
            return Truths(values)
        tolerance = REGRESSION_TOLERANCE * np.std(labelled, axis=0)
        truths: list[Any] = []
        for value in values:
            if value is None:
                truths.append(None)
            else:
                truths.append((value, tolerance))
        return Truths(truths)

    def accuracy(self, answers: Sequence[Label], truths: Sequence[Any]) -> list[float]:
        rows = zip(_score_table(answers), truths, strict=True)
        return [float(np.all(np.abs(row - value) <= tolerance)) for row, (value, tolerance) in rows]

    def loss(self, answer: Label, truth: Any) -> float:
        values, _ = truth
        return math.dist(answer.scores.values(), values) ** 2

    def _numbers(self, example: Example) -> list[float] | None:
        """Read a row's label as a number for each output, or return None if it is empty."""
        if not label_cells.normalise(example.label):
            return None
        cells = example.label if isinstance(example.label, list) else [example.label]
        try:
            numbers = [float(cell) for cell in cells]
        except (TypeError, ValueError):
            numbers = []
        count = len(self._head.labels)
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            raise InputError(
                f"The label on {example.place} is {example.label!r}, and this regression model "
                f"gives {count} number(s). Write numbers as 1.5, or give --label-column."
            )
        return numbers


def _score_table(answers: Sequence[Label]) -> Numbers:
    return np.array([list(answer.scores.values()) for answer in answers])


def _order_agreement(reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
    """Return for each row the share of other rows that both models put on the same side of it.

    A tie in only one of the models counts half, so a copy that gives everything one score earns
    0.5.
    """
    reference_scores = np.array([answer.score for answer in reference])
    answer_scores = np.array([answer.score for answer in answers])
    step = max(1, len(reference_scores) // _ROWS_COMPARED_WITH)
    others = np.argsort(reference_scores, kind="stable")[::step]
    comparisons = np.full(len(reference_scores), len(others))
    # A row is not compared with itself.
    comparisons[others] -= 1
    disagreements = np.zeros(len(reference_scores))
    for other in others:
        reference_sides = np.sign(reference_scores - reference_scores[other])
        answer_sides = np.sign(answer_scores - answer_scores[other])
        disagreements += np.abs(reference_sides - answer_sides) / 2
    return [float(share) for share in 1 - disagreements / comparisons]
