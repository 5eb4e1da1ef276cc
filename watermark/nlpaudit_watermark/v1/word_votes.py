"""This module holds the spec of the word-vote signature: its words, probes and true answers.

The method follows DRW (Zhao et al., 2022). The key gave each word to a class, and a query's words
voted on how its scores moved. A customer could read those votes out and plant them in an innocent
model, so nothing is signed this way now.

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
_FEWEST_WORDS = 40
"""With fewer, not even a perfect copy reaches the default alpha."""
_MOST_WORDS = 4000
"""Release 0.1 chose 800 words. The limit keeps a stranger's spec from taking too long to test."""
_PROBES = 2000
_PROBE_WORDS = 12
"""Release 0.1 made 2,000 probes of 12 words. A spec stores only their seed, so these are fixed."""
_FIELDS = ("labels", "words", "token_ids", "paired", "seed", "reference", "schema_version")
"""Published commitments hash exactly these, so the list never changes."""


def key_votes(key: Key, words: int, classes: int) -> list[int]:
    """Return the class that each word votes for under this key."""
    numbers = struct.unpack(f">{words}Q", key.stream("signature/votes", 8 * words))
    return [number % classes for number in numbers]


@dataclass(frozen=True, kw_only=True)
class WordVoteSpec:
    """This holds all that a test for word votes needs beside the key. It is a `SignatureSpec`."""

    name: ClassVar[str] = "word-votes"
    answers: ClassVar[str] = "label"

    labels: Sequence[str]
    words: Sequence[str]
    token_ids: Sequence[int]
    """This has the model's token for each word."""
    paired: bool
    """This says whether the model reads pairs of texts."""
    seed: str
    """The probes follow from this and the words."""
    reference: Sequence[Sequence[float]] = ()
    """This has the logarithms of the owner's unsigned scores for each probe."""
    schema_version: int = SCHEMA_VERSION

    def __post_init__(self) -> None:
        are_distinct = len(set(self.words)) == len(self.words) == len(set(self.token_ids))
        are_texts = all(isinstance(text, str) for text in (*self.words, *self.labels, self.seed))
        are_enough = _FEWEST_WORDS <= len(self.words) <= _MOST_WORDS and len(set(self.labels)) > 1
        if not (are_distinct and are_texts and are_enough):
            raise ValueError("a signature needs labels, and enough different words")
        table = np.array(self.reference, float)
        is_complete = table.shape == (_PROBES, len(self.labels)) and np.isfinite(table).all()
        if table.size and not is_complete:
            raise ValueError("a signature must have the owner's scores for each probe")

    @property
    def digest(self) -> str:
        """This is the spec's hash, which a commitment holds."""
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def votes(self, key: Key) -> list[int]:
        """Return the class that each of the spec's words votes for under this key."""
        return key_votes(key, words=len(self.words), classes=len(self.labels))

    @cached_property
    def probe_words(self) -> list[list[int]]:
        """This has the indices of each probe's words.

        They are dealt like cards from shuffled decks, so that all words are used equally.
        """
        dealt: list[int] = []
        while len(dealt) < _PROBES * _PROBE_WORDS:
            dealt += self._shuffled_words(deck=len(dealt))
        starts = range(0, _PROBES * _PROBE_WORDS, _PROBE_WORDS)
        return [dealt[start : start + _PROBE_WORDS] for start in starts]

    @cached_property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """This has each probe's texts by its id, in the order of `reference`."""
        probes = {}
        for number, indices in enumerate(self.probe_words):
            probe_id = self._hash(f"probe {number}").hex()[:20]
            probes[probe_id] = self._texts([self.words[index] for index in indices])
        return probes

    def log_p_values(
        self, replies: Mapping[int, Scores], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        """Return each key's log p-value and its z-score. `replies` are by probe number."""
        # The guard reads specs too, and should not wait for SciPy to load.
        from nlpaudit_watermark.v1.word_vote_reading import log_p_values, word_leanings

        if labels_only:
            replies = {number: {top(reply): 1.0} for number, reply in replies.items()}
        present = np.zeros((_PROBES, len(self.words)))
        np.put_along_axis(present, np.array(self.probe_words), 1, axis=1)
        leanings = word_leanings(self.labels, np.array(self.reference), present, replies)
        return log_p_values(leanings, [self.votes(key) for key in keys])

    def _shuffled_words(self, deck: int) -> list[int]:
        """Return the indices of all words, in an order that the seed and `deck` decide."""
        return sorted(range(len(self.words)), key=lambda index: self._hash(f"{deck} {index}"))

    def _texts(self, words: Sequence[str]) -> tuple[str, ...]:
        """Make a probe's text, or its pair of texts, from its words."""
        if not self.paired:
            return (" ".join(words),)
        # The second text is the first with three words replaced, as in the paper's pairs.
        first = words[:-3]
        second = list(first)
        second[1::3] = words[-3:]
        return " ".join(first), " ".join(second)

    def _hash(self, text: str) -> bytes:
        return hashlib.sha256(f"{self.seed} {text}".encode()).digest()
