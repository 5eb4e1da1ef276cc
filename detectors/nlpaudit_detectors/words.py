"""What can be read from a query's text alone, with no model: its words, as hashed features."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Buckets = NDArray[np.intp]

BUCKETS = 2**16
MOST_WORDS = 256
"""Of each text. A passage's start tells as much as the whole."""
# Scripts without spaces are read character by character.
_PIECE = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+|[^\w\s]")
_DECORATION = re.compile(r"https?://\S+|www\.\S+|(?<!\w)@\w+|#(?=\w)")
_UNSEEN = ("Mn", "Cf", "Cs", "So")
"""Accents, zero-width characters and emoji, none of which may disguise a word."""


def pieces(text: str, most: int = MOST_WORDS) -> list[str]:
    """Words and punctuation, without links, mentions and the signs of hashtags."""
    text = _DECORATION.sub("", text[: 16 * most])
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", text)
        text = "".join(char for char in parts if unicodedata.category(char) not in _UNSEEN)
    return _PIECE.findall(text)[:most]


class Words(NamedTuple):
    ids: list[list[int]]
    """For each text, a hash of each word."""
    buckets: Buckets
    """Each distinct word, ending, pair of words, and run of three shapes."""
    texts: Sequence[str] = ()


def read(texts: Sequence[str]) -> Words:
    ids, found = [], set[int]()
    for place, text in enumerate(texts):
        written = pieces(text)
        words, shapes = [word.casefold() for word in written], f"^{''.join(map(_shape, written))}$"
        own = [*words, *(f"-{word[-3:]}" for word in words if len(word) > 5)]
        own += map(" ".join, pairwise(["", *words, ""]))
        own += (f"={shapes[at : at + 3]}" for at in range(len(written)))
        ids.append([crc32(word.encode()) for word in words])
        found.update([crc32(each.encode(), place) % BUCKETS for each in own])
    return Words(ids, np.array(sorted(found), np.intp), texts)


def word_ids(texts: Sequence[str]) -> list[int]:
    """Stand in for token ids where there is no tokenizer. 0 ends each text."""
    each = (pieces(text, len(text)) for text in texts)
    return [n for words in each for n in (*map(word_id, words), 0)]


def word_id(word: str) -> int:
    return crc32(word.casefold().encode())


def _shape(word: str) -> str:
    first = word[0]
    return "X" if first.isupper() else "x" if first.isalpha() else "9" if first.isdigit() else first
