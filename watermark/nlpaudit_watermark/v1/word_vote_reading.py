"""This module tests a suspect's answers to the probes for the word-vote signature.

First, without the key: how far does each word move the suspect toward each class, beyond what the
owner's own model explains? Then the key's votes pick one of those leanings for each word. For a
suspect that is independent of the key, the picks are independent and uniform.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logsumexp
from scipy.stats import rankdata

from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.evidence.label_matching import Scores, log_score, matching_columns
from nlpaudit_watermark.evidence.signatures import FEWEST_REPLIES

_SHRINKAGE = 25.0
_NAME_BONUS = 0.05
"""An equal name counts for this much correlation."""


def word_leanings(
    labels: Sequence[str], reference: Numbers, present: Numbers, replies: Mapping[int, Scores]
) -> Numbers:
    """(words, classes), with rows that sum to 0. `present` says which words each probe has."""
    rows = sorted(replies)
    if len(rows) < FEWEST_REPLIES:
        return np.zeros((present.shape[1], len(labels)))
    own, present = reference[rows], present[rows]
    theirs = _in_our_order(labels, own, [replies[row] for row in rows])
    gram = present.T @ present + _SHRINKAGE * np.eye(present.shape[1])

    def by_word(values: Numbers) -> Numbers:
        effects: Numbers = np.linalg.solve(gram, present.T @ (values - values.mean(axis=0)))
        return effects

    unexplained = _residual(_centred(theirs), np.hstack([_centred(own), np.exp(own)]))
    effects = _residual(by_word(unexplained), by_word(_centred(own)))
    # Ranks, or a few words with a strong meaning would drown the rest.
    return _centred(rankdata(effects.round(9), axis=0) / len(effects))


def log_p_values(leanings: Numbers, votes: Sequence[Sequence[int]]) -> tuple[Numbers, Numbers]:
    """For each key's votes, the logarithm of its p-value, and its z.

    Chernoff's bound, on the exact moment generating function: no normal tail is assumed.
    """
    spread = np.sqrt(np.square(leanings).mean(axis=1).sum())
    if not spread:
        return np.zeros(len(votes)), np.zeros(len(votes))
    scaled = leanings / spread
    z = scaled[np.arange(len(scaled)), np.asarray(votes)].sum(axis=1)
    slopes = np.geomspace(0.2, 200, 200)
    cumulants = np.array(
        [logsumexp(s * scaled, axis=1, b=1 / scaled.shape[1]).sum() for s in slopes]
    )
    return np.minimum(0.0, (cumulants - z[:, None] * slopes).min(axis=1)), z


def _in_our_order(labels: Sequence[str], own: Numbers, replies: Sequence[Scores]) -> Numbers:
    """The suspect's labels may be renamed or reordered. A class that it lacks is left flat."""
    names = sorted({name for reply in replies for name in reply})
    theirs = np.array([[log_score(reply, name) for name in names] for reply in replies])
    ours, picked = matching_columns(labels, _centred(own), names, _centred(theirs), _NAME_BONUS)
    ordered = np.repeat(theirs[:, picked].mean(axis=1, keepdims=True), len(labels), axis=1)
    ordered[:, ours] = theirs[:, picked]
    return ordered


def _residual(values: Numbers, explaining: Numbers) -> Numbers:
    basis = np.column_stack([np.ones(len(values)), explaining])
    left: Numbers = values - basis @ np.linalg.lstsq(basis, values, rcond=1e-6)[0]
    return left


def _centred(table: Numbers) -> Numbers:
    centred: Numbers = table - table.mean(axis=1, keepdims=True)
    return centred
