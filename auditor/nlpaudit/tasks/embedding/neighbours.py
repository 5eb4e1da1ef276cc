"""This module compares two embedding spaces by which texts they find alike.

A copy's space may be a rotation of the model's, and then their vectors differ although they work
equally well. A rotation does not change the cosines within a space, so those are compared.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nlpaudit.tasks.answer_kind import Floats
from nlpaudit.tasks.embedding.answer import to_unit_length

NEIGHBOURS = 10
"""This many neighbours are compared. It is a judgement: about one page of search results."""
_MOST_CANDIDATES = 5000
"""Neighbours are sought among this many rows. More would make a harder and slower test."""
_COMPARED_WITH = 500
"""A rank correlation is taken over this many rows. More would be steadier, and slower."""
_ROWS_AT_ONCE = 512
"""Cosines are computed for this many rows at a time, which bounds the memory used."""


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
    reference_neighbours = nearest(reference, count)
    copy_neighbours = nearest(vectors, count)
    is_shared = reference_neighbours[:, :, None] == copy_neighbours[:, None]
    shared_counts = np.count_nonzero(is_shared, axis=(1, 2))
    return [float(shared) / count for shared in shared_counts]


def first_hit_shortfall(exact: Floats, rounded: Floats) -> Floats:
    """Search the exact vectors with each rounded one, and say how much worse its first hit is.

    Both have length 1. The result is in standard deviations of that row's exact similarities, since
    models differ in how far apart they put unrelated texts.
    """
    true_cosines = exact @ exact.T
    found_cosines = rounded @ exact.T
    np.fill_diagonal(true_cosines, np.nan)
    np.fill_diagonal(found_cosines, -np.inf)
    first_hits = found_cosines.argmax(axis=1)
    lost = np.nanmax(true_cosines, axis=1) - true_cosines[np.arange(len(exact)), first_hits]
    shortfall: Floats = lost / (np.nanstd(true_cosines, axis=1) + 1e-9)
    return shortfall


def chance_overlap(rows: int) -> float:
    """Return the overlap that neighbours picked at random would have."""
    return neighbour_count(rows) / max(1, min(rows, _MOST_CANDIDATES) - 1)


def rank_correlation(reference: Floats, vectors: Floats) -> list[float]:
    """Give for each row Spearman's correlation between its similarities in the two spaces."""
    others = _evenly(len(reference), _COMPARED_WITH)
    blocks = zip(_similarities(reference, others), _similarities(vectors, others), strict=True)
    correlations = []
    for reference_block, copy_block in blocks:
        products = _standard_ranks(reference_block) * _standard_ranks(copy_block)
        correlations += products.sum(axis=1).tolist()
    return correlations


def _standard_ranks(similarities: Floats) -> Floats:
    """Rank each row's similarities, and scale the ranks to mean 0 and length 1.

    The dot product of two such rows is their rank correlation.
    """
    from scipy.stats import rankdata

    without_itself = np.where(np.isinf(similarities), np.nan, similarities)
    ranks = rankdata(without_itself, axis=1, nan_policy="omit")
    return to_unit_length(np.nan_to_num(ranks - np.nanmean(ranks, 1, keepdims=True)))


def _evenly(rows: int, most: int) -> NDArray[np.intp]:
    """Pick at most `most` of the row numbers, evenly spaced."""
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(np.intp)


def _similarities(vectors: Floats, others: NDArray[np.intp]) -> Iterator[Floats]:
    """Yield every row's cosines to the rows `others`, a block of rows at a time.

    A row's cosine to itself is set to minus infinity, so that it is never its own neighbour.
    """
    vectors = to_unit_length(vectors)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        block = vectors[start : start + _ROWS_AT_ONCE] @ vectors[others].T
        rows = np.arange(start, start + len(block))
        block[rows[:, None] == others] = -np.inf
        yield block
