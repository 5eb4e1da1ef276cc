"""Tests a suspect's answers to the probes for the semantic signature.

First, without the key: how does each feature move the suspect's scores, beyond what the owner's
unsigned model and its unsigned copies explain? The key's directions are independent normal numbers.
So for any suspect that is independent of the key, their cosine with those coefficients has a known
law, and the p-value is exact.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats

from nlpaudit_watermark.evidence.judgement import SMALLEST_P
from nlpaudit_watermark.evidence.label_matching import Scores, matching_columns
from nlpaudit_watermark.signature.scales import Numbers, Scale, Sigmoid

_NAME_BONUS = 0.3
"""An equal name counts for this much correlation."""
_SMALLEST = 1e-6


def suspect_vectors(
    scale: Scale, labels: Sequence[str], own: Numbers, replies: Sequence[Scores], labels_only: bool
) -> Numbers:
    """In the order of our labels, whatever it calls them. A label that it lacks is left flat."""
    names, theirs = _table(scale, replies, 2 * len(labels) + 10)
    theirs = scale.hardened(theirs) if labels_only else theirs
    ours, picked = matching_columns(labels, own, names, theirs, _NAME_BONUS)
    ordered = np.zeros_like(own)
    ordered[:, ours] = theirs[:, picked]
    return scale.visible(ordered)


def by_order(
    lists: NDArray[np.intp], features: Numbers, own: Numbers, copies: Numbers, suspect: Numbers
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Recast the tables for a suspect that shows only the order within each numbered list."""
    sizes = np.bincount(lists)[lists][:, None]

    def centred(table: Numbers) -> Numbers:
        sums = np.column_stack([np.bincount(lists, column) for column in table.T])
        return np.asarray(table - sums[lists] / sizes)

    def places(table: Numbers) -> Numbers:
        overall = stats.rankdata(table, axis=0) + lists[:, None] * (len(table) + 1)
        return centred(stats.rankdata(overall, axis=0))

    known = [view(table) for table in (own, *copies) for view in (centred, places)]
    return centred(features), known[0], np.array(known[1:]), places(suspect)


def residual_coefficients(
    scale: Scale, features: Numbers, own: Numbers, copies: Numbers, suspect: Numbers
) -> Numbers:
    """Find how each feature moves each of the suspect's scores.

    Every table has a row for each probe, and `copies` stacks several.
    A feature that the unsigned models explain cannot show the signature, so it counts for less.
    """
    rows, width = features.shape
    gram = features.T @ features
    hard = scale.hardened(own)
    models = np.array([own, *copies, *map(scale.scores, (own, *copies))])
    found = np.zeros((width, suspect.shape[1]))
    for column, theirs in enumerate(suspect.T):
        rank = stats.rankdata(own[:, column]) / rows
        curve = [rank**power for power in range(4)]
        known = np.column_stack([hard[:, column], *curve, *models[:, :, column]])
        basis = linalg.orth(known / (np.linalg.norm(known, axis=0) + _SMALLEST), rcond=1e-6)
        left = theirs - basis @ (basis.T @ theirs)
        # Rounding errors would otherwise pass for a pattern, which only wastes the test.
        if left.std() > 1e-9 * np.abs(suspect).max():
            explained = basis.T @ features
            covariance = (gram - explained.T @ explained) / rows
            found[:, column] = np.linalg.solve(covariance + np.eye(width), features.T @ left / rows)
    return scale.visible(found)


def log_tail(scale: Scale, found: Numbers, directions: Numbers) -> Numbers:
    """Give the log of the chance that a random key lines up with `found` as well as each one does.

    `directions` is (keys, features, columns).
    """
    freedom = len(found) * scale.dimensions(found.shape[1]) - 1
    if not (found.any() and freedom):
        return np.zeros(len(directions))
    visible = scale.visible(directions)
    lengths = np.sqrt(np.square(visible).sum(axis=(1, 2))) * np.linalg.norm(found)
    cosine = np.einsum("kfc,fc->k", visible, found) / lengths
    t = cosine * np.sqrt(freedom / np.maximum(1 - cosine**2, 1e-15))
    return np.asarray(np.maximum(stats.t.logsf(t, freedom), math.log(SMALLEST_P)))


def best_of(log_tails: Sequence[Numbers], shares: Sequence[float]) -> tuple[Numbers, Numbers]:
    """Give each key's log p-value, corrected for tests with these shares of alpha, and its best z.

    A z is how many standard deviations of a normal variable are as unlikely as a test's result.
    """
    tails = np.array(log_tails)
    corrected = (tails - np.log(shares)[:, None]).min(axis=0)
    return np.minimum(0.0, corrected), stats.norm.isf(np.exp(tails.min(axis=0))).clip(0)


def _table(scale: Scale, replies: Sequence[Scores], most: int) -> tuple[list[str], Numbers]:
    """The commonest of the suspect's labels, and its vectors over them."""
    counts = Counter(name for reply in replies for name in reply)
    names = sorted(sorted(counts), key=lambda name: -counts[name])[:most]
    given = np.array([[reply.get(name, np.nan) for name in names] for reply in replies], float)
    absent = np.isnan(given)
    lowest = np.array([[min(reply.values())] for reply in replies], float)
    outside = ((given < 0) | (given > 1)).any(axis=1)
    if scale.unit or outside.mean() > 0.05:
        # Logits, or plain numbers on any scale. A few absurd ones must not drown the rest.
        filled = np.where(absent, lowest, given).clip(-1e30, 1e30)
        return names, filled.clip(*np.percentile(filled, (0.5, 99.5), axis=0))
    # A reply with only the top labels leaves the rest of the probability to the others.
    given = given.clip(0, 1)
    rest = (1 - np.nansum(given, axis=1, keepdims=True)) / absent.sum(axis=1, keepdims=True).clip(1)
    scores = np.where(absent, np.minimum(rest, lowest).clip(0, 1), given)
    return names, (scale if len(names) > 1 else Sigmoid()).vectors(scores, _SMALLEST)
