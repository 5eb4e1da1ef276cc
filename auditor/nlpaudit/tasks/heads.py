"""The three meanings of a classifier's logits, as transformers' `problem_type` names them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.base import Floats, Truths
from nlpaudit.types import Label
from nlpaudit_attacks.lessons import Objective

REGRESSION_TOLERANCE = 0.25
"""Two numbers agree when they are within this many standard deviations of the reference."""


class Head(ABC):
    objective: ClassVar[Objective]

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = tuple(labels)

    @abstractmethod
    def scores(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def harden(self, answer: Label) -> list[float]:
        """The scores that a thief infers from an API that shows none."""

    @abstractmethod
    def outcome(self, answer: Label) -> str: ...

    @abstractmethod
    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths: ...

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [float(self.outcome(one) == self.outcome(other)) for one, other in pairs]

    def correctness(self, answer: Label, truth: Any) -> float:
        return float(self.outcome(answer) == truth)


class SingleLabel(Head):
    objective = Objective.SINGLE_LABEL

    def scores(self, logits: Floats) -> Floats:
        weights: Floats = np.exp(logits - logits.max())
        weights /= weights.sum()
        return weights

    def harden(self, answer: Label) -> list[float]:
        return [float(label == answer.label) for label in self.labels]

    def outcome(self, answer: Label) -> str:
        return answer.label

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        return label_cells.match(examples, [a.label for a in answers], self.labels, label_map)


class MultiLabel(Head):
    """Each label is on or off by itself. Two answers agree when the same labels are on."""

    objective = Objective.MULTI_LABEL

    def scores(self, logits: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -logits)).astype(np.float32)

    def harden(self, answer: Label) -> list[float]:
        return [float(score >= 0.5) for score in answer.scores.values()]

    def outcome(self, answer: Label) -> str:
        return self._name({label for label, score in answer.scores.items() if score >= 0.5})

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        mapping = label_cells.explicit(label_map, self.labels)
        return Truths([self._truth(example, mapping) for example in examples])

    def _truth(self, example: Example, mapping: Mapping[str, str]) -> str | None:
        cell = example.label
        if label_cells.normalise(cell) in ("", "-1"):
            return None
        parts = cell if isinstance(cell, list) else re.split(r"[,;|]", str(cell).strip("[]"))
        names = [name for part in parts if (name := label_cells.normalise(part).strip("'\""))]
        if len(names) == len(self.labels) and set(names) <= {"0", "1", "true", "false"}:
            flags = zip(self.labels, names, strict=True)
            return self._name({label for label, flag in flags if flag in ("1", "true")})
        found = {name: mapping.get(name) or label_cells.guess(name, self.labels) for name in names}
        if unknown := [name for name, label in found.items() if label is None]:
            raise label_cells.unknown_label(unknown[0], example.place, self.labels)
        return self._name({label for label in found.values() if label})

    def _name(self, on: set[str]) -> str:
        return " + ".join(label for label in self.labels if label in on) or "(none)"


class Regression(Head):
    objective = Objective.REGRESSION

    def scores(self, logits: Floats) -> Floats:
        return logits

    def harden(self, answer: Label) -> list[float]:
        raise InputError(
            "A regression model has no labels to answer with. Use --answers scores or rounded."
        )

    def outcome(self, answer: Label) -> str:
        return "value"

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        ours, theirs = (np.array([[*a.scores.values()] for a in x]) for x in (reference, answers))
        close = np.abs(ours - theirs) <= REGRESSION_TOLERANCE * ours.std(axis=0) + 1e-6
        return [float(row.all()) for row in close]

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        values = [self._numbers(example) for example in examples]
        known = [value for value in values if value is not None]
        tolerance = REGRESSION_TOLERANCE * np.std(known, axis=0) if known else None
        return Truths([None if value is None else (value, tolerance) for value in values])

    def correctness(self, answer: Label, truth: Any) -> float:
        value, tolerance = truth
        return float(np.all(np.abs(np.array([*answer.scores.values()]) - value) <= tolerance))

    def _numbers(self, example: Example) -> list[float] | None:
        if not label_cells.normalise(example.label):
            return None
        cells = example.label if isinstance(example.label, list) else [example.label]
        try:
            numbers = [float(cell) for cell in cells]
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) != len(self.labels) or not all(map(math.isfinite, numbers)):
            raise InputError(
                f"The label on {example.place} is {example.label!r}, and this regression model "
                f"gives {len(self.labels)} number(s). Write numbers as 1.5, or give --label-column."
            )
        return numbers


HEADS: dict[Objective, type[Head]] = {
    head.objective: head for head in (SingleLabel, MultiLabel, Regression)
}
