"""These types describe what a student is trained on.

The student is the thief's model. Each of its training examples holds token ids and a target that
was made from the victim's answer. The protocols let a caller supply its own tokenizer's output and
its own loss, so that this package need not know the kinds of task.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MAX_WEIGHT = 10.0
"""This cap is a judgement: a higher one evens out rarer classes, but lets a few rows dominate."""


class Tokens(Protocol):
    """This is one tokenized input to a network."""

    @property
    def ids(self) -> Sequence[int]: ...

    @property
    def type_ids(self) -> Sequence[int]: ...

    @property
    def passage(self) -> range:
        """These positions hold the passage, in an input for question answering."""

    @property
    def offsets(self) -> Sequence[tuple[int, int]]:
        """These are the start and end, in characters, of each token of the passage."""


Split = Callable[[Sequence[Tokens], int], Iterable[list[int]]]
"""Such a function groups the indices of rows into batches of at most the given number of tokens."""


class Head(Protocol):
    """This reads a student's output and gives its loss. All of its arrays are torch tensors."""

    pooling: ClassVar[str | None]
    """This is "first" if the head reads only the first position of the encoder's last layer."""

    def logits(self, output: Any) -> Any:
        """Take the logits out of the network's output."""

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """Return the loss of each row. `mask` is the batch's attention mask."""


@dataclass(frozen=True)
class TrainingExample:
    """This is one input, with the output that the student should learn to give for it."""

    tokens: Tokens
    target: Floats
    """This holds a classifier's scores, or the first and last position of an answer's span."""
    weight: float = 1.0


def balancing_weights(outcomes: Sequence[str]) -> list[float]:
    """Weight rows so that each outcome counts equally, up to `MAX_WEIGHT`. The mean weight is 1.

    A victim puts most nonsense in one class. A student that copies this skew ends up always
    answering with that class.
    """
    counts = Counter(outcomes)
    even_count = len(outcomes) / len(counts)
    weights = np.array([min(MAX_WEIGHT, even_count / counts[outcome]) for outcome in outcomes])
    return [float(weight) for weight in weights / weights.mean()]
