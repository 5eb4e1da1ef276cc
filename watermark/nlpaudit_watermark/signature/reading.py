"""This module tests a suspect's answers to the probes for the semantic signature.

The first step does not use the key. A regression finds how each feature moves each of the suspect's
scores, beyond what the owner's unsigned model and its unsigned copies explain. The result is a
table of coefficients, with the same shape as the key's table of directions.

The second step takes the cosine between those two tables. The key's directions are independent
normal numbers, so their table is equally likely to point any way. If the suspect is independent of
the key, the cosine is therefore that between a fixed direction and a random one. Its distribution
is known, so the p-value is exact, however oddly the suspect answers. A copy has learnt the key's
directions, and has a far higher cosine.

So no choice in the first step can make the test invalid. Its constants are judgements about how to
find a copy best. Published p-values depend on them, so they cannot change.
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
"""When labels are paired, an equal name counts for this much correlation."""
_SMALLEST = 1e-6
"""This keeps a logarithm, or a division, finite."""
_MOST_IMPROBABLE_REPLIES = 0.05
"""If more than this share of replies have a score outside 0 to 1, all are read as logits."""
_CLIPPED_PERCENTILES = (0.5, 99.5)
"""Logits and plain numbers are clipped to these, so that a few absurd ones drown no others."""


def suspect_vectors(
    scale: Scale,
    labels: Sequence[str],
    reference: Numbers,
    replies: Sequence[Scores],
    labels_only: bool,
) -> Numbers:
    """Return the suspect's score vectors in the order of `labels`, whatever it calls them.

    Its labels are paired with the owner's by how they follow the `reference` vectors. A label that
    it lacks gets the same value for every probe.
    """
    # A suspect may have labels that the owner lacks, but it cannot make the table any size.
    suspect_labels = _commonest_labels(replies, most=2 * len(labels) + 10)
    vectors = _reply_vectors(scale, suspect_labels, replies)
    if labels_only:
        vectors = scale.hardened(vectors)
    owner_columns, suspect_columns = matching_columns(
        labels, reference, suspect_labels, vectors, _NAME_BONUS
    )
    ordered = np.zeros_like(reference)
    ordered[:, owner_columns] = vectors[:, suspect_columns]
    return scale.visible(ordered)


def by_order(
    lists: NDArray[np.intp],
    features: Numbers,
    reference: Numbers,
    copies: Numbers,
    suspect: Numbers,
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Recast the four tables for a reranker that shows only the order within each list.

    `lists` has the number of each probe's list. Only differences within a list can show, so each
    list's mean is removed. The unsigned models' ranks join the copies, as more to explain with.
    """
    list_sizes = np.bincount(lists)[lists][:, None]

    def centred(table: Numbers) -> Numbers:
        sums = np.column_stack([np.bincount(lists, column) for column in table.T])
        return np.asarray(table - sums[lists] / list_sizes)

    def centred_ranks(table: Numbers) -> Numbers:
        # The offsets keep the lists apart, so ranking all rows again ranks within each list.
        offsets = lists[:, None] * (len(table) + 1)
        return centred(stats.rankdata(stats.rankdata(table, axis=0) + offsets, axis=0))

    unsigned_views = [centred_ranks(reference)]
    for copy in copies:
        unsigned_views += [centred(copy), centred_ranks(copy)]
    return centred(features), centred(reference), np.array(unsigned_views), centred_ranks(suspect)


def residual_coefficients(
    scale: Scale, features: Numbers, reference: Numbers, copies: Numbers, suspect: Numbers
) -> Numbers:
    """Find how each feature (row) moves each of the suspect's scores (column).

    Every table that is passed has a row for each probe, and `copies` stacks several. What the
    unsigned models explain of a score is removed first. A feature that they explain cannot show the
    signature, so it counts for less.
    """
    probe_count, feature_count = features.shape
    gram = features.T @ features
    hardened = scale.hardened(reference)
    unsigned_vectors = [reference, *copies]
    unsigned_scores = [scale.scores(vectors) for vectors in unsigned_vectors]
    unsigned = np.array([*unsigned_vectors, *unsigned_scores])

    coefficients = np.zeros((feature_count, suspect.shape[1]))
    for column, values in enumerate(suspect.T):
        # A cubic in the rank allows for a suspect that follows the owner's model along a curve.
        rank = stats.rankdata(reference[:, column]) / probe_count
        cubic = [rank**power for power in range(4)]
        predictors = np.column_stack([hardened[:, column], *cubic, *unsigned[:, :, column]])
        lengths = np.linalg.norm(predictors, axis=0) + _SMALLEST
        basis = linalg.orth(predictors / lengths, rcond=1e-6)
        residual = values - basis @ (basis.T @ values)
        # Rounding errors would otherwise pass for a pattern, which only wastes the test.
        if residual.std() > 1e-9 * np.abs(suspect).max():
            # This is a ridge regression of the residual on what is left of the features.
            explained = basis.T @ features
            covariance = (gram - explained.T @ explained) / probe_count
            coefficients[:, column] = np.linalg.solve(
                covariance + np.eye(feature_count), features.T @ residual / probe_count
            )
    return scale.visible(coefficients)


