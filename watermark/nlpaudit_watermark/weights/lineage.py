"""Tells a leak from a sibling by the change from the public base.

Two runs on the same data move the weights alike along a few strong directions: those that the task
needs. The rest of a run's change is its own accident. A leak keeps all of that, and a sibling has
little of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit_watermark.weights.matching import Floats, Match, Tensors

_STRONG_SHARE = 0.25
_FEWEST_WORDS = 30
_UNCHANGED = 1e-4
"""Of a matrix's size. A smaller change is rounding, or weight decay."""


@dataclass(frozen=True)
class Kinship:
    """Shares of the owner's change that the suspect has: 1 for all of it, and 0 for none."""

    whole: float
    """The median over the matrices."""
    own: float
    """The same without the strong directions."""
    error: float
    """How far that differs among the matrices: the distance between the quartiles."""
    cosine: float
    matrices: int


def kinship(owner: Tensors, suspect: Sequence[Match], base: Sequence[Match]) -> Kinship | None:
    """None if the owner has not changed the base, or has too little in common with it."""
    shares = []
    for theirs, start in zip(suspect, base, strict=True):
        found = theirs.found & start.found
        if found.sum() < 16:
            continue
        ours, kept = theirs.neurons.of(owner[theirs.neurons.name])[found], theirs.rows[found] != 0
        change, other = (
            _across(w - start.rows[found], ours, kept) for w in (ours, theirs.rows[found])
        )
        if np.linalg.norm(change) < _UNCHANGED * np.linalg.norm(ours):
            continue
        left, sizes, right = np.linalg.svd(change, full_matrices=False)
        weak = slice(int(_STRONG_SHARE * len(sizes)), None)
        accident = (left[:, weak] * sizes[weak]) @ right[weak]
        cosine = np.vdot(change, other) / (np.linalg.norm(change) * np.linalg.norm(other) + 1e-30)
        shares.append(
            [*(np.vdot(a, other) / (np.vdot(a, a) + 1e-30) for a in (change, accident)), cosine]
        )
    if len(shares) < 4:
        return None
    low, middle, high = np.percentile(shares, [25, 50, 75], axis=0).tolist()
    return Kinship(middle[0], middle[1], high[1] - low[1], middle[2], len(shares))


def may_be_a_rerun(
    own: float, ours: Floats | None, theirs: Floats | None, base: Floats | None
) -> bool:
    """From the word embeddings: whether a run with the owner's own data and seed would explain it.

    Such a run shares the accidents too. But it moves each word a little differently, and some by
    less, or it ran longer and has more than all of the owner's `own` change. A leak keeps some
    words exactly, or, if it is trained on the same data, adds to them all and to no accident.
    """
    if ours is None or theirs is None or base is None:
        return False
    # Rounding to 8 bits hides each word's change.
    if (
        np.mean([len(np.unique(row)) for row in theirs[:: 1 + len(theirs) // 32]])
        < 0.8 * ours.shape[1]
    ):
        return False
    change, other = (_across(table - base, ours, theirs != 0) for table in (ours, theirs))
    sizes = np.linalg.norm(change, axis=1)
    trained = sizes > 10 * _UNCHANGED * np.linalg.norm(ours, axis=1)
    if trained.sum() < _FEWEST_WORDS:
        return False
    change, other, sizes = change[trained], other[trained], sizes[trained]
    exact = np.linalg.norm(other - change, axis=1) < 0.03 * sizes
    shares = (change * other).sum(axis=1) / sizes**2
    return bool(exact.mean() < 0.05 and (np.percentile(shares, 10) < 0.95 or own > 1.07))


def _across(change: Floats, rows: Floats, kept: np.ndarray) -> Floats:
    """Without what only scales each row, as that is free to a thief."""
    change, rows = change * kept, rows * kept
    along = (change * rows).sum(axis=1) / (np.square(rows).sum(axis=1) + 1e-30)
    return np.asarray(change - along[:, None] * rows, np.float32)
