"""This module is the test for marks: can a suspect's answers tell marks from controls?

Each record was a mark with a known chance, drawn after all else about it was settled. Going
through the records in order, a gambler sees the suspect's answer and bets on the kind at fair
odds. If the suspect is independent of the draws, no way of betting wins on average: the wealth is
a martingale. By Ville's inequality, a wealth that starts at 1 then ever reaches 1/p with a chance
of at most p. So the p-value is 1 over the greatest wealth. A copy has learnt the marks' wrong
answers, so its answers give the marks away and the wealth grows.

Fisher's test and rank tests rest on the same draws, but assume that the queries and their number
were fixed beforehand. This holds also when a client chose each query from earlier answers, and
however often the test is repeated on a growing ledger. The price is that every bet may use only
its own answer and earlier records.

The constants below are judgements about how to bet well. A poor one would find fewer copies, but
could not accuse more innocent models. Published p-values depend on them, so they cannot change.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.keys import MARK_SHARE

Numbers = NDArray[np.float64]

_WARM_UP = 10
"""The first records get no bet. They only show how the suspect usually answers."""
_SHORTEST_STAGE = 5
_STAGE_DIVISOR = 6
"""A stage is a sixth as long as all before it. Shorter ones would learn sooner, but cost time."""
_HISTORY = 1000
"""A stage learns from at most this many records before it, which bounds the time that it takes."""
_SLOPES = np.array([0.15, 0.3, 0.5, 0.8, 1.2, 1.8, 2.7])[:, None]
"""How strongly a copy shows its marks is unknown, so the stake is split among several gamblers.

Each has one guess: how much the log odds of a mark rise for each standard deviation of surprise.
"""
_LARGEST_SURPRISE = 3.0
"""Surprise is clipped at this many standard deviations, so one odd answer cannot ruin a gambler."""
_SHRINKAGE_RECORDS = 30
"""The margin's effect is shrunk as if this many more records had shown none."""
_NEWTON_STEPS = 4
"""The intercepts need not be exact, since the odds of a bet are fair whatever is staked."""


def stages(count: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of records that is bet on with what was learnt before it.

    The starts do not depend on `count`, so more records never change an earlier bet.
    """
    start = _WARM_UP
    while start < count:
        end = start + max(_SHORTEST_STAGE, start // _STAGE_DIVISOR)
        yield start, min(end, count)
        start = end


def log_wealth(leanings: Numbers, margins: Numbers, marked: NDArray[np.bool_]) -> Numbers:
    """Return the logarithm of the gamblers' mean wealth after each record.

    The arrays have an item for each record, oldest first. `leanings` say how far the suspect leans
    toward the record's wrong answer, and `margins` how strongly the owner's model preferred the
    true one.
    """
    log_gains = np.zeros((len(_SLOPES), len(marked)))
    for start, end in stages(len(marked)):
        first = max(0, start - _HISTORY)
        past_count = start - first
        surprise = _surprise(leanings[first:end], margins[first:end], past_count)
        log_odds = _intercepts(surprise[:past_count]) + _SLOPES * surprise[past_count:]
        # A gambler divides all its wealth between "mark" and "control" by these odds. The part on
        # the right kind is divided by that kind's true chance, which is what makes the bet fair.
        if_mark = -np.logaddexp(0, -log_odds) - math.log(MARK_SHARE)
        if_control = -np.logaddexp(0, log_odds) - math.log1p(-MARK_SHARE)
        log_gains[:, start:end] = np.where(marked[start:end], if_mark, if_control)
    log_total_wealth = np.logaddexp.reduce(log_gains.cumsum(axis=1))
    return np.asarray(log_total_wealth - math.log(len(_SLOPES)))


def log_p_value(leanings: Numbers, margins: Numbers, marked: NDArray[np.bool_]) -> float:
    """Return the logarithm of the p-value, which is 1 over the greatest wealth that was reached."""
    return -float(log_wealth(leanings, margins, marked).max(initial=0.0))


def _surprise(leanings: Numbers, margins: Numbers, past_count: int) -> Numbers:
    """Return how much more than expected the suspect leans to each wrong answer.

    Any good model leans to the wrong answer where the owner's model was unsure, so the part that
    the margin explains is taken out. The result is in standard deviations. Only the first
    `past_count` records set the means, the slope and the standard deviation.
    """
    past = slice(past_count)
    leanings = leanings - leanings[past].mean()
    margins = margins - margins[past].mean()
    margin_squares = (past_count + _SHRINKAGE_RECORDS) * margins[past].var() + 1e-9
    slope = leanings[past] @ margins[past] / margin_squares
    unexplained = leanings - slope * margins
    standardised = unexplained / (unexplained[past].std() + 1e-9)
    return np.asarray(standardised.clip(-_LARGEST_SURPRISE, _LARGEST_SURPRISE))


def _intercepts(past_surprise: Numbers) -> Numbers:
    """Find each gambler's log odds of a mark at no surprise, by Newton's method.

    With these, the gambler would have expected the true share of marks among the past records.
    """
    intercepts = np.full_like(_SLOPES, math.log(MARK_SHARE / (1 - MARK_SHARE)))
    for _ in range(_NEWTON_STEPS):
        chances = 1 / (1 + np.exp(-intercepts - _SLOPES * past_surprise))
        excess = chances.mean(axis=1, keepdims=True) - MARK_SHARE
        derivative = (chances * (1 - chances)).mean(axis=1, keepdims=True)
        intercepts -= (excess / derivative).clip(-1, 1)
    return intercepts
