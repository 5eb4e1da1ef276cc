"""This module describes the kinds of score that a model can give, and what moving one costs.

Probabilities are bounded, and may have to sum to 1. So each scale converts its scores to a vector
that can be moved freely, such as log odds, and back. Every array has a row for each answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

_CHANGED_DEVIATIONS = 0.25
"""A plain number has no label, and counts as changed once it moves this many standard deviations.

It is a judgement of what a customer would notice.
"""
_SMALLEST = 1e-12
"""This keeps a logarithm, or a division, finite."""

_ROUNDING_ERROR = 0.005
"""A probability that is rounded to two decimals is off by at most this."""
_LEAST_SUM_ERROR = 1e-3
_MOST_SUM_ERROR = 0.1
"""A softmax may miss 1 by its rounding errors and a little more, but never by more than this."""


@dataclass(frozen=True)
class Scale(ABC):
    """A scale is one kind of score, such as the probabilities from a softmax."""

    name: ClassVar[str]
    """This is the name of the function that turns a head's logits into its scores."""

    centre: Sequence[float] = ()
    """For plain numbers, this has each column's mean on real traffic. Otherwise it is empty."""
    unit: Sequence[float] = ()
    """For plain numbers, this has each column's standard deviation. Otherwise it is empty."""

    @classmethod
    def fitted(cls, scores: Numbers) -> "Scale":
        """Make the scale for a model that gives real traffic these scores."""
        return cls()

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "centre": list(self.centre), "unit": list(self.unit)}

    @abstractmethod
    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        """Convert scores to vectors. A probability below `smallest` is read as that."""

    @abstractmethod
    def scores(self, vectors: Numbers) -> Numbers:
        """Convert vectors back to scores."""

    @abstractmethod
    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        """Say for each row of scores whether the move changed its labels."""

    def fits(self, scores: Numbers) -> Flags:
        """Say for each row whether it could be scores of this kind."""
        return np.asarray(np.isfinite(scores).all(axis=1))

    def shift(self, true: Numbers, moved: Numbers) -> Numbers:
        """Return each row's largest move of a score. Plain numbers count in standard deviations."""
        moves = np.abs(moved - true) / np.array(self.unit or 1.0)
        return np.asarray(moves.max(axis=1))

    def visible(self, moves: Numbers) -> Numbers:
        """Return the part of some moves of vectors that shows in the scores.

        It is scaled so that random moves keep their variance in each column.
        """
        return moves

    def dimensions(self, columns: int) -> int:
        """Return in how many independent ways this many scores can move."""
        return columns

    def hardened(self, vectors: Numbers) -> Numbers:
        """Return what is left of some vectors for someone who sees only labels."""
        return vectors

    def changes(self, true: Numbers, moved: Numbers) -> list[tuple[int | None, int | None]]:
        """List the columns that one row's labels moved from and to. None stands for no label."""
        return []


