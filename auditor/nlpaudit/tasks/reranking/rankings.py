"""Compares one query's documents in two orders. A tie earns what a random choice would."""

from collections.abc import Sequence

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers

DEPTH = 10
"""The cut-off of nDCG@10, the usual measure of a reranker."""
_ROWS_OF_A_MADE_UP_LIST = 6


def ndcg(gains: Numbers, scores: Numbers) -> float:
    """Give the nDCG of the first `DEPTH` documents by `scores`. Some gain must be above 0.

    scikit-learn's `ndcg_score` refuses a list of one, and can round a perfect order to below 1.
    """
    places = np.arange(len(gains))
    discounts = np.where(places < DEPTH, 1 / np.log2(places + 2), 0)
    _, tie_of_document, tie_sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    mean_gains = np.bincount(tie_of_document, gains) / tie_sizes
    earned = np.repeat(mean_gains, tie_sizes) @ discounts
    ideal = np.sort(gains)[::-1] @ discounts
    return min(1.0, float(earned / ideal))


def ndcg_against(reference: Numbers, scores: Numbers) -> float:
    """Give the nDCG when each place in the reference's order gains half of the one above."""
    from scipy.stats import rankdata

    places = rankdata(-reference, method="min") - 1
    return ndcg(0.5 ** np.minimum(places, 100), scores)


def same_first(reference: Numbers, scores: Numbers) -> float:
    """Give the chance that the best document by `scores` is a best one by the reference."""
    return float(np.mean((reference == reference.max())[scores == scores.max()]))


def lost_ndcg(groups: Sequence[Sequence[int]], reference: Numbers, scores: Numbers) -> list[float]:
    """Give the nDCG that each list of rows loses when it is ordered by `scores`.

    A document's gain falls by a factor of e for each 2 of raw score that it lacks. If there is no
    list of two, rows of different queries make up the lists.
    """
    lists = [list(rows) for rows in groups if len(rows) > 1]
    if not lists:
        count = 1 + len(scores) // _ROWS_OF_A_MADE_UP_LIST
        lists = [list(range(first, len(scores), count)) for first in range(count)]
    losses = []
    for rows in lists:
        gains = np.exp((reference[rows] - reference[rows].max()) / 2)
        losses.append(1 - ndcg(gains, scores[rows]))
    return losses
