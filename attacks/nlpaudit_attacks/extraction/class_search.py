"""A thief who hunts for every class, with no text of the victim's domain.

It starts from the labels' names, which any reply shows. Then, round by round, it varies the
queries that scored best for the classes that it has seen least.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nlpaudit_attacks.lessons import Floats

FRAMES = (
    *("{}", "{}?", "{}!", "This is {}.", "It was so {}.", "That is really {}", "I feel {}."),
    *("What {}!", "I have a question about {}.", "Why is my {}?", "How do I {}?", "Can I {}?"),
    *("Help me with my {}, please.", "Where can I find {}?", "Is there a {}?", "I need {}."),
    *("What should I do about the {}?", "I don't understand the {}.", "When will my {}?"),
)
_PARENTS = 25
_NEIGHBOURS = 12
_LONGEST = 30
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_UNNAMED = re.compile(r"(label|class)?[\W_]*\d+", re.IGNORECASE)

Similar = Callable[[str], Sequence[str]]


def phrase(label: str) -> str:
    """`card_arrival` and `CardArrival` give "card arrival", and `LABEL_3` gives nothing."""
    return "" if _UNNAMED.fullmatch(label) else " ".join(_WORD.findall(label)).lower()


def similar_words(words: Sequence[str], vectors: Floats) -> Similar:
    """From an encoder's word embeddings, a row for each word."""
    table = vectors - vectors.mean(axis=0)
    table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-9
    rows, known = {word: row for row, word in enumerate(words)}, dict[str, list[str]]()

    def similar(word: str) -> Sequence[str]:
        word = word.lower().strip(".,!?")
        if word not in known and word in rows:
            nearest = np.argsort(-(table @ table[rows[word]]), kind="stable")[1 : _NEIGHBOURS + 1]
            known[word] = [words[row] for row in nearest]
        return known.get(word, ())

    return similar


class ClassSearch:
    def __init__(
        self, phrases: Sequence[str], prose: Sequence[str], similar: Similar, rng: random.Random
    ) -> None:
        """`phrases` name the classes or the topic, and `prose` is any short public text."""
        self._phrases = [text.split() for text in phrases if text]
        self._prose, self._similar, self._rng = prose, similar, rng

    def openings(self) -> Iterator[str]:
        """Endless. With no names to go by, they are plain prose."""
        rng = self._rng
        while True:
            yield rng.choice(self._prose)
            for words in rng.sample(self._phrases, len(self._phrases)):
                varied = self._swapped(words) if rng.random() < 0.5 else words
                if rng.random() < 0.6:
                    yield rng.choice(FRAMES).format(" ".join(varied))
                else:
                    yield " ".join(self._inserted(varied, self._passing_words()))

    def offspring(self, texts: Sequence[str], scores: Floats) -> Iterator[str]:
        """Endless. `scores` has a row for each text that was sent, and a column for each class."""
        rng, weights = self._rng, (1 / (1 + np.square(scores).sum(axis=0))).tolist()
        best = np.argsort(-scores, axis=0, kind="stable")[: max(_PARENTS, len(texts) // 100)].T

        def parent(column: int) -> list[str]:
            return texts[int(rng.choice(best[column]))].split()

        while True:
            column, other = rng.choices(range(len(weights)), weights, k=2)
            words, draw = parent(column), rng.random()
            if draw < 0.45:
                words = self._inserted(self._part(words), self._passing_words())
            elif draw < 0.7:
                words = self._part(words) + self._part(parent(rng.choice((column, other))))
            else:
                words = rng.choice(FRAMES).format(" ".join(self._part(words))).split()
            yield " ".join(self._swapped(words)[:_LONGEST])

    def _passing_words(self) -> list[str]:
        return self._rng.choice(self._prose).split()

    def _part(self, words: list[str]) -> list[str]:
        length = self._rng.randint(min(3, len(words)), min(len(words), 10))
        start = self._rng.randint(0, len(words) - length)
        return words[start : start + length]

    def _inserted(self, words: list[str], around: list[str]) -> list[str]:
        cut = self._rng.randint(0, min(len(around), 8))
        rest = around[cut + self._rng.randint(0, 12) :][:8]
        return [*around[:cut], *words, *rest]

    def _swapped(self, words: list[str]) -> list[str]:
        rng, share = self._rng, max(0.15, 1 / (len(words) + 1))
        return [rng.choice(self._similar(w) or [w]) if rng.random() < share else w for w in words]
