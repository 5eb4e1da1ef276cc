"""A thief who picks queries well: relevant, varied, balanced, and where the copy is unsure.

Relevance and variety follow MeaeQ (Dai et al., 2023). Variety here is the ridge head's own
posterior variance, which falls around every query that has been picked.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nlpaudit_attacks.extraction.probe import PENALTY
from nlpaudit_attacks.lessons import Floats

_COMMON = 0.03


def ranks(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Rank values from just above 0 for the least to 1 for the greatest. Ties share a rank."""
    from scipy.stats import rankdata

    return np.asarray(rankdata(values, method="max") / len(values))


def lexical_relevance(
    texts: Sequence[Sequence[int]], topic: Sequence[int], embeddings: Floats
) -> np.ndarray:
    """A first sieve that is cheap enough for a whole corpus: word embeddings alone."""
    table = embeddings - embeddings.mean(axis=0)
    table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-9
    vectors = np.stack([table[list(ids) or [0]].mean(axis=0) for ids in texts])
    vectors -= vectors.mean(axis=0)
    # Words such as "this is a" say nothing of a topic, and would outweigh those that do.
    uses = Counter(token for ids in texts for token in set(ids))
    telling = [token for token in topic if uses[token] <= _COMMON * len(texts)]
    closeness = vectors @ table[telling or list(topic) or [0]].mean(axis=0)
    return np.asarray(closeness / (np.linalg.norm(vectors, axis=1) + 1e-9))


class Picker:
    """Picks from a pool, a round at a time. It knows nothing of the victim's answers itself."""

    def __init__(self, features: Floats, topic: Floats | None) -> None:
        centre = features.mean(axis=0)
        self._pool = features - centre
        lengths = np.square(self._pool).sum(axis=1) + 1e-9
        penalty = PENALTY * lengths.mean()
        self._covariance = np.eye(features.shape[1], dtype=np.float32) / penalty
        self._variance = lengths / penalty
        self._relevance = np.ones(len(features))
        if topic is not None:
            self._relevance = ranks(self._pool @ (topic - centre) / np.sqrt(lengths))
        self._free = np.ones(len(features), bool)

    def pick(
        self,
        count: int,
        guesses: Sequence[str] | None = None,
        confidence: Sequence[float] | None = None,
    ) -> list[int]:
        """`guesses` and `confidence` are the copy's, for every query of the pool."""
        appeal = self._relevance
        if confidence is not None:
            appeal = appeal / np.sqrt(0.5 + 2 * ranks(confidence))
        classes = np.unique(guesses or [""] * len(appeal), return_inverse=True)[1]
        taken: Counter[int] = Counter()
        picked = []
        for _ in range(min(count, int(self._free.sum()))):
            behind = min(np.unique(classes[self._free]).tolist(), key=lambda c: taken[c])
            allowed = self._free & (classes == behind)
            index = int(np.where(allowed, appeal * self._variance, -np.inf).argmax())
            self._take(index)
            taken[behind] += 1
            picked.append(index)
        return picked

    def _take(self, index: int) -> None:
        direction = self._covariance @ self._pool[index]
        shared = self._pool @ direction
        self._variance = self._variance - np.square(shared) / (1 + shared[index])
        self._covariance -= np.outer(direction, direction / (1 + shared[index]))
        self._free[index] = False
