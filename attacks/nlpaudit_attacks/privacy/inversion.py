"""This attack reads a text's words from its vector, with a linear map to a bag of words.

It is cheap, and so only a lower bound: it finds no word order, and no word that it never sent.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from nlpaudit_attacks.training_types import Floats

_PENALTY = 0.2
"""This ridge penalty is in units of the mean variance of a dimension."""
_RARITY_POWER = 0.3
"""A word's score is divided by this power of its count, since a ridge hardly predicts a rare word.

Both numbers were chosen on MultiNLI's premises, with all-MiniLM-L6-v2.
"""


class Inverter:
    """An inverter learns from the words and the vectors of the attacker's own queries."""

    def __init__(self, texts: Sequence[Sequence[str]], vectors: Floats) -> None:
        counter = CountVectorizer(analyzer=list, binary=True, dtype=np.float32)
        bags = counter.fit_transform(texts)
        self._words = counter.get_feature_names_out()
        self._counts = np.asarray(bags.sum(axis=0)).ravel()
        self._shares = self._counts / len(texts)
        self._mean = vectors.mean(axis=0)
        centred = (vectors - self._mean).astype(np.float64)
        gram = centred.T @ centred
        penalty = _PENALTY * np.trace(gram) / len(gram) + 1e-9
        self._weights = np.linalg.solve(gram + penalty * np.eye(len(gram)), (bags.T @ centred).T)

    def recover(self, vector: Floats, count: int) -> set[str]:
        """Name this many words that the vector's text seems to hold."""
        likelihoods = (vector - self._mean) @ self._weights + self._shares
        return self._best(likelihoods / self._counts**_RARITY_POWER, count)

    def guess(self, count: int) -> set[str]:
        """Name the commonest words, which is the best that can be done with no vector."""
        return self._best(self._counts, count)

    def _best(self, scores: Floats, count: int) -> set[str]:
        return set(self._words[np.argsort(-scores, kind="stable")[:count]])
