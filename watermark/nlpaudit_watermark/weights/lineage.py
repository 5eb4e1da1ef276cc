"""This module tells leaked weights from a sibling's, by how each differs from the public base.

A sibling is an innocent model that was trained from the same base, perhaps on the same data. Two
such runs move the weights alike along a few strong directions: those that the task needs. The rest
of a run's change is an accident of that run. A leak keeps all of that, and a sibling has little.

This is a measurement, and gives no p-value. Its constants are judgements.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.weights.matching import Floats, Match, Tensors

_STRONG_SHARE = 0.25
"""This share of a change's directions is ignored, strongest first.

Ignoring more would leave less that a sibling shares, but also less to measure.
"""
_UNCHANGED = 1e-4
"""A change below this share of a matrix's size is only rounding, or weight decay."""

# A measurement on less than these would be mostly noise.
_FEWEST_NEURONS = 16
_FEWEST_MATRICES = 4
_FEWEST_WORDS = 30

# The rest tell a rerun from a leak. They trade leaks that get the verdict "cannot tell" against
# reruns that are taken for leaks.
_TRAINED_WORD = 10 * _UNCHANGED
"""A word counts as trained if its embedding changed by more than this share of its length."""
_EXACT_ERROR = 0.03
"""A suspect has a word exactly if it is off by less than this share of the word's change."""
_LEAK_EXACT_WORDS = 0.05
"""A suspect that has this share of the trained words exactly is no rerun."""
_LAG_PERCENTILE = 10
_LAG_SHARE = 0.95
"""A suspect lags if a tenth of the trained words have less than this share of their change."""
_LONGER_RUN_SHARE = 1.07
"""A suspect with more than this share of the owner's accidental change may have run for longer."""
_SAMPLED_WORDS = 32
_FEWEST_DISTINCT_VALUES = 0.8
"""Embeddings are taken to be rounded if less than this share of a word's values are distinct."""


@dataclass(frozen=True)
class Kinship:
    """This says how much of the owner's change a suspect has: 1 for all of it, and 0 for none.

    The shares and the cosine are medians over the matrices.
    """

    whole: float
    """This is the share of the whole change."""
    accidental: float
    """This is the share of the accidental change, which is all but the strong directions."""
    error: float
    """This is the distance between the quartiles of `accidental` over the matrices."""
    cosine: float
    """This is the cosine between the owner's change and the suspect's."""
    matrices: int
    """This counts the matrices that could be measured."""


class _Shares(NamedTuple):
    """These are the figures of `Kinship` for one matrix."""

    whole: float
    accidental: float
    cosine: float


def kinship(owner: Tensors, suspect: Sequence[Match], base: Sequence[Match]) -> Kinship | None:
    """Measure how much of the owner's change from the base the suspect has.

    `suspect` and `base` must be matches for the same neurons of the owner's. Return None if the
    owner has not changed the base, or if the three models have too few neurons in common.
    """
    by_matrix = []
    for suspect_match, base_match in zip(suspect, base, strict=True):
        shares = _matrix_shares(owner, suspect_match, base_match)
        if shares is not None:
            by_matrix.append(shares)
    if len(by_matrix) < _FEWEST_MATRICES:
        return None
    quartiles = np.percentile(by_matrix, [25, 50, 75], axis=0).tolist()
    lower, median, upper = (_Shares(*row) for row in quartiles)
    return Kinship(
        whole=median.whole,
        accidental=median.accidental,
        error=upper.accidental - lower.accidental,
        cosine=median.cosine,
        matrices=len(by_matrix),
    )


