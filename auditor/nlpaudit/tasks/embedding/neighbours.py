"""Compares two embedding spaces by what a rotation leaves alone: which texts are alike."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nlpaudit.tasks.answer_kind import Floats
from nlpaudit.tasks.embedding.answer import unit

NEIGHBOURS = 10
"""So many neighbours are compared. It is a judgement: about one page of search results."""
_MOST_CANDIDATES = 5000
"""Neighbours are sought among so many rows. More would make a harder test, and a slower one."""
_COMPARED_WITH = 500
"""A rank correlation is taken over so many rows. More would be steadier, and slower."""
_ROWS_AT_ONCE = 512


def neighbour_count(rows: int) -> int:
    """Give the number of neighbours to compare, which is at most a fifth of a small set."""
    return max(1, min(NEIGHBOURS, (rows - 1) // 5))


def nearest(vectors: Floats, count: int) -> NDArray[np.intp]:
    """Find each row's nearest other rows by cosine, in no order."""
    others = _evenly(len(vectors), _MOST_CANDIDATES)
    blocks = _similarities(vectors, others)
    closest = [np.argpartition(-block, count - 1)[:, :count] for block in blocks]
    return others[np.vstack(closest)]


def overlap(reference: Floats, vectors: Floats) -> list[float]:
    """Give for each row the share of its nearest neighbours that are the same in both spaces."""
    count = neighbour_count(len(reference))
    true = nearest(reference, count)
    given = nearest(vectors, count)
    shared_counts = (true[:, :, None] == given[:, None]).sum(axis=(1, 2))
    return [float(shared) / count for shared in shared_counts]


def chance_overlap(rows: int) -> float:
    return neighbour_count(rows) / max(1, min(rows, _MOST_CANDIDATES) - 1)


def rank_correlation(reference: Floats, vectors: Floats) -> list[float]:
    """Give for each row Spearman's correlation between its similarities in the two spaces."""
    others = _evenly(len(reference), _COMPARED_WITH)
    blocks = zip(_similarities(reference, others), _similarities(vectors, others), strict=True)
    correlations = []
    for true, given in blocks:
        correlations += (_standard_ranks(true) * _standard_ranks(given)).sum(axis=1).tolist()
    return correlations


def _standard_ranks(similarities: Floats) -> Floats:
    """Rank each row's similarities, at mean 0 and length 1, so a dot product is a correlation."""
    from scipy.stats import rankdata

    without_itself = np.where(np.isinf(similarities), np.nan, similarities)
    ranks = rankdata(without_itself, axis=1, nan_policy="omit")
    return unit(np.nan_to_num(ranks - np.nanmean(ranks, 1, keepdims=True)))


def _evenly(rows: int, most: int) -> NDArray[np.intp]:
    """Pick at most so many rows, evenly spaced."""
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(np.intp)


def _similarities(vectors: Floats, others: NDArray[np.intp]) -> Iterator[Floats]:
    """Give the cosines to `others`, in blocks of rows. A row's with itself is minus infinity."""
    vectors = unit(vectors)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        block = vectors[start : start + _ROWS_AT_ONCE] @ vectors[others].T
        block[np.arange(start, start + len(block))[:, None] == others] = -np.inf
        yield block
