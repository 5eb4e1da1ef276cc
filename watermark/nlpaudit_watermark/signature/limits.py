"""The owner's limits on how a signature may move scores."""

import math
from dataclasses import dataclass

MAX_MOVE = 0.05
"""The usual limit on the move of any one score."""


@dataclass(frozen=True)
class Limits:
    """What the owner promises about every score of every answer."""

    max_move: float = MAX_MOVE
    thresholds: tuple[float, ...] = ()
    """No score crosses one of these. A probability never crosses 0.5 either."""

    def __post_init__(self) -> None:
        if not (0 < self.max_move < math.inf and all(map(math.isfinite, self.thresholds))):
            raise ValueError("a limit on scores is not a usable number")
