"""A threshold on held-out real queries, with the false-alarm rate that their number supports.

If the threshold is the k-th highest of n scores, the share of like traffic above it follows
Beta(k, n + 1 - k), whatever the scores' distribution (Vovk, 2012).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

from nlpaudit_detectors.detector import Scores

CONFIDENCE = 0.95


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