class Softmax(Scale):
    """These scores are probabilities that sum to 1. Their vectors are centred logarithms."""

    name = "softmax"

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return _centred(np.log(np.maximum(scores, smallest)))

    def scores(self, vectors: Numbers) -> Numbers:
        weights = np.exp(vectors - vectors.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return np.asarray(true.argmax(axis=1) != moved.argmax(axis=1))

    def fits(self, scores: Numbers) -> Flags:
        allowed_error = min(_MOST_SUM_ERROR, _ROUNDING_ERROR * scores.shape[1] + _LEAST_SUM_ERROR)
        sums_to_one = np.abs(scores.sum(axis=1) - 1) <= allowed_error
        return np.asarray((scores.min(axis=1) >= 0) & sums_to_one)

    def visible(self, moves: Numbers) -> Numbers:
        # Adding one number to every logit changes no probability, so the mean does not show.
        variance_left = 1 - 1 / moves.shape[-1]
        return np.asarray(_centred(moves) / np.sqrt(variance_left))

    def dimensions(self, columns: int) -> int:
        return columns - 1

    def hardened(self, vectors: Numbers) -> Numbers:
        one_hot = np.eye(vectors.shape[1])[vectors.argmax(axis=1)]
        return _centred(one_hot)

    def changes(self, true: Numbers, moved: Numbers) -> list[tuple[int | None, int | None]]:
        return [(int(true.argmax()), int(moved.argmax()))]


class Sigmoid(Scale):
    """Each of these scores is one label's probability, which applies from 0.5 up.

    Their vectors are log odds.
    """

    name = "sigmoid"

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        odds = np.maximum(scores, smallest) / np.maximum(1 - scores, smallest)
        return np.asarray(np.log(odds))

    def scores(self, vectors: Numbers) -> Numbers:
        # This is 1 / (1 + exp(-vectors)), in a form that cannot overflow.
        return np.asarray(np.exp(-np.logaddexp(0, -vectors)))

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        is_flipped = (true >= 0.5) != (moved >= 0.5)
        return np.asarray(is_flipped.any(axis=1))

    def fits(self, scores: Numbers) -> Flags:
        return np.asarray(((scores >= 0) & (scores <= 1)).all(axis=1))

    def hardened(self, vectors: Numbers) -> Numbers:
        return (vectors >= 0).astype(float)

    def changes(self, true: Numbers, moved: Numbers) -> list[tuple[int | None, int | None]]:
        is_flipped = (true >= 0.5) != (moved >= 0.5)
        changes: list[tuple[int | None, int | None]] = []
        for column in np.flatnonzero(is_flipped).tolist():
            if true[column] >= 0.5:
                changes.append((column, None))
            else:
                changes.append((None, column))
        return changes


class Linear(Scale):
    """These scores are plain numbers. Their vectors are standard deviations from the mean."""

    name = "none"

    @classmethod
    def fitted(cls, scores: Numbers) -> Scale:
        deviations = np.maximum(scores.std(axis=0), 1e-9)
        return cls(centre=scores.mean(axis=0).tolist(), unit=deviations.tolist())

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return np.asarray((scores - np.array(self.centre)) / np.array(self.unit))

    def scores(self, vectors: Numbers) -> Numbers:
        return np.asarray(vectors * np.array(self.unit) + np.array(self.centre))

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return self.shift(true, moved) > _CHANGED_DEVIATIONS


class Direction(Scale):
    """These scores are an embedding. It has no label to change, and `geometry` moves it."""

    name = "direction"

    def vectors(self, scores: Numbers, smallest: float = _SMALLEST) -> Numbers:
        return scores

    def scores(self, vectors: Numbers) -> Numbers:
        return vectors

    def changed(self, true: Numbers, moved: Numbers) -> Flags:
        return np.zeros(len(true), bool)

    def shift(self, true: Numbers, moved: Numbers) -> Numbers:
        """Return the distance that each embedding moved, over twice its length.

        That runs from 0 to 1 if the length is kept. A shift of 0.03 is a cosine of 0.998.
        """
        lengths = np.linalg.norm(true, axis=1) + _SMALLEST
        return np.asarray(np.linalg.norm(moved - true, axis=1) / (2 * lengths))


SCALES: dict[str, type[Scale]] = {
    scale.name: scale for scale in (Softmax, Sigmoid, Linear, Direction)
}


def scale_from_json(fields: Mapping[str, Any], columns: int) -> Scale:
    """Build the scale that `to_json` stored, and check that it suits this many scores."""
    scale_class = SCALES[fields["name"]]
    scale = scale_class(
        centre=[float(mean) for mean in fields["centre"]],
        unit=[float(deviation) for deviation in fields["unit"]],
    )
    expected_length = columns if isinstance(scale, Linear) else 0
    has_length = len(scale.centre) == len(scale.unit) == expected_length
    is_finite = np.isfinite([*scale.centre, *scale.unit]).all()
    is_positive = all(deviation > 0 for deviation in scale.unit)
    if not (has_length and is_finite and is_positive and scale.dimensions(columns) > 0):
        raise ValueError("its scale does not fit its labels")
    return scale


def _centred(table: Numbers) -> Numbers:
    """Subtract each row's mean from it."""
    return np.asarray(table - table.mean(axis=-1, keepdims=True))
