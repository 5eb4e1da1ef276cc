"""A share with its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Rate:
    value: float
    low: float
    high: float
    n: int

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Rate":
        """The mean of scores from 0 to 1, with Wilson's interval.

        Partial credit such as F1 varies less than hits and misses do, so for it the interval
        errs on the wide side.
        """
        count = len(scores)
        value = min(1.0, max(0.0, float(sum(scores)) / count))
        pull = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / count
        centre = (value + pull / 2) / (1 + pull)
        reach = (pull * value * (1 - value) + pull**2 / 4) ** 0.5 / (1 + pull)
        return cls(
            value, max(0.0, min(value, centre - reach)), min(1.0, max(value, centre + reach)), count
        )

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f}-{100 * self.high:.1f})"
