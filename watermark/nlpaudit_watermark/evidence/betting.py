"""The test: can a suspect's answers tell marks from controls?

Each record was a mark with a known chance, drawn after all else about it was settled. Going
through the records in order, a gambler sees the suspect's answer and bets on the kind at fair
odds. If the suspect is independent of the draws, the wealth is a martingale, and by Ville's
inequality it ever reaches 1/p with a chance of at most p.

Fisher's test and rank tests rest on the same draws, but assume that the queries and their number
were fixed beforehand. This holds also when a client chose each query from earlier answers, and
however often the test is repeated on a growing ledger. The price is that every bet may use only
its own answer and earlier records.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.keys import MARK_SHARE

Numbers = NDArray[np.float64]

WARM_UP = 10
"""Records that are only watched."""
_SLOPES = np.array([0.15, 0.3, 0.5, 0.8, 1.2, 1.8, 2.7])[:, None]
"""One gambler for each guess at the effect: log odds of a mark for each standard deviation."""
_REACH = 3.0
_HISTORY = 1000


def stages(count: int) -> Iterator[tuple[int, int]]:
    """Runs of records, each handled with what was learnt before it. A prefix has the same runs."""
    start = WARM_UP
    while start < count:
        end = start + max(5, start // 6)
        yield start, min(end, count)
        start = end


def log_wealth(leanings: Numbers, margins: Numbers, marked: NDArray[np.bool_]) -> Numbers:
    """After each record. `leanings` are the suspect's, toward each record's wrong answer."""
    gains = np.zeros((len(_SLOPES), len(marked)))
    for start, end in stages(len(marked)):
        first = max(0, start - _HISTORY)
        past = start - first
        surprise = _surprise(leanings[first:end], margins[first:end], past)
        odds = _intercepts(surprise[:past]) + _SLOPES * surprise[past:]
        on_mark = -np.logaddexp(0, -odds) - math.log(MARK_SHARE)
        on_control = -np.logaddexp(0, odds) - math.log1p(-MARK_SHARE)
        gains[:, start:end] = np.where(marked[start:end], on_mark, on_control)
    return np.asarray(np.logaddexp.reduce(gains.cumsum(axis=1)) - math.log(len(_SLOPES)))


def log_p_value(leanings: Numbers, margins: Numbers, marked: NDArray[np.bool_]) -> float:
    return -float(log_wealth(leanings, margins, marked).max(initial=0.0))


def _surprise(leanings: Numbers, margins: Numbers, past: int) -> Numbers:
    """Standardised on the past, less what the victim's own doubt explains.

    Any good model leans to the wrong answer where the victim was unsure.
    """
    leanings, margins = leanings - leanings[:past].mean(), margins - margins[:past].mean()
    # Shrunk toward no slope while there are few records to judge by.
    slope = leanings[:past] @ margins[:past] / ((past + 30) * margins[:past].var() + 1e-9)
    rest = leanings - slope * margins
    return np.asarray((rest / (rest[:past].std() + 1e-9)).clip(-_REACH, _REACH))


def _intercepts(surprise: Numbers) -> Numbers:
    """Those with which each gambler would have expected the right share of marks."""
    intercepts = np.full_like(_SLOPES, math.log(MARK_SHARE / (1 - MARK_SHARE)))
    for _ in range(4):
        chances = 1 / (1 + np.exp(-intercepts - _SLOPES * surprise))
        excess = chances.mean(axis=1, keepdims=True) - MARK_SHARE
        intercepts -= (excess / (chances * (1 - chances)).mean(axis=1, keepdims=True)).clip(-1, 1)
    return intercepts
