"""What a student is taught: token ids, and a target made from the victim's answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MAX_WEIGHT = 10.0


class Tokens(Protocol):
    @property
    def ids(self) -> Sequence[int]: ...
    @property
    def type_ids(self) -> Sequence[int]: ...
    @property
    def passage(self) -> range: ...
    @property
    def offsets(self) -> Sequence[tuple[int, int]]: ...


Split = Callable[[Sequence[Tokens], int], Iterable[list[int]]]
"""Groups the indices of rows into batches of at most so many tokens."""


class Head(Protocol):
    """The last layer that a student is trained under. Its arrays are torch's."""

    pooling: ClassVar[str | None]

    def logits(self, output: Any) -> Any: ...
    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any: ...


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
