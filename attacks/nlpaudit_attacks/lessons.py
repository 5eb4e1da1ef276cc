"""What a student is taught: token ids, and a target made from the victim's answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MAX_WEIGHT = 10.0


class Objective(Enum):
    """The classifiers' values are transformers' `problem_type`."""

    SINGLE_LABEL = "single_label_classification"
    MULTI_LABEL = "multi_label_classification"
    REGRESSION = "regression"
    SPAN = "span"


class Tokens(Protocol):
    @property
    def ids(self) -> Sequence[int]: ...
    @property
    def type_ids(self) -> Sequence[int]: ...
    @property
    def passage(self) -> range: ...
    @property
    def offsets(self) -> Sequence[tuple[int, int]]: ...


@dataclass(frozen=True)
class Lesson:
    tokens: Tokens
    target: Floats
    """Scores for a classifier; the answer's first and last position for a span."""
    weight: float = 1.0


def balancing_weights(outcomes: Sequence[str]) -> list[float]:
    """Weights with a mean of 1 that give each outcome the same say, within a limit.

    A victim puts most nonsense in one class, and a student that copies the skew collapses.
    """
    counts = Counter(outcomes)
    even = len(outcomes) / len(counts)
    weights = np.array([min(MAX_WEIGHT, even / counts[outcome]) for outcome in outcomes])
    return [float(weight) for weight in weights / weights.mean()]
