"""This module defines how answers are scored: against another model's, or a file's labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Generic

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.report.rate import Rate
from nlpaudit.report.scores import Scores
from nlpaudit.tasks.answer_kind import A, safe_log
from nlpaudit.tasks.labels import Truths

CONSTANT_SHARE = 0.98
"""A model counts as constant when one answer fits this share of its rows.

It is a judgement: a lower share would also flag sound models whose classes are very uneven.
"""
CONSTANT_SPREAD = 1e-5
"""Numbers that differ by less than this count as the same answer.

It is a judgement: it allows for the rounding errors of 32-bit arithmetic, and for little more.
"""


def cross_entropy(right: float, wrong: float) -> float:
    """Give the loss of an answer that puts these probabilities on the truth and on all else.

    `wrong` is not taken to be `1 - right`: for a very sure answer, that would round to 0.
    """
    if right > wrong:
        return math.log1p(max(wrong, 0.0) / right)
    return -safe_log(right)


class Comparison(ABC, Generic[A]):
    """A comparison scores a copy's `answers` against the model's own, which are the `reference`.

    Both are answers to the same queries. Some methods give a number for each unit and not for each
    query. A unit is what can be counted as independent, which a confidence interval needs. It is
    one query, unless several belong together, as the documents of one search do.
    """

    name: ClassVar[str] = "agreement"
    """A report calls the result of `agreement` by this name."""
    what_changes: ClassVar[str] = "labels"
    """A report says that the mean of `changed` is a share of this."""
    rows_stand_alone: ClassVar[bool] = True
    """This is false if a row is judged only among others, as a vector is by its neighbours."""

    @abstractmethod
    def per_query(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        """Give the agreement on each query. The mean is from 0 to 1."""

    @abstractmethod
    def baseline(self, reference: Sequence[A]) -> list[float]:
        """Give the agreement, on each unit, of the best answer that ignores the query."""

    def agreement(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        """Give the agreement on each unit."""
        return self.per_query(reference, answers)

    def changed(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        """Measure what a customer loses who gets `answers` in place of the `reference`."""
        return [float(agreed < 1) for agreed in self.per_query(reference, answers)]

    def changed_by_rounding(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        """Say of each unit whether a lower precision changed it in a way that customers feel."""
        matches = self.exact(reference, answers)
        if matches:
            return [1 - match for match in matches]
        return self.changed(reference, answers)

    def is_constant(self, answers: Sequence[A]) -> bool:
        """Say whether nearly every query got the same answer."""
        return float(np.mean(self.baseline(answers))) >= CONSTANT_SHARE

    def sample(self, examples: Sequence[Example], limit: int | None) -> list[Example] | None:
        """Pick whole units to judge copies on, or give None if any sample of rows will do."""
        return None

    # A report shows each of these where a task has it.

    def exact(self, reference: Sequence[A], answers: Sequence[A]) -> list[float] | None:
        """Give all-or-nothing agreement, where `agreement` gives partial credit."""
        return None

    def measures(self, reference: Sequence[A], answers: Sequence[A]) -> dict[str, list[float]]:
        """Give other views of agreement by name, each from 0 to 1 on each unit."""
        return {}

    def kappa(self, reference: Sequence[A], answers: Sequence[A]) -> float | None:
        """Give Cohen's kappa, where answers fall in a fixed set of classes."""
        return None

    def classes(self, answer: A) -> Collection[str]:
        """Name the classes that an answer falls in, where the task has fixed ones."""
        return ()


class Grading(ABC, Generic[A]):
    """A grading scores answers against the labels of a data file."""

    metric: ClassVar[str] = "accuracy"
    """A report calls the mean of `accuracy` by this name."""

    @abstractmethod
    def truths(
        self, examples: Sequence[Example], answers: Sequence[A], label_map: Mapping[str, str]
    ) -> Truths:
        """Read the label cells. The model's answers serve only to notice a wrong reading."""

    @abstractmethod
    def accuracy(self, answers: Sequence[A], truths: Sequence[Any]) -> list[float]:
        """Give a score for each row, or for each list of rows that belong together."""

    def correctness(self, answer: A, truth: Any) -> float:
        """Score one answer, in a task whose rows can be judged one at a time."""
        return self.accuracy([answer], [truth])[0]

    def loss(self, answer: A, truth: Any) -> float:
        """Say how badly an answer's scores fit the truth, from 0 up. It needs `Capability.LOSS`."""
        raise NotImplementedError

    def scores(self, answers: Sequence[A], truths: Sequence[Any]) -> Scores:
        """Give all the figures that a report shows for these labelled rows."""
        accuracy = self.accuracy(answers, truths)
        if not accuracy:
            return Scores()
        return Scores(accuracy=Rate.of(accuracy))
