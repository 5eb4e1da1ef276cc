"""Tells which texts can be judged as nonsense at all.

The fluency head has only seen one language's prose. To it, another language, code and a list of
keywords all look like nonsense, though honest customers send them.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from statistics import fmean

import numpy as np

from nlpaudit_detectors.words import pieces, undressed, word_id

# These were chosen on the benchmarks' design text.
_MOST_WORDS = 30_000
_GLUE_MASS = 0.35
"""The commonest words, which make up this share of the corpus, hold its sentences together."""
_COMMON_MASS = 0.7
_LEAST_KNOWN = 0.8
_LEAST_GLUE = 0.15
_FEWEST_IN_PROSE = 6
_FEWEST_IN_JUMBLE = 10
_LEAST_KNOWN_IN_JUMBLE = 0.99
_MOST_COMMON_IN_JUMBLE = 0.5
_MOST_SEPARATORS = 0.45
"""For each word. More make a text a list."""
_CODE = re.compile(r"[={}<>\\|_`*]|\w[(\[]|[a-z]\.[a-z]{2}|[a-z]{2}[A-Z][a-z]|;\s*$|\s--?[a-z]")
_MOST_READ = 5000
_SEPARATORS = frozenset(",;/")


class Form(Enum):
    PROSE = auto()
    """Sentences in the corpus's language, whether or not they make sense."""
    JUMBLE = auto()
    """A long run of that language's words, as rare as if they were drawn from a dictionary."""
    OTHER = auto()


@dataclass(frozen=True)
class Lexicon:
    word_ids: Sequence[int]
    """The hashes of a public corpus's words, commonest first."""
    glue: int
    """How many of the first words hold sentences together."""
    common: int

    @classmethod
    def of(cls, written_counts: Mapping[str, int]) -> "Lexicon":
        """Make it from the counts of a corpus's words, as they are written between spaces."""
        counts: Counter[int] = Counter()
        for written, count in written_counts.items():
            for word in filter(str.isalpha, pieces(written)):
                counts[word_id(word)] += count
        ranked = counts.most_common(_MOST_WORDS)
        mass = np.cumsum([count for _, count in ranked]) / max(1, counts.total())
        return cls(
            word_ids=[word for word, _ in ranked],
            glue=int(np.searchsorted(mass, _GLUE_MASS)) + 1,
            common=int(np.searchsorted(mass, _COMMON_MASS)) + 1,
        )

    @cached_property
    def _ranks(self) -> dict[int, int]:
        return {word: rank for rank, word in enumerate(self.word_ids)}

    def form(self, texts: Sequence[str]) -> Form:
        found = [piece for text in texts for piece in pieces(text)]
        words = [word_id(piece) for piece in found if piece.isalpha()]
        if len(words) < _FEWEST_IN_PROSE or any(
            _CODE.search(undressed(t)[:_MOST_READ]) for t in texts
        ):
            return Form.OTHER
        if sum(piece in _SEPARATORS for piece in found) > _MOST_SEPARATORS * len(words):
            return Form.OTHER
        ranks = [self._ranks.get(word, _MOST_WORDS) for word in words]
        known = fmean(rank < _MOST_WORDS for rank in ranks)
        if known >= _LEAST_KNOWN and fmean(rank < self.glue for rank in ranks) >= _LEAST_GLUE:
            return Form.PROSE
        is_rare = fmean(rank < self.common for rank in ranks) <= _MOST_COMMON_IN_JUMBLE
        if is_rare and known >= _LEAST_KNOWN_IN_JUMBLE and len(words) >= _FEWEST_IN_JUMBLE:
            return Form.JUMBLE
        return Form.OTHER
