"""Scores as a vector that can be moved freely, and what a move costs the customer.

Every array has a row for each answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

TOLERANCE = 0.25
"""A number counts as changed once it has moved by this many standard deviations."""
_SMALLEST = 1e-12


@dataclass(frozen=True)
class Scale(ABC):
    name: ClassVar[str]
    """Of the function that turns a head's logits into its scores."""

    centre: Sequence[float] = ()
    unit: Sequence[float] = ()
    """For plain numbers: their mean and standard deviation on real traffic."""

    @classmethod
    def fitted(cls, scores: Numbers) -> "Scale":
        """To real traffic's scores."""
        return cls()

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "centre": list(self.centre), "unit": list(self.unit)}

    @abstractmethod
    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers: ...

    @abstractmethod
    def scores(self, vectors: Numbers) -> Numbers: ...

    @abstractmethod
    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        """Say for each row of scores whether its labels differ."""

    def fits(self, scores: Numbers) -> Flags:
        return np.asarray(np.isfinite(scores).all(axis=1))

    def shift(self, true: Numbers, moved: Numbers) -> Numbers:
        """Give each row's largest move of a score. Plain numbers count in standard deviations."""
        return np.asarray((np.abs(moved - true) / np.array(self.unit or 1.0)).max(axis=1))

    def visible(self, moves: Numbers) -> Numbers:
        """The part of a move that shows in the scores, at the same size for each column."""
        return moves

    def dimensions(self, columns: int) -> int:
        return columns

    def hardened(self, vectors: Numbers) -> Numbers:
        """What is left of them for someone who sees only labels."""
        return vectors

    def changes(self, true: Numbers, moved: Numbers) -> list[tuple[int | None, int | None]]:
        """List the columns that one row's labels moved from and to. None is no label."""
        return []


class Softmax(Scale):
    name = "softmax"

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return _centred(np.log(np.maximum(scores, smallest)))

    def scores(self, vectors: Numbers) -> Numbers:
        weights = np.exp(vectors - vectors.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return np.asarray(true.argmax(axis=1) != moved.argmax(axis=1))

    def fits(self, scores: Numbers) -> Flags:
        slack = min(0.1, 0.005 * scores.shape[1] + 1e-3)
        return np.asarray((scores.min(axis=1) >= 0) & (np.abs(scores.sum(axis=1) - 1) <= slack))

    def visible(self, moves: Numbers) -> Numbers:
        return np.asarray(_centred(moves) / np.sqrt(1 - 1 / moves.shape[-1]))

    def dimensions(self, columns: int) -> int:
        return columns - 1

    def hardened(self, vectors: Numbers) -> Numbers:
        return _centred(np.eye(vectors.shape[1])[vectors.argmax(axis=1)])

    def changes(self, true: Numbers, moved: Numbers) -> list[tuple[int | None, int | None]]:
        return [(int(true.argmax()), int(moved.argmax()))]


class Sigmoid(Scale):
    name = "sigmoid"

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return np.asarray(np.log(np.maximum(scores, smallest) / np.maximum(1 - scores, smallest)))

    def scores(self, vectors: Numbers) -> Numbers:
        return np.asarray(np.exp(-np.logaddexp(0, -vectors)))

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return np.asarray(((true >= 0.5) != (moved >= 0.5)).any(axis=1))

    def fits(self, scores: Numbers) -> Flags:
        return np.asarray(((scores >= 0) & (scores <= 1)).all(axis=1))

    def hardened(self, vectors: Numbers) -> Numbers:
        return (vectors >= 0).astype(float)

    def changes(self, true: Numbers, moved: Numbers) -> list[tuple[int | None, int | None]]:
        turned = np.flatnonzero((true >= 0.5) != (moved >= 0.5)).tolist()
        return [(column, None) if true[column] >= 0.5 else (None, column) for column in turned]


class Linear(Scale):
    name = "none"

    @classmethod
    def fitted(cls, scores: Numbers) -> Scale:
        return cls(scores.mean(axis=0).tolist(), np.maximum(scores.std(axis=0), 1e-9).tolist())

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return np.asarray((scores - np.array(self.centre)) / np.array(self.unit))

    def scores(self, vectors: Numbers) -> Numbers:
        return np.asarray(vectors * np.array(self.unit) + np.array(self.centre))

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return self.shift(true, moved) > TOLERANCE


class Direction(Scale):
    """An embedding. It has no label to change, and `geometry` moves it."""

    name = "direction"

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return scores

    def scores(self, vectors: Numbers) -> Numbers:
        return vectors

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return np.zeros(len(true), bool)

    def shift(self, true: Numbers, moved: Numbers) -> Numbers:
        """Half the distance at length 1, so from 0 to 1. 0.03 is a cosine of 0.998."""
        lengths = np.linalg.norm(true, axis=1) + _SMALLEST
        return np.asarray(np.linalg.norm(moved - true, axis=1) / (2 * lengths))


SCALES: dict[str, type[Scale]] = {own.name: own for own in (Softmax, Sigmoid, Linear, Direction)}


def scale_from_json(fields: Mapping[str, Any], columns: int) -> Scale:
    scale = SCALES[fields["name"]](*([*map(float, fields[key])] for key in ("centre", "unit")))
    sized = len(scale.centre) == len(scale.unit) == (columns if isinstance(scale, Linear) else 0)
    finite = np.isfinite([*scale.centre, *scale.unit]).all() and all(u > 0 for u in scale.unit)
    if not (sized and finite and scale.dimensions(columns) > 0):
        raise ValueError("its scale does not fit its labels")
    return scale


def _centred(table: Numbers) -> Numbers:
    return np.asarray(table - table.mean(axis=-1, keepdims=True))
