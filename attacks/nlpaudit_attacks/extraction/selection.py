"""This thief chooses its queries from a pool, to learn the most from each.

It prefers queries that are relevant to the topic, unlike those already picked, spread over the
classes, and hard for its copy. Relevance and variety follow MeaeQ (Dai et al., 2023). Variety here
is how unsure a ridge regression is about a query, which falls once similar ones have been picked.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nlpaudit_attacks.extraction.probe import PENALTY
from nlpaudit_attacks.training_types import Floats

_COMMON_SHARE = 0.03
"""A token that is in more than this share of the texts is taken to say nothing of a topic.

It is a judgement: a lower share drops more words of grammar, but also more of the topic's own.
"""


def ranks(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """Rank values from just above 0 for the least to 1 for the greatest. Ties share a rank."""
    from scipy.stats import rankdata

    return np.asarray(rankdata(values, method="max") / len(values))


def lexical_relevance(
    texts: Sequence[Sequence[int]], topic: Sequence[int], embeddings: Floats
) -> np.ndarray:
    """Score how close each text is to the topic. Both are given as token ids.

    This uses word embeddings alone, so it is cheap enough to sift a whole corpus.
    """
    directions = embeddings - embeddings.mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
    # Token 0 stands in for an empty text or topic, which has no mean.
    text_vectors = np.stack([directions[list(ids) or [0]].mean(axis=0) for ids in texts])
    text_vectors -= text_vectors.mean(axis=0)
    # Words such as "this is a" say nothing of a topic, and would outweigh those that do.
    text_counts = Counter(token for ids in texts for token in set(ids))
    rare_tokens = [token for token in topic if text_counts[token] <= _COMMON_SHARE * len(texts)]
    topic_tokens = rare_tokens or list(topic) or [0]
    closeness = text_vectors @ directions[topic_tokens].mean(axis=0)
    return np.asarray(closeness / (np.linalg.norm(text_vectors, axis=1) + 1e-9))


class Picker:
    """This picks queries from a pool, a round at a time. It never sees the victim's answers."""

    def __init__(self, features: Floats, topic: Floats | None) -> None:
        """Take a row of `features` for each query, and the features of the topic if it is known."""
        centre = features.mean(axis=0)
        self._pool = features - centre
        squared_lengths = np.square(self._pool).sum(axis=1) + 1e-9
        penalty = PENALTY * squared_lengths.mean()
        self._covariance = np.eye(features.shape[1], dtype=np.float32) / penalty
        self._variance = squared_lengths / penalty
        self._relevance = np.ones(len(features))
        if topic is not None:
            self._relevance = ranks(self._pool @ (topic - centre) / np.sqrt(squared_lengths))
        self._unpicked = np.ones(len(features), bool)

    def pick(
        self,
        count: int,
        guesses: Sequence[str] | None = None,
        confidence: Sequence[float] | None = None,
    ) -> list[int]:
        """Return the indices of up to `count` new queries, taking the guessed classes in turn.

        `guesses` and `confidence` are those of the copy so far, for every query of the pool.
        """
        appeal = self._relevance
        if confidence is not None:
            # These constants are not tuned. They make the least sure query about 2.2 times as
            # appealing as the surest.
            appeal = appeal / np.sqrt(0.5 + 2 * ranks(confidence))
        _, classes = np.unique(guesses or [""] * len(appeal), return_inverse=True)
        picks_by_class: Counter[int] = Counter()
        picked = []
        for _ in range(min(count, int(self._unpicked.sum()))):
            classes_left = np.unique(classes[self._unpicked]).tolist()
            least_picked = min(classes_left, key=lambda label: picks_by_class[label])
            eligible = self._unpicked & (classes == least_picked)
            index = int(np.where(eligible, appeal * self._variance, -np.inf).argmax())
            self._mark_picked(index)
            picks_by_class[least_picked] += 1
            picked.append(index)
        return picked

    def _mark_picked(self, index: int) -> None:
        """Update the posterior for one more query, by the Sherman-Morrison formula."""
        direction = self._covariance @ self._pool[index]
        covariances = self._pool @ direction
        self._variance = self._variance - np.square(covariances) / (1 + covariances[index])
        self._covariance -= np.outer(direction, direction / (1 + covariances[index]))
        self._unpicked[index] = False
