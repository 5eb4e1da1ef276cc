"""This thief searches for queries of every class, with no text of the victim's domain.

It starts from the labels' names, which any reply shows. Then, round by round, it varies the
queries that scored best for the classes that it has seen least, as a genetic algorithm would.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nlpaudit_attacks.training_types import Floats

FRAMES = (
    *("{}", "{}?", "{}!", "This is {}.", "It was so {}.", "That is really {}", "I feel {}."),
    *("What {}!", "I have a question about {}.", "Why is my {}?", "How do I {}?", "Can I {}?"),
    *("Help me with my {}, please.", "Where can I find {}?", "Is there a {}?", "I need {}."),
    *("What should I do about the {}?", "I don't understand the {}.", "When will my {}?"),
)
"""These templates turn a phrase into something that a customer might write."""

# All of these numbers are judgements. More variation explores more kinds of text, but keeps less
# of what made a query score well.
_FEWEST_PARENTS = 25
"""At least this many of each class's best queries are varied. It rises to 1% of those sent."""
_NEIGHBOURS = 12
_MOST_QUERY_WORDS = 30
_FEWEST_PART_WORDS = 3
_MOST_PART_WORDS = 10
_MOST_CONTEXT_WORDS = 8
_MOST_SKIPPED_WORDS = 12
_LEAST_SWAPPED_SHARE = 0.15
_OPENING_SWAP_CHANCE = 0.5
_OPENING_FRAME_CHANCE = 0.6
# One draw from 0 to 1 picks how to vary a parent. At or above both limits, it is put in a frame.
_INSERT_BELOW = 0.45
_CROSS_BELOW = 0.7

_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_UNNAMED = re.compile(r"(label|class)?[\W_]*\d+", re.IGNORECASE)

Similar = Callable[[str], Sequence[str]]
"""Such a function returns the words that are most like a given word."""


def phrase(label: str) -> str:
    """Turn a label into plain words.

    Both `card_arrival` and `CardArrival` give "card arrival". A label that is only a number, such
    as `LABEL_3`, gives "".
    """
    if _UNNAMED.fullmatch(label):
        return ""
    return " ".join(_WORD.findall(label)).lower()


def similar_words(words: Sequence[str], vectors: Floats) -> Similar:
    """Make a function that finds a word's nearest neighbours. `vectors` has a row for each word."""
    directions = vectors - vectors.mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
    row_of = {word: row for row, word in enumerate(words)}
    neighbours: dict[str, list[str]] = {}

    def similar(word: str) -> Sequence[str]:
        word = word.lower().strip(".,!?")
        if word not in neighbours and word in row_of:
            closeness = directions @ directions[row_of[word]]
            closest_first = np.argsort(-closeness, kind="stable")
            # The closest of all is the word itself.
            neighbours[word] = [words[row] for row in closest_first[1 : _NEIGHBOURS + 1]]
        return neighbours.get(word, ())

    return similar


class ClassSearch:
    """This makes the queries of each round. The caller sends them and collects the scores."""

    def __init__(
        self, phrases: Sequence[str], prose: Sequence[str], similar: Similar, rng: random.Random
    ) -> None:
        """Start from `phrases` that name the classes or the topic, and any short public `prose`."""
        self._phrases = [text.split() for text in phrases if text]
        self._prose = prose
        self._similar = similar
        self._rng = rng

    def openings(self) -> Iterator[str]:
        """Yield queries for the first round, without end. With no phrases, they are plain prose."""
        rng = self._rng
        while True:
            yield rng.choice(self._prose)
            for words in rng.sample(self._phrases, len(self._phrases)):
                if rng.random() < _OPENING_SWAP_CHANCE:
                    words = self._swap_some(words)
                if rng.random() < _OPENING_FRAME_CHANCE:
                    yield rng.choice(FRAMES).format(" ".join(words))
                else:
                    yield " ".join(self._insert_in_prose(words))

    def offspring(self, texts: Sequence[str], scores: Floats) -> Iterator[str]:
        """Yield variations of the best texts so far, without end, mostly for the rarest classes.

        `scores` has a row for each text that was sent, and a column for each class.
        """
        rng = self._rng
        rarities = (1 / (1 + np.square(scores).sum(axis=0))).tolist()
        parent_count = max(_FEWEST_PARENTS, len(texts) // 100)
        best_rows = np.argsort(-scores, axis=0, kind="stable")[:parent_count].T

        def pick_parent(label: int) -> list[str]:
            return texts[int(rng.choice(best_rows[label]))].split()

        while True:
            label, other_label = rng.choices(range(len(rarities)), rarities, k=2)
            parent = pick_parent(label)
            draw = rng.random()
            if draw < _INSERT_BELOW:
                words = self._insert_in_prose(self._random_part(parent))
            elif draw < _CROSS_BELOW:
                first_part = self._random_part(parent)
                other_parent = pick_parent(rng.choice((label, other_label)))
                words = first_part + self._random_part(other_parent)
            else:
                frame = rng.choice(FRAMES)
                words = frame.format(" ".join(self._random_part(parent))).split()
            yield " ".join(self._swap_some(words)[:_MOST_QUERY_WORDS])

    def _random_part(self, words: list[str]) -> list[str]:
        shortest = min(_FEWEST_PART_WORDS, len(words))
        longest = min(_MOST_PART_WORDS, len(words))
        length = self._rng.randint(shortest, longest)
        start = self._rng.randint(0, len(words) - length)
        return words[start : start + length]

    def _insert_in_prose(self, words: list[str]) -> list[str]:
        """Put the words in place of a stretch of a random public text."""
        prose = self._rng.choice(self._prose).split()
        cut = self._rng.randint(0, min(len(prose), _MOST_CONTEXT_WORDS))
        resume = cut + self._rng.randint(0, _MOST_SKIPPED_WORDS)
        return [*prose[:cut], *words, *prose[resume : resume + _MOST_CONTEXT_WORDS]]

    def _swap_some(self, words: list[str]) -> list[str]:
        """Swap some words for similar ones. A short text has a larger share of them swapped."""
        share = max(_LEAST_SWAPPED_SHARE, 1 / (len(words) + 1))
        swapped = []
        for word in words:
            if self._rng.random() < share:
                word = self._rng.choice(self._similar(word) or [word])
            swapped.append(word)
        return swapped
