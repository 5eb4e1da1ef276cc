"""A threshold on held-out real queries, with the false-alarm rate that their number supports.

If the threshold is the k-th highest of n scores, the share of like traffic above it follows
Beta(k, n + 1 - k), whatever the scores' distribution (Vovk, 2012).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import beta

from nlpaudit_detectors.detector import Detector, Rows, Scores

CONFIDENCE = 0.95
_FLUENCY_ALARMS = 0.02
_EVERYDAY_RATE = 3
"""Honest text from another domain may be flagged this many times as often as the owner's."""


class TooFewQueriesError(ValueError):
    def __init__(self, found: int, rate: float, besides: int = 0) -> None:
        """`besides` are needed for training and testing."""
        spare = found - besides
        supported = math.ceil(1000 / (spare + 1)) / 1000 if spare >= 9 else 0
        self.supported_rate = supported if supported > rate else None
        super().__init__(
            f"The data has {found:,} different real queries, not counting near-duplicates. A "
            f"false-alarm rate of {100 * rate:g}% needs {fewest_queries(rate) + besides:,} at the "
            "very least."
        )


@dataclass(frozen=True)
class Calibration:
    false_alarms: float
    """The rate that was asked for."""
    queries: int
    expected: float
    bound: float
    """With 95% confidence, the true rate is no higher."""


def fewest_queries(rate: float) -> int:
    """With fewer, even the highest score is exceeded more often than `rate` on average."""
    return math.ceil(1 / rate - 1 - 1e-9)


def enough_queries(rate: float) -> int:
    """With this many, the bound is under twice the rate."""
    return math.ceil(5 / rate)


def calibrate(scores: Scores, rate: float) -> tuple[float, Calibration]:
    """The conformal threshold: the lowest that flags at most `rate` of like traffic on average."""
    count = len(scores)
    rank = max(1, math.floor(rate * (count + 1) + 1e-9))
    # Scores move in their last digits with the batch, and the query at the threshold is honest.
    threshold = float(np.sort(scores)[-rank]) + 1e-3
    bound = float(beta.ppf(CONFIDENCE, rank, count + 1 - rank))
    return threshold, Calibration(rate, count, rank / (count + 1), bound)


def calibrated(detector: Detector, held: Rows, rate: float) -> tuple[Detector, Calibration]:
    """With both heads' thresholds set on real queries that it never learnt."""
    threshold, calibration = calibrate(detector.membership(held), rate)
    if len(detector.everyday) >= fewest_queries(_EVERYDAY_RATE * rate):
        # This only raises the threshold, so the bound for real queries still holds.
        everyday = calibrate(np.array(detector.everyday), min(0.9, _EVERYDAY_RATE * rate))
        threshold = max(threshold, everyday[0])
    # Never under the head's own boundary: other domains score higher than the owner's does.
    fluent = max(0.0, float(np.quantile(detector.fluency(held), 1 - _FLUENCY_ALARMS)))
    membership = replace(detector.membership, threshold=threshold)
    fluency = replace(detector.fluency, threshold=fluent)
    return replace(detector, membership=membership, fluency=fluency), calibration
