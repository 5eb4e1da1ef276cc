"""These functions set thresholds on held-out real queries, and bound the rate of false alarms.

If the threshold is the k-th highest of n scores, the share of like traffic above it follows
Beta(k, n + 1 - k), whatever the scores' distribution (Vovk, 2012).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import beta

from nlpaudit_detectors.detector import Detector, Rows, Scores

CONFIDENCE = 0.95
"""The bound on false alarms holds with this confidence, which is the conventional one."""
_ROUNDING_SLACK = 1e-9
"""This keeps a whole number that floating point has just missed from being rounded away."""
_THRESHOLD_MARGIN = 1e-3
"""Scores move in their last digits with the batch, and the query at the threshold is honest."""
_FEWEST_FOR_ADVICE = 9
"""Fewer calibration queries support no rate of 10% or less, so no other rate is suggested."""

# These three are judgements. Higher values catch more of a thief's queries, and more honest ones.
_FLUENCY_ALARMS = 0.02
"""At most this share of the calibration queries count as not fluent."""
_EVERYDAY_MULTIPLE = 3
"""Honest text from another domain may be flagged this many times as often as the owner's."""
_HIGHEST_EVERYDAY_RATE = 0.9
"""The multiplied rate is capped at this, since a rate must stay below 1."""


class TooFewQueriesError(ValueError):
    """The data has too few real queries for the false-alarm rate that was asked for."""

    def __init__(self, count: int, rate: float, reserved: int = 0) -> None:
        """Make the error for `count` queries, of which training and testing need `reserved`."""
        self.supported_rate: float | None = None
        """This is a higher rate that the queries do support, if there is a useful one."""
        spare = count - reserved
        if spare >= _FEWEST_FOR_ADVICE:
            lowest_rate = math.ceil(1000 / (spare + 1)) / 1000
            if lowest_rate > rate:
                self.supported_rate = lowest_rate
        super().__init__(
            f"The data has {count:,} different real queries, not counting near-duplicates. A "
            f"false-alarm rate of {100 * rate:g}% needs {fewest_queries(rate) + reserved:,} at the "
            "very least."
        )


@dataclass(frozen=True)
class Calibration:
    """This says what share of traffic like the calibration queries a threshold flags."""

    false_alarms: float
    """This is the rate that was asked for."""
    queries: int
    expected: float
    """This is the mean rate, over all the calibration sets that could have been drawn."""
    bound: float
    """With 95% confidence, the true rate is no higher than this."""


def fewest_queries(rate: float) -> int:
    """Return how many calibration queries `rate` needs at the very least.

    With fewer, even the highest score is exceeded more often than `rate` on average.
    """
    return math.ceil(1 / rate - 1 - _ROUNDING_SLACK)


def enough_queries(rate: float) -> int:
    """Return how many calibration queries keep the bound under twice `rate`."""
    return math.ceil(5 / rate)


def calibrate(scores: Scores, rate: float) -> tuple[float, Calibration]:
    """Find the lowest threshold that flags at most `rate` of like traffic on average."""
    count = len(scores)
    rank = max(1, math.floor(rate * (count + 1) + _ROUNDING_SLACK))
    threshold = float(np.sort(scores)[-rank]) + _THRESHOLD_MARGIN
    bound = float(beta.ppf(CONFIDENCE, rank, count + 1 - rank))
    return threshold, Calibration(rate, count, expected=rank / (count + 1), bound=bound)


def calibrated(detector: Detector, held_out: Rows, rate: float) -> tuple[Detector, Calibration]:
    """Return the detector with both thresholds set on real queries that it was not trained on."""
    threshold, calibration = calibrate(detector.membership(held_out), rate)
    everyday_rate = _EVERYDAY_MULTIPLE * rate
    if len(detector.everyday) >= fewest_queries(everyday_rate):
        everyday_rate = min(_HIGHEST_EVERYDAY_RATE, everyday_rate)
        everyday_threshold, _ = calibrate(np.array(detector.everyday), everyday_rate)
        # This only raises the threshold, so the bound for real queries still holds.
        threshold = max(threshold, everyday_threshold)
    membership = replace(detector.membership, threshold=threshold)

    fluency_threshold = float(np.quantile(detector.fluency(held_out), 1 - _FLUENCY_ALARMS))
    # It is never under the head's own boundary, as other domains score higher than the owner's.
    fluency = replace(detector.fluency, threshold=max(0.0, fluency_threshold))
    return replace(detector, membership=membership, fluency=fluency), calibration
