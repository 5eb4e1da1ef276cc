"""This module tells which texts can be judged as nonsense at all.

The fluency head has only seen one language's prose. To it, another language, code and a list of
keywords all look like nonsense, though honest customers send them.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from nlpaudit_detectors.words import pieces, with_links_as_words, word_id

# These were chosen on the benchmarks' design text.
_MOST_WORDS = 30_000
"""A lexicon keeps this many of the corpus's commonest words."""
_FUNCTION_WORD_MASS = 0.35
"""The commonest words, which make up this share of the corpus, count as its function words."""
_COMMON_WORD_MASS = 0.7
"""The commonest words, which make up this share of the corpus, count as common."""
# Prose is mostly words that the lexicon lists, with enough function words among them.
_FEWEST_WORDS_IN_PROSE = 6
_LEAST_LISTED_SHARE_IN_PROSE = 0.8
_LEAST_FUNCTION_SHARE_IN_PROSE = 0.15
# A jumble is nearly all listed words but few common ones, as if drawn evenly from a word list.
_FEWEST_WORDS_IN_JUMBLE = 10
_LEAST_LISTED_SHARE_IN_JUMBLE = 0.99
_MOST_COMMON_SHARE_IN_JUMBLE = 0.5
_MOST_SEPARATORS_PER_WORD = 0.45
"""A text with more separators is a list."""

_SEPARATORS = frozenset(",;/")
_SIGN_OF_CODE = re.compile(
    r"[={}<>\\|_`*]"  # a symbol that is rare in prose
    r"|\w[(\[]"  # a call or an index
    r"|[a-z]\.[a-z]{2}"  # a dotted name
    r"|[a-z]{2}[A-Z][a-z]"  # camelCase
    r"|;\s*$"  # a closing semicolon
    r"|\s--?[a-z]"  # a command's flag
)
_CHARACTERS_SEARCHED = 5000
"""Only this much of a text is searched for signs of code, which bounds the time that it takes."""


class Form(Enum):
    """A text has one of these forms. Only the first two can be nonsense."""

    PROSE = auto()
    """The text is sentences in the corpus's language, whether or not they make sense."""
    JUMBLE = auto()
    """The text is a long run of that language's words, as rare as if drawn from a dictionary."""
    OTHER = auto()


@dataclass(frozen=True)
class Lexicon:
    """A lexicon lists a public corpus's words. Its fields are stored under these names."""

    word_ids: Sequence[int]
    """These are the hashes of the words, commonest first."""
    glue: int
    """This many of the first words are function words, such as "the" and "of"."""
    common: int
    """This many of the first words are common."""

    @classmethod
    def of(cls, written_counts: Mapping[str, int]) -> "Lexicon":
        """Make it from the counts of a corpus's words, as they are written between spaces."""
        counts: Counter[int] = Counter()
        for written, count in written_counts.items():
            for piece in pieces(written):
                if piece.isalpha():
                    counts[word_id(piece)] += count
        ranked = counts.most_common(_MOST_WORDS)
        mass = np.cumsum([count for _, count in ranked]) / max(1, counts.total())
        return cls(
            word_ids=[word for word, _ in ranked],
            glue=int(np.searchsorted(mass, _FUNCTION_WORD_MASS)) + 1,
            common=int(np.searchsorted(mass, _COMMON_WORD_MASS)) + 1,
        )

    @cached_property
    def _rank_of_word(self) -> dict[int, int]:
        return {word: rank for rank, word in enumerate(self.word_ids)}

    def form(self, texts: Sequence[str]) -> Form:
        """Return the form of one query's texts, taken together."""
        all_pieces = [piece for text in texts for piece in pieces(text)]
        words = [piece for piece in all_pieces if piece.isalpha()]
        if len(words) < _FEWEST_WORDS_IN_PROSE or any(_looks_like_code(text) for text in texts):
            return Form.OTHER
        separators = [piece for piece in all_pieces if piece in _SEPARATORS]
        if len(separators) > _MOST_SEPARATORS_PER_WORD * len(words):
            return Form.OTHER

        ranks = [self._rank_of_word.get(word_id(word), _MOST_WORDS) for word in words]
        listed_share = _share_below(ranks, _MOST_WORDS)
        if (
            listed_share >= _LEAST_LISTED_SHARE_IN_PROSE
            and _share_below(ranks, self.glue) >= _LEAST_FUNCTION_SHARE_IN_PROSE
        ):
            return Form.PROSE
        if (
            len(words) >= _FEWEST_WORDS_IN_JUMBLE
            and listed_share >= _LEAST_LISTED_SHARE_IN_JUMBLE
            and _share_below(ranks, self.common) <= _MOST_COMMON_SHARE_IN_JUMBLE
        ):
            return Form.JUMBLE
        return Form.OTHER


def _looks_like_code(text: str) -> bool:
    return bool(_SIGN_OF_CODE.search(with_links_as_words(text)[:_CHARACTERS_SEARCHED]))


def _share_below(ranks: Sequence[int], limit: int) -> float:
    return len([rank for rank in ranks if rank < limit]) / len(ranks)
