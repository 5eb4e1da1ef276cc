"""Compares one query's documents in two orders. A tie earns what a random choice would."""

from collections.abc import Sequence

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers

DEPTH = 10


def ndcg(gains: Numbers, scores: Numbers) -> float:
    """Of the first `DEPTH` documents by `scores`. Some gain must be above 0."""
    discounts = np.where(np.arange(len(gains)) < DEPTH, 1 / np.log2(np.arange(len(gains)) + 2), 0)
    _, ties, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    earned = np.repeat(np.bincount(ties, gains) / sizes, sizes) @ discounts
    return min(1.0, float(earned / (np.sort(gains)[::-1] @ discounts)))


def ndcg_against(reference: Numbers, scores: Numbers) -> float:
    """With the reference's order as the truth: each place gains half as much as the one above."""
    places = np.searchsorted(np.sort(-reference), -reference)
    return ndcg(0.5 ** np.minimum(places, 100), scores)


def same_first(reference: Numbers, scores: Numbers) -> float:
    """The chance that the best document by `scores` is a best one by the reference."""
    return float(np.mean((reference == reference.max())[scores == scores.max()]))


def lost_ndcg(groups: Sequence[Sequence[int]], reference: Numbers, scores: Numbers) -> list[float]:
    """For each list of rows. A document's gain falls by e for each 2 of raw score that it lacks.

    With no list of two, rows of different queries make up the lists.
    """
    ranked = [list(rows) for rows in groups if len(rows) > 1]
    count = 1 + len(scores) // 6
    ranked = ranked or [list(range(first, len(scores), count)) for first in range(count)]
    gains = (np.exp((reference[rows] - reference[rows].max()) / 2) for rows in ranked)
    return [1 - ndcg(own, scores[rows]) for own, rows in zip(gains, ranked, strict=True)]
