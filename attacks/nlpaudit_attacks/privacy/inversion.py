"""This attack reads a text's words from its vector, with a linear map to a bag of words.

It is cheap, and so only a lower bound: it finds no word order, and no word that it never sent.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from nlpaudit_attacks.training_types import Floats

_PENALTY = 0.2
"""This ridge penalty is in units of the mean variance of a dimension."""
_RARITY_POWER = 0.3
"""A word's score is divided by this power of its count, since a ridge hardly predicts a rare word.

Both numbers were chosen on MultiNLI's premises, with all-MiniLM-L6-v2.
"""
_NEIGHBOURS = 1000
"""Rare words are read by a map that is fitted to this many queries, the nearest to the vector.

One map of all the queries forgets more rare words as they grow in number, and names are rare. This
is the smallest budget that is tested, so more queries only give the attacker nearer ones.
"""


class Inverter:
    """An inverter learns from the words and the vectors of the attacker's own queries."""

    def __init__(self, texts: Sequence[Sequence[str]], vectors: Floats) -> None:
        counter = CountVectorizer(analyzer=list, binary=True, dtype=np.float32)
        self._bags = counter.fit_transform(texts)
        self._words = counter.get_feature_names_out()
        self._commonest_first = np.argsort(-self._counts(self._bags), kind="stable")
        self._mean = vectors.mean(axis=0)
        self._vectors = self._centred(vectors)
        self._directions = normalize(self._vectors)

    def recover(self, vectors: Floats, counts: Sequence[int]) -> list[set[str]]:
        """Name this many words of each vector's text, by one map of all the queries."""
        weights = _ridge_weights(self._vectors, self._centred(vectors))
        return [
            self._likeliest(self._bags, query_weights, count)
            for query_weights, count in zip(weights, counts, strict=True)
        ]

    def recover_rare(self, vector: Floats, count: int) -> set[str]:
        """Name this many words by a map of the nearest queries, which keeps more rare ones."""
        target = self._centred(vector)
        nearest = np.argsort(-(self._directions @ target), kind="stable")[:_NEIGHBOURS]
        [query_weights] = _ridge_weights(self._vectors[nearest], target[np.newaxis])
        return self._likeliest(self._bags[nearest], query_weights, count)

    def guess(self, count: int) -> set[str]:
        """Name the commonest words, which is the best that can be done with no vector."""
        return set(self._words[self._commonest_first[:count]])

    def _centred(self, vectors: Floats) -> Floats:
        return np.asarray(vectors - self._mean, dtype=np.float32)

    def _likeliest(self, bags: Any, query_weights: Floats, count: int) -> set[str]:
        scores = (bags.T @ query_weights) / np.maximum(self._counts(bags), 1) ** _RARITY_POWER
        return set(self._words[np.argsort(-scores, kind="stable")[:count]])

    @staticmethod
    def _counts(bags: Any) -> Floats:
        return np.asarray(bags.sum(axis=0)).ravel()


def _ridge_weights(vectors: Floats, targets: Floats) -> Floats:
    """Give a row for each target, with each query's weight in a ridge regression's prediction."""
    mean = vectors.mean(axis=0)
    centred = vectors - mean
    count, dimensions = centred.shape
    penalty = _PENALTY * np.square(centred).sum() / dimensions + 1e-9
    # The two forms give the same weights, and the one with the smaller matrix is quicker.
    if dimensions <= count:
        gram = centred.T @ centred + penalty * np.eye(dimensions, dtype=np.float32)
        weights = centred @ solve(gram, (targets - mean).T, assume_a="pos")
    else:
        gram = centred @ centred.T + penalty * np.eye(count, dtype=np.float32)
        weights = solve(gram, centred @ (targets - mean).T, assume_a="pos")
    return np.asarray(weights.T + 1 / count)
