"""How many records the test needs, found by running it on simulated copies."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers, log_wealth
from nlpaudit_watermark.keys import MARK_SHARE

ENOUGH_POWER = 0.8
MAX_RECORDS = 100_000
_SIMULATIONS = 200


@dataclass(frozen=True)
class Effect:
    """How often a copy gives the wrong label. The paper's copies, after 3 epochs: 53% and 3%."""

    on_marks: float = 0.5
    on_controls: float = 0.1


@cache
def _paths(effect: Effect, length: int) -> Numbers:
    rng = np.random.default_rng(0)
    paths = np.empty((_SIMULATIONS, length), np.float64)
    for path in paths:
        marked = rng.random(length) < MARK_SHARE
        hits = rng.random(length) < np.where(marked, effect.on_marks, effect.on_controls)
        path[:] = np.maximum.accumulate(log_wealth(hits.astype(float), np.zeros(length), marked))
    return paths


def records_needed(effect: Effect, level: float, at_most: int = MAX_RECORDS) -> Numbers:
    """For each simulated copy, how many records it takes to bring the log of p down to `level`."""
    length = 1000
    while (_paths(effect, length)[:, -1] < -level).any() and length < min(at_most, MAX_RECORDS):
        length *= 10
    reached = _paths(effect, length) >= -level
    return np.where(reached[:, -1], reached.argmax(axis=1) + 1, np.inf)


def power(records: int, effect: Effect, level: float) -> float:
    return float((records_needed(effect, level, records) <= records).mean())


def chance_of_verdict(rate: float, queries: int, effect: Effect, level: float) -> float:
    """Allows for the luck of how many of the queries get selected."""
    from scipy.stats import binom

    needed = records_needed(effect, level).clip(max=queries + 1)
    return float(binom.sf(needed - 1, queries, min(1.0, rate / MARK_SHARE)).mean())


def rate_needed(chance: float, queries: int, effect: Effect, level: float) -> float | None:
    """None if even the highest rate is not enough."""
    from scipy.optimize import brentq

    def shortfall(rate: float) -> float:
        return chance_of_verdict(rate, queries, effect, level) - chance

    return None if shortfall(MARK_SHARE) < 0 else float(brentq(shortfall, 0, MARK_SHARE))
