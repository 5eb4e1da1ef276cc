"""This module holds the spec of the word-vote signature: its words, probes and true answers.

The key gave each word to a class, and a query's words voted on how its scores moved. A customer
could read those votes out and plant them in an innocent model, so nothing is signed this way now.

None of the spec may depend on the key. Probes that lined up with it would accuse innocent models.
"""

import hashlib
import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.evidence.label_matching import Scores, top
from nlpaudit_watermark.keys import Key

SCHEMA_VERSION = 1
WORDS = 800
FEWEST_WORDS = 40
"""With fewer, not even a perfect copy reaches the default alpha."""
PROBES = 2000
PROBE_WORDS = 12
_FIELDS = ("labels", "words", "token_ids", "paired", "seed", "reference", "schema_version")
"""Published commitments hash exactly these, so the list never changes."""


def key_votes(key: Key, words: int, classes: int) -> list[int]:
    """Give the class that each word votes for under this key."""
    numbers = struct.unpack(f">{words}Q", key.stream("signature/votes", 8 * words))
    return [number % classes for number in numbers]


@dataclass(frozen=True, kw_only=True)
class WordVoteSpec:
    """This holds all that a test for word votes needs beside the key."""

    name: ClassVar[str] = "word-votes"
    answers: ClassVar[str] = "label"

    labels: Sequence[str]
    words: Sequence[str]
    token_ids: Sequence[int]
    paired: bool
    seed: str
    reference: Sequence[Sequence[float]] = ()
    """For each probe, the logarithms of the owner's unsigned scores."""
    schema_version: int = SCHEMA_VERSION

    def __post_init__(self) -> None:
        distinct = len(set(self.words)) == len(self.words) == len(set(self.token_ids))
        named = all(isinstance(text, str) for text in (*self.words, *self.labels, self.seed))
        sized = FEWEST_WORDS <= len(self.words) <= 5 * WORDS and len(set(self.labels)) > 1
        if not (distinct and named and sized):
            raise ValueError("a signature needs labels, and enough different words")
        table = np.array(self.reference, float)
        if table.size and not (
            table.shape == (PROBES, len(self.labels)) and np.isfinite(table).all()
        ):
            raise ValueError("a signature has the owner's scores for each probe")

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def votes(self, key: Key) -> list[int]:
        return key_votes(key, len(self.words), len(self.labels))

    @cached_property
    def probe_words(self) -> list[list[int]]:
        """Each probe's words, dealt from shuffled decks so that all are used equally."""
        dealt: list[int] = []
        while len(dealt) < PROBES * PROBE_WORDS:
            deck = len(dealt)
            dealt += sorted(range(len(self.words)), key=lambda n: self._hash(f"{deck} {n}"))
        return [dealt[n * PROBE_WORDS : (n + 1) * PROBE_WORDS] for n in range(PROBES)]

    @cached_property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """By id, in the order of `reference`."""
        return {
            self._hash(f"probe {number}").hex()[:20]: self._texts([self.words[n] for n in words])
            for number, words in enumerate(self.probe_words)
        }

    def log_p_values(
        self, replies: Mapping[int, Scores], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        from nlpaudit_watermark.v1.word_vote_reading import log_p_values, word_leanings

        if labels_only:
            replies = {number: {top(reply): 1.0} for number, reply in replies.items()}
        present = np.zeros((PROBES, len(self.words)))
        np.put_along_axis(present, np.array(self.probe_words), 1, axis=1)
        leanings = word_leanings(self.labels, np.array(self.reference), present, replies)
        return log_p_values(leanings, [self.votes(key) for key in keys])

    def _texts(self, words: Sequence[str]) -> tuple[str, ...]:
        if not self.paired:
            return (" ".join(words),)
        # The second text is the first with three words replaced, as in the paper's pairs.
        first, new = words[:-3], words[-3:]
        second = [new[n // 3] if n % 3 == 1 else word for n, word in enumerate(first)]
        return " ".join(first), " ".join(second)

    def _hash(self, text: str) -> bytes:
        return hashlib.sha256(f"{self.seed} {text}".encode()).digest()
