"""This module estimates how likely the test for marks is to find a copy, which is its power.

No formula gives that, so the real test is run on simulated copies. Each function takes `level`,
the logarithm of the p-value that must be reached: that of alpha, plus the test's log share of it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers, log_wealth
from nlpaudit_watermark.keys import MARK_SHARE

ENOUGH_POWER = 0.8
"""Finding nothing means something only if a copy is found this often. 80% is the convention."""
_SIMULATIONS = 200
"""This many copies give a power with a standard error of at most 3.5 points. More take longer."""
_FIRST_LENGTH = 1000
_MOST_RECORDS = 100_000
"""A simulation grows tenfold from its first length up to this, which bounds its time and memory."""


@dataclass(frozen=True)
class Effect:
    """This says how often a copy gives a record's wrong label.

    The copies of Krishna et al. (2020) did so on 53% of marks and 3% of controls, after 3 epochs.
    The defaults are a little more cautious.
    """

    on_marks: float = 0.5
    on_controls: float = 0.1


@cache
def _peak_log_wealth(effect: Effect, length: int) -> Numbers:
    """Return the greatest log wealth so far, for each simulated copy (row) and record (column)."""
    rng = np.random.default_rng(0)
    peaks = np.empty((_SIMULATIONS, length), np.float64)
    margins = np.zeros(length)
    for simulation in range(_SIMULATIONS):
        marked = rng.random(length) < MARK_SHARE
        chances = np.where(marked, effect.on_marks, effect.on_controls)
        gives_wrong_label = rng.random(length) < chances
        wealth = log_wealth(gives_wrong_label.astype(float), margins, marked)
        peaks[simulation] = np.maximum.accumulate(wealth)
    return peaks


def records_needed(effect: Effect, level: float, at_most: int = _MOST_RECORDS) -> Numbers:
    """Return how many records it takes to find each simulated copy.

    That is infinity for a copy that is not found in a simulation of `at_most` records or more.
    """
    length = _FIRST_LENGTH
    is_found = _peak_log_wealth(effect, length) >= -level
    while not is_found[:, -1].all() and length < min(at_most, _MOST_RECORDS):
        length *= 10
        is_found = _peak_log_wealth(effect, length) >= -level
    return np.where(is_found[:, -1], is_found.argmax(axis=1) + 1, np.inf)


def power(records: int, effect: Effect, level: float) -> float:
    """Return the chance of finding a copy with this many records."""
    needed = records_needed(effect, level, at_most=records)
    return float((needed <= records).mean())


def chance_of_verdict(rate: float, queries: int, effect: Effect, level: float) -> float:
    """Return the chance of finding the copy of a thief who sent `queries` at this rate of marks.

    It allows for the luck of how many of the queries get selected.
    """
    from scipy.stats import binom

    needed = records_needed(effect, level).clip(max=queries + 1)
    selected_share = min(1.0, rate / MARK_SHARE)
    chances_of_enough = binom.sf(needed - 1, queries, selected_share)
    return float(chances_of_enough.mean())


def rate_needed(chance: float, queries: int, effect: Effect, level: float) -> float | None:
    """Return the rate of marks that finds a copy with this chance, or None if no rate is enough."""
    from scipy.optimize import brentq

    def surplus(rate: float) -> float:
        return chance_of_verdict(rate, queries, effect, level) - chance

    if surplus(MARK_SHARE) < 0:
        return None
    return float(brentq(surplus, 0, MARK_SHARE))
