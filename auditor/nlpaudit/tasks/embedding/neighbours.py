"""Compares two embedding spaces by what a rotation leaves alone: which texts are alike."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nlpaudit.tasks.answer_kind import Floats
from nlpaudit.tasks.embedding.answer import unit

NEIGHBOURS = 10
_ROWS_AT_ONCE, _MOST_CANDIDATES, _COMPARED_WITH = 512, 5000, 500


def neighbour_count(rows: int) -> int:
    """Fewer in a small set, where ten would be most of it."""
    return max(1, min(NEIGHBOURS, (rows - 1) // 5))


def nearest(vectors: Floats, count: int) -> NDArray[np.intp]:
    """Each row's nearest other rows by cosine, in no order."""
    others = _evenly(len(vectors), _MOST_CANDIDATES)
    parts = _similarities(vectors, others)
    return others[np.vstack([np.argpartition(-p, count - 1)[:, :count] for p in parts])]


def overlap(reference: Floats, vectors: Floats) -> list[float]:
    """For each row, the share of its nearest neighbours that are the same in both spaces."""
    count = neighbour_count(len(reference))
    ours, theirs = nearest(reference, count), nearest(vectors, count)
    return [float(n) / count for n in (ours[:, :, None] == theirs[:, None]).sum(axis=(1, 2))]


def chance_overlap(rows: int) -> float:
    return neighbour_count(rows) / max(1, min(rows, _MOST_CANDIDATES) - 1)


def rank_correlation(reference: Floats, vectors: Floats) -> list[float]:
    """For each row, Spearman's correlation between its similarities to others in the two spaces."""
    from scipy.stats import rankdata

    others, found = _evenly(len(reference), _COMPARED_WITH), []
    for parts in zip(*(_similarities(side, others) for side in (reference, vectors)), strict=True):
        ranks = [
            rankdata(np.where(np.isinf(p), np.nan, p), axis=1, nan_policy="omit") for p in parts
        ]
        ours, theirs = (unit(np.nan_to_num(r - np.nanmean(r, 1, keepdims=True))) for r in ranks)
        found += (ours * theirs).sum(axis=1).tolist()
    return found


def _evenly(rows: int, most: int) -> NDArray[np.intp]:
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(np.intp)


def _similarities(vectors: Floats, others: NDArray[np.intp]) -> Iterator[Floats]:
    """To those rows, a few rows at a time. A row's own is minus infinity."""
    vectors = unit(vectors)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        part = vectors[start : start + _ROWS_AT_ONCE] @ vectors[others].T
        part[np.arange(start, start + len(part))[:, None] == others] = -np.inf
        yield part
