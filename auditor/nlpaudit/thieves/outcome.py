"""This module decides whether a copy works, and how a theft ends. Every command goes by it."""

import math
from dataclasses import dataclass

from nlpaudit.report.rate import Rate

AGREEMENT = "agreement"
MACRO_F1 = "macro F1"

TRACED = "traced"
"""The copy works, and the watermark is found in it under enough of the trial keys."""
SOMETIMES = "sometimes"
"""The copy works, and the watermark is found under some keys, but too few."""
ESCAPES = "escapes"
"""The copy works, and the watermark is found under no key."""
USELESS = "useless"
"""The copy does not work."""

# A copy's lead is how far it gets from one constant answer (0) to the model itself (1).
# These three limits are the project's own choice, and the report states the first two.
WORKING_LEAD = 0.25
GOOD_LEAD = 0.5
_LEAD_BEYOND_LUCK = 0.05
"""The low end of a working copy's interval must lead by this much."""
_RELIABLE_SHARE = 0.8
"""A copy is traced if this share of keys find it. It lets one of the usual five be unlucky."""


@dataclass(frozen=True)
class Quality:
    """This says how close a copy comes to the model.

    The measure is macro F1 if a class is rare, and otherwise agreement.
    """

    measure: str
    score: Rate
    baseline: float
    """This is the score of always giving the commonest answer."""
    works: bool

    @classmethod
    def of(cls, measure: str, score: Rate, baseline: float) -> "Quality":
        """Make the record, and decide from the score whether the copy works."""
        is_useful = _lead(score.value, baseline) >= WORKING_LEAD
        is_beyond_luck = _lead(score.low, baseline) >= _LEAD_BEYOND_LUCK
        return cls(measure, score, baseline, is_useful and is_beyond_luck)

    @property
    def lead(self) -> float:
        """This is how far the copy gets from one constant answer (0) to the model itself (1)."""
        return _lead(self.score.value, self.baseline)

    @property
    def is_good(self) -> bool:
        """This is true if the copy settles the rating, which no better copy could raise."""
        return self.works and self.lead >= GOOD_LEAD

    def __str__(self) -> str:
        return f"{self.score.value:.0%} {self.measure}"


def _lead(score: float, baseline: float) -> float:
    if baseline >= 1:
        return 0.0
    return (score - baseline) / (1 - baseline)


def keys_needed(keys: int) -> int:
    """Say how many of so many trial keys must find a copy for it to count as traced."""
    return math.ceil(_RELIABLE_SHARE * keys)


def outcome_of(quality: Quality, traced: int, keys: int) -> str:
    """Name the end of a theft whose copy was found under `traced` of the trial `keys`.

    A copy that does not work is never called traced, as nobody would deploy it.
    """
    if not quality.works:
        return USELESS
    if traced >= keys_needed(keys):
        return TRACED
    return SOMETIMES if traced else ESCAPES
