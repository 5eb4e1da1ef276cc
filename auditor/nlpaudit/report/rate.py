"""This module gives a measured share its confidence interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

CONFIDENCE = 0.95
"""Every interval has this conventional level."""


@dataclass(frozen=True)
class Rate:
    """A rate is a share that was measured on `n` rows, with the two ends of its interval."""

    value: float
    low: float
    high: float
    n: int

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Rate":
        """Return the mean of scores from 0 to 1, with Wilson's interval.

        Partial credit such as F1 varies less than hits and misses do, so for it the interval
        errs on the wide side.
        """
        count = len(scores)
        value = min(1.0, max(0.0, float(sum(scores)) / count))
        z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
        # Wilson's interval is centred nearer to a half than the mean is, by this weight.
        weight = z**2 / count
        centre = (value + weight / 2) / (1 + weight)
        half_width = (weight * value * (1 - value) + weight**2 / 4) ** 0.5 / (1 + weight)
        # Rounding must not push an end past the mean, or outside 0 to 1.
        low = max(0.0, min(value, centre - half_width))
        high = min(1.0, max(value, centre + half_width))
        return cls(value, low, high, count)

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f}-{100 * self.high:.1f})"
