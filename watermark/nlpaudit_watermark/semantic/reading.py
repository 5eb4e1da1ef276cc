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
from scipy import stats

from nlpaudit_watermark.judgement import SMALLEST_P
from nlpaudit_watermark.label_matching import Scores, matching_columns
from nlpaudit_watermark.semantic.scales import Numbers, Scale, Sigmoid

_MIXES = np.array([[1.0, 0.0], [0.0, 1.0], [0.5**0.5, 0.5**0.5]])
"""Of the key's two directions: a copy learns the one, the other, or some of each."""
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


def coefficients(
    scale: Scale, features: Numbers, own: Numbers, copies: Numbers, suspect: Numbers
) -> Numbers:
    """(features, columns). All have a row for each probe, and `copies` stacks such tables."""
    left = np.empty_like(suspect)
    hard, chances = scale.hardened(own), scale.scores(own)
    for column in range(suspect.shape[1]):
        value = own[:, column]
        rank = stats.rankdata(value) / len(value)
        curve = [rank**power for power in range(4)]
        known = [value, hard[:, column], chances[:, column], *curve, *copies[:, :, column]]
        basis = np.column_stack(known)
        fitted = basis @ np.linalg.lstsq(basis, suspect[:, column], rcond=1e-7)[0]
        left[:, column] = suspect[:, column] - fitted
    # Rounding errors would otherwise pass for a pattern, which only wastes the test.
    left[:, left.std(axis=0) <= 1e-9 * np.abs(suspect).max()] = 0
    return scale.visible(features.T @ left / len(left))


def by_order(
    lists: NDArray[np.intp], features: Numbers, own: Numbers, copies: Numbers, suspect: Numbers
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """The same, for a suspect that shows only the order within each of the numbered `lists`."""
    sizes = np.bincount(lists)[lists][:, None]

    def centred(table: Numbers) -> Numbers:
        sums = np.column_stack([np.bincount(lists, column) for column in table.T])
        return np.asarray(table - sums[lists] / sizes)

    def places(table: Numbers) -> Numbers:
        overall = stats.rankdata(table, axis=0) + lists[:, None] * (len(table) + 1)
        return centred(stats.rankdata(overall, axis=0))

    known = [view(table) for table in (own, *copies) for view in (centred, places)]
    return centred(features), known[0], np.array(known[1:]), places(suspect)


def log_p_values(scale: Scale, found: Numbers, directions: Numbers) -> tuple[Numbers, Numbers]:
    """For each key: the logarithm of its p-value, corrected for the tests, and its best z.

    `directions` is (keys, 2, features, columns). A z is how many standard deviations of a normal
    variable are as unlikely as the best test's cosine.
    """
    freedom = len(found) * scale.dimensions(found.shape[1]) - 1
    if not (found.any() and freedom):
        return np.zeros(len(directions)), np.zeros(len(directions))
    mixed = scale.visible(np.einsum("mt,ktfc->kmfc", _MIXES, directions))
    lengths = np.sqrt(np.square(mixed).sum(axis=(2, 3))) * np.linalg.norm(found)
    cosine = (np.einsum("kmfc,fc->km", mixed, found) / lengths).max(axis=1)
    t = cosine * np.sqrt(freedom / np.maximum(1 - cosine**2, 1e-15))
    log_p = np.maximum(stats.t.logsf(t, freedom), math.log(SMALLEST_P))
    return np.minimum(0.0, log_p + math.log(len(_MIXES))), stats.norm.isf(np.exp(log_p)).clip(0)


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
