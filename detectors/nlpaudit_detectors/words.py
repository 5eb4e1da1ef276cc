"""What can be read from a query's text alone, with no model: its words, as hashed features."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise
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
_LINK_OR_MENTION = re.compile(r"https?://\S+|www\.\S+|(?<!\w)@\w+")
_WORD = re.compile(r"[^\W_]+")
_OF_LINKS = frozenset({"http", "https", "www", "com", "org", "net", "co", "t"})
_FEWEST_DRESSED = 6
"""No shorter text counts as nonsense, and a post may well be a few mentions and a link."""
_LONG_TEXT = 5000


def pieces(text: str, most: int = MOST_WORDS) -> list[str]:
    """Give words and punctuation, without links, mentions and the signs of hashtags.

    No padding that a model passes over, and no dressing up of words, can hide them from this.
    """
    found = _long_pieces(text) if len(text) > _LONG_TEXT else _all_pieces(text)
    first = found[:most]
    if len(found) > most and sum(piece.isalnum() for piece in first) < most // 4:
        return list(islice(filter(str.isalnum, found), most))
    return first


def undressed(text: str) -> str:
    """Give a text that is mostly mentions and links as the words that a model reads in it."""
    if "@" not in text and "www." not in text and "://" not in text:
        return text
    dressed = sum(len(_words_in(own)) for own in _LINK_OR_MENTION.findall(text))
    if dressed < _FEWEST_DRESSED or dressed <= len(_WORD.findall(_LINK_OR_MENTION.sub("", text))):
        return text
    return _LINK_OR_MENTION.sub(lambda found: " ".join(_words_in(found[0])), text)


def _words_in(decoration: str) -> list[str]:
    return [word for word in _WORD.findall(decoration) if word.casefold() not in _OF_LINKS]


def _all_pieces(text: str) -> list[str]:
    text = _DECORATION.sub("", undressed(text))
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        unseen = (char for char in set(text) if unicodedata.category(char) in _UNSEEN)
        text = text.translate(dict.fromkeys(map(ord, unseen)))
    return _PIECE.findall(text)


_long_pieces = lru_cache(maxsize=4)(_all_pieces)
"""A reranker's query comes with each of its documents, and is read once."""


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
    each = (_long_ids(text) if len(text) > _LONG_TEXT else _ids(text) for text in texts)
    return list(chain.from_iterable(each))


def _ids(text: str) -> list[int]:
    return [*map(word_id, pieces(text, len(text))), 0]


_long_ids = lru_cache(maxsize=4)(_ids)


def word_id(word: str) -> int:
    return crc32(word.casefold().encode())


def _shape(word: str) -> str:
    first = word[0]
    return "X" if first.isupper() else "x" if first.isalpha() else "9" if first.isdigit() else first
