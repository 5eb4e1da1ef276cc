"""This module compares two orders of one query's documents.

Documents with tied scores earn what they would on average if the tie were broken at random.
"""

from collections.abc import Sequence

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers

DEPTH = 10
"""This is the cut-off of nDCG@10, which is the usual measure of a reranker."""
_ROWS_OF_A_MADE_UP_LIST = 6
"""Where no query has two documents, rows are dealt into lists of at most this many.

It is a judgement. Longer lists have more close scores to swap, but there are fewer to average.
"""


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
    """Return the nDCG of `scores`, taking the reference's order as the truth.

    The reference's best document has a gain of 1, and each later place has half of the one before.
    """
    from scipy.stats import rankdata

    places = rankdata(-reference, method="min") - 1
    # The cap keeps the gains of a very long list from underflowing.
    return ndcg(0.5 ** np.minimum(places, 100), scores)


def same_first(reference: Numbers, scores: Numbers) -> float:
    """Give the chance that the best document by `scores` is a best one by the reference."""
    is_best = reference == reference.max()
    is_picked = scores == scores.max()
    return float(np.mean(is_best[is_picked]))


def lost_ndcg(groups: Sequence[Sequence[int]], reference: Numbers, scores: Numbers) -> list[float]:
    """Return the nDCG that each list of rows loses when it is ordered by `scores`.

    A document's gain falls by a factor of e for every 2 points that its reference score is below
    the best one. So a swap of two near-equal documents costs little. If no group has two rows,
    lists are made up from the rows of different queries.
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
