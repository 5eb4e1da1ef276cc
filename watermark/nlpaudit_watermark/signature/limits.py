"""This module holds the owner's limits on how a signature may move scores."""

import math
from dataclasses import dataclass

MAX_MOVE = 0.05
"""This is the default limit on the move of any one score.

It is a judgement. A higher limit traces a copy from fewer queries, and costs customers more.
"""


@dataclass(frozen=True)
class Limits:
    """These are the owner's promises about every score of every answer."""

    max_move: float = MAX_MOVE
    """No score moves further than this."""
    thresholds: tuple[float, ...] = ()
    """No score crosses one of these. A probability never crosses 0.5 either."""

    def __post_init__(self) -> None:
        are_finite = all(math.isfinite(threshold) for threshold in self.thresholds)
        if not (0 < self.max_move < math.inf and are_finite):
            raise ValueError("a limit on scores is not a usable number")