def log_tail(scale: Scale, coefficients: Numbers, directions: Numbers) -> Numbers:
    """Return, for each key, the log of the chance that a random key fits the coefficients as well.

    `directions` has the shape (keys, features, columns). In n dimensions, the cosine c with a
    random direction makes c * sqrt((n - 1) / (1 - c²)) a Student's t with n - 1 degrees of freedom.
    """
    feature_count, column_count = coefficients.shape
    degrees_of_freedom = feature_count * scale.dimensions(column_count) - 1
    if not coefficients.any() or not degrees_of_freedom:
        return np.zeros(len(directions))
    visible = scale.visible(directions)
    lengths = np.sqrt(np.square(visible).sum(axis=(1, 2))) * np.linalg.norm(coefficients)
    cosines = np.einsum("kfc,fc->k", visible, coefficients) / lengths
    t_values = cosines * np.sqrt(degrees_of_freedom / np.maximum(1 - cosines**2, 1e-15))
    log_chances = stats.t.logsf(t_values, degrees_of_freedom)
    return np.asarray(np.maximum(log_chances, math.log(SMALLEST_P)))


def best_of(log_tails: Sequence[Numbers], shares: Sequence[float]) -> tuple[Numbers, Numbers]:
    """Combine several tests. Return each key's corrected log p-value, and its best z-score.

    Each test's p-value is divided by its share of alpha. The shares sum to 1, so the smallest
    result is a valid p-value. A z-score is how many standard deviations of a normal variable are as
    unlikely as a test's uncorrected result.
    """
    by_test = np.array(log_tails)
    corrected = by_test - np.log(shares)[:, None]
    log_p_values = np.minimum(0.0, corrected.min(axis=0))
    z_scores = stats.norm.isf(np.exp(by_test.min(axis=0))).clip(0)
    return log_p_values, z_scores


def _commonest_labels(replies: Sequence[Scores], most: int) -> list[str]:
    """List the labels that the suspect names most often. Ties are in alphabetical order."""
    counts = Counter(label for reply in replies for label in reply)
    return sorted(counts, key=lambda label: (-counts[label], label))[:most]


def _reply_vectors(scale: Scale, labels: Sequence[str], replies: Sequence[Scores]) -> Numbers:
    """Return each reply as a vector over the suspect's `labels`, filling in those that it omits."""
    scores = np.array([[reply.get(label, np.nan) for label in labels] for reply in replies], float)
    is_omitted = np.isnan(scores)
    lowest = np.array([[min(reply.values())] for reply in replies], float)
    is_improbable = ((scores < 0) | (scores > 1)).any(axis=1)
    if scale.unit or is_improbable.mean() > _MOST_IMPROBABLE_REPLIES:
        # These are logits, or plain numbers on any scale, so they are vectors already.
        filled = np.where(is_omitted, lowest, scores).clip(-1e30, 1e30)
        floor, ceiling = np.percentile(filled, _CLIPPED_PERCENTILES, axis=0)
        return np.asarray(filled.clip(floor, ceiling))

    # A reply with only the top labels leaves the rest of the probability to the others.
    scores = scores.clip(0, 1)
    omitted_counts = is_omitted.sum(axis=1, keepdims=True).clip(1)
    share_of_rest = (1 - np.nansum(scores, axis=1, keepdims=True)) / omitted_counts
    filled = np.where(is_omitted, np.minimum(share_of_rest, lowest).clip(0, 1), scores)
    if len(labels) > 1:
        return scale.vectors(filled, _SMALLEST)
    # A softmax over one label would be the same for every probe.
    return Sigmoid().vectors(filled, _SMALLEST)