def _matrix_shares(owner: Tensors, suspect: Match, base: Match) -> _Shares | None:
    """Measure one matrix. Return None if too little of it was found, or if it was not trained."""
    in_both = suspect.is_same_neuron & base.is_same_neuron
    if in_both.sum() < _FEWEST_NEURONS:
        return None
    owner_rows = suspect.neurons.of(owner[suspect.neurons.name])[in_both]
    suspect_rows = suspect.rows[in_both]
    base_rows = base.rows[in_both]
    is_unpruned = suspect_rows != 0
    owner_change = _without_scaling(owner_rows - base_rows, owner_rows, is_unpruned)
    suspect_change = _without_scaling(suspect_rows - base_rows, owner_rows, is_unpruned)
    if np.linalg.norm(owner_change) < _UNCHANGED * np.linalg.norm(owner_rows):
        return None

    left, strengths, right = np.linalg.svd(owner_change, full_matrices=False)
    weak = slice(int(_STRONG_SHARE * len(strengths)), None)
    accidental_change = (left[:, weak] * strengths[weak]) @ right[weak]
    lengths = np.linalg.norm(owner_change) * np.linalg.norm(suspect_change)
    return _Shares(
        whole=_share_within(owner_change, suspect_change),
        accidental=_share_within(accidental_change, suspect_change),
        cosine=np.vdot(owner_change, suspect_change) / (lengths + 1e-30),
    )


def _share_within(change: Floats, suspect_change: Floats) -> float:
    """Return the multiple of `change` that is in `suspect_change`, by projecting onto it."""
    share: float = np.vdot(change, suspect_change) / (np.vdot(change, change) + 1e-30)
    return share


def may_be_a_rerun(
    accidental_share: float, owner: Floats | None, suspect: Floats | None, base: Floats | None
) -> bool:
    """Say whether a separate run with the owner's data and seed would explain the suspect.

    `accidental_share` is `Kinship.own`, and the tables are the three models' word embeddings.

    Such a run shares the accidents too. But it moves each word a little differently. Either it
    moves some words less than the owner's run did, or it ran for longer and has more than all of
    the accidental change. A leak keeps some words exactly. If it was then trained on the same data,
    it has more of every word's change, but no more of the accidents.
    """
    if owner is None or suspect is None or base is None:
        return False
    if _is_rounded(suspect):
        return False
    is_unpruned = suspect != 0
    owner_change = _without_scaling(owner - base, owner, is_unpruned)
    suspect_change = _without_scaling(suspect - base, owner, is_unpruned)
    sizes = np.linalg.norm(owner_change, axis=1)
    is_trained = sizes > _TRAINED_WORD * np.linalg.norm(owner, axis=1)
    if is_trained.sum() < _FEWEST_WORDS:
        return False
    owner_change = owner_change[is_trained]
    suspect_change = suspect_change[is_trained]
    sizes = sizes[is_trained]

    is_exact = np.linalg.norm(suspect_change - owner_change, axis=1) < _EXACT_ERROR * sizes
    if is_exact.mean() >= _LEAK_EXACT_WORDS:
        return False
    word_shares = (owner_change * suspect_change).sum(axis=1) / sizes**2
    lags = np.percentile(word_shares, _LAG_PERCENTILE) < _LAG_SHARE
    return bool(lags or accidental_share > _LONGER_RUN_SHARE)


def _is_rounded(embeddings: Floats) -> bool:
    """Say whether embeddings were rounded to about 8 bits, which hides each word's change."""
    step = 1 + len(embeddings) // _SAMPLED_WORDS
    distinct_counts = [len(np.unique(row)) for row in embeddings[::step]]
    return bool(np.mean(distinct_counts) < _FEWEST_DISTINCT_VALUES * embeddings.shape[1])


def _without_scaling(change: Floats, rows: Floats, is_unpruned: NDArray[np.bool_]) -> Floats:
    """Remove the part of a change that only scales each row, since a thief can do that for free.

    The weights that the suspect has pruned are left out too.
    """
    change = change * is_unpruned
    rows = rows * is_unpruned
    scaling = (change * rows).sum(axis=1) / (np.square(rows).sum(axis=1) + 1e-30)
    return np.asarray(change - scaling[:, None] * rows, np.float32)
