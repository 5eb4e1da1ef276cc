"""This module tests a suspect's answers to the probes for the word-vote signature.

The first step does not use the key. It measures how far each word moves the suspect toward each
class, beyond what the owner's own model explains. Those are the word's leanings, and they sum to 0.

Then the key's vote picks one of the leanings of each word, and the picks are added up. If the
suspect is independent of the key, each pick is as good as a roll of a die. So the sum is near 0,
and the chance of a large one can be worked out. A copy leans the way that the words voted.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logsumexp
from scipy.stats import rankdata

from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.evidence.label_matching import Scores, log_score, matching_columns
from nlpaudit_watermark.evidence.signatures import FEWEST_REPLIES

# These are release 0.1's values. They affect how well a copy is found, and not the test's validity.
_SHRINKAGE = 25.0
"""A word's effect is shrunk as if this many more probes had shown none."""
_NAME_BONUS = 0.05
"""When labels are paired, an equal name counts for this much correlation."""
_CHERNOFF_SLOPES = np.geomspace(0.2, 200, 200)
"""Each of these gives a valid bound, so the tightest may be taken."""


def word_leanings(
    labels: Sequence[str], reference: Numbers, present: Numbers, replies: Mapping[int, Scores]
) -> Numbers:
    """Return how far each word (row) moves the suspect toward each class (column).

    `reference` has the owner's log scores for each probe, and `present` says which words it has.
    """
    rows = sorted(replies)
    if len(rows) < FEWEST_REPLIES:
        return np.zeros((present.shape[1], len(labels)))
    reference = reference[rows]
    present = present[rows]
    suspect = _suspect_log_scores(labels, reference, [replies[row] for row in rows])
    gram = present.T @ present + _SHRINKAGE * np.eye(present.shape[1])

    def word_effects(values: Numbers) -> Numbers:
        """Find each word's effect on some values of the probes, by ridge regression."""
        effects: Numbers = np.linalg.solve(gram, present.T @ (values - values.mean(axis=0)))
        return effects

    owner_views = np.hstack([_centred(reference), np.exp(reference)])
    unexplained = _residual(_centred(suspect), owner_views)
    effects = _residual(word_effects(unexplained), word_effects(_centred(reference)))
    # Ranks are used, or a few words with a strong meaning would drown the rest.
    ranks = rankdata(effects.round(9), axis=0)
    return _centred(ranks / len(effects))


def log_p_values(leanings: Numbers, votes: Sequence[Sequence[int]]) -> tuple[Numbers, Numbers]:
    """Return the logarithm of each key's p-value, and its z-score. `votes` has a row for each key.

    The p-value is Chernoff's bound: for any slope s above 0, a random key's sum reaches z with a
    chance of at most E[exp(s * sum)] / exp(s * z). That mean is computed exactly, so the bound does
    not assume that the sum is normal.
    """
    spread = np.sqrt(np.square(leanings).mean(axis=1).sum())
    if not spread:
        return np.zeros(len(votes)), np.zeros(len(votes))
    scaled = leanings / spread
    word_count, class_count = scaled.shape
    z_scores = scaled[np.arange(word_count), np.asarray(votes)].sum(axis=1)
    log_means = np.array(
        [logsumexp(slope * scaled, axis=1, b=1 / class_count).sum() for slope in _CHERNOFF_SLOPES]
    )
    log_bounds = log_means - z_scores[:, None] * _CHERNOFF_SLOPES
    return np.minimum(0.0, log_bounds.min(axis=1)), z_scores


def _suspect_log_scores(
    labels: Sequence[str], reference: Numbers, replies: Sequence[Scores]
) -> Numbers:
    """Return the suspect's log scores in the order of `labels`, whatever it calls them.

    A class that the suspect lacks gets the mean of the others, so it leans neither way.
    """
    suspect_labels = sorted({label for reply in replies for label in reply})
    suspect = np.array([[log_score(reply, label) for label in suspect_labels] for reply in replies])
    owner_columns, suspect_columns = matching_columns(
        labels, _centred(reference), suspect_labels, _centred(suspect), _NAME_BONUS
    )
    matched = suspect[:, suspect_columns]
    ordered = np.repeat(matched.mean(axis=1, keepdims=True), len(labels), axis=1)
    ordered[:, owner_columns] = matched
    return ordered


def _residual(values: Numbers, predictors: Numbers) -> Numbers:
    """Return what is left of `values` after a least-squares fit to `predictors` and a constant."""
    basis = np.column_stack([np.ones(len(values)), predictors])
    residual: Numbers = values - basis @ np.linalg.lstsq(basis, values, rcond=1e-6)[0]
    return residual


def _centred(table: Numbers) -> Numbers:
    """Subtract each row's mean from it."""
    centred: Numbers = table - table.mean(axis=1, keepdims=True)
    return centred
