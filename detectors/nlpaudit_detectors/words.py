"""These functions read a query's text with no model, and hash its words into features.

Stored detectors and signatures hold these hashes. A change to how text is cut up or hashed here
would make them misread every query.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, pairwise, repeat
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Buckets = NDArray[np.intp]

# The numbers here are judgements.
BUCKETS = 2**16
"""Features are hashed into this many buckets. More would collide less, and enlarge the file."""
MOST_WORDS = 256
"""This much of each text is read. A passage's start tells about as much as the whole."""
_LEAST_WORD_SHARE = 1 / 4
"""If a long text starts with a smaller share of words, the rest of its start is padding."""
_FEWEST_WORDS_IN_LINKS = 6
"""No shorter text counts as nonsense, and a post may well be a few mentions and a link."""
_LONGEST_WITHOUT_ENDING = 5
"""The last three letters of a longer word are a feature too, which carries over to new words."""
_LONG_TEXT = 5000
"""The last few texts of more characters are cached, as a reranker's query comes many times over."""

# A piece is a word or a punctuation mark. Scripts without spaces are read character by character.
_PIECE = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+|[^\w\s]")
_WORD = re.compile(r"[^\W_]+")
_LINK_OR_MENTION = re.compile(r"https?://\S+|www\.\S+|(?<!\w)@\w+")
_LINK_MENTION_OR_HASH_SIGN = re.compile(_LINK_OR_MENTION.pattern + r"|#(?=\w)")
_PARTS_OF_ANY_LINK = frozenset({"http", "https", "www", "com", "org", "net", "co", "t"})
_DROPPED_CATEGORIES = ("Mn", "Cf", "Cs", "So")
"""These are Unicode's accents, zero-width characters, surrogates and emoji."""


class Words(NamedTuple):
    """This is what is read from one query's texts."""

    ids: list[list[int]]
    """For each text, this has a hash of each piece."""
    buckets: Buckets
    """These are the distinct buckets of the query's features, in order."""
    texts: Sequence[str] = ()


def read(texts: Sequence[str]) -> Words:
    """Read one query. The same word gets another bucket in the second text than in the first."""
    ids = []
    hashes: list[int] = []
    for text_number, text in enumerate(texts):
        # Every query of a server comes through here, and `map` is twice as quick as a loop.
        written = pieces(text)
        words = list(map(str.casefold, written))
        ids.append(list(map(crc32, map(str.encode, words))))
        features = [*words, *_endings(words), *_pairs(words), *_shape_runs(written)]
        hashes += map(crc32, map(str.encode, features), repeat(text_number))
    buckets = sorted({feature_hash % BUCKETS for feature_hash in hashes})
    return Words(ids, np.array(buckets, np.intp), texts)


def _endings(words: Sequence[str]) -> list[str]:
    return [f"-{word[-3:]}" for word in words if len(word) > _LONGEST_WITHOUT_ENDING]


def _pairs(words: Sequence[str]) -> list[str]:
    """List the pairs of neighbours. The first and the last word also pair with nothing."""
    return list(map(" ".join, pairwise(["", *words, ""])))


def _shape_runs(written: Sequence[str]) -> list[str]:
    """List each piece's shape between its neighbours' shapes, such as "=^Xx" for a first word."""
    shapes = "^" + "".join([_shape(piece[0]) for piece in written]) + "$"
    return [f"={shapes[start : start + 3]}" for start in range(len(written))]


@lru_cache(maxsize=1024)
def _shape(first: str) -> str:
    """Give the shape of a piece that starts with this character."""
    if first.isupper():
        return "X"
    if first.isalpha():
        return "x"
    if first.isdigit():
        return "9"
    return first


def pieces(text: str, most: int = MOST_WORDS) -> list[str]:
    """Return the first words and punctuation marks, without links, mentions and hashtags' signs.

    A thief cannot hide words from this behind padding, accents or invisible characters.
    """
    all_pieces = _cached_pieces(text) if len(text) > _LONG_TEXT else _all_pieces(text)
    if len(all_pieces) <= most:
        return list(all_pieces)
    first_pieces = all_pieces[:most]
    first_words = [piece for piece in first_pieces if piece.isalnum()]
    if len(first_words) >= int(_LEAST_WORD_SHARE * most):
        return first_pieces
    all_words = (piece for piece in all_pieces if piece.isalnum())
    return list(islice(all_words, most))


def _all_pieces(text: str) -> list[str]:
    if "#" in text or _may_have_links(text):
        text = _LINK_MENTION_OR_HASH_SIGN.sub("", with_links_as_words(text))
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        dropped = [char for char in set(text) if unicodedata.category(char) in _DROPPED_CATEGORIES]
        text = text.translate({ord(char): None for char in dropped})
    return _PIECE.findall(text)


_cached_pieces = lru_cache(maxsize=4)(_all_pieces)


def with_links_as_words(text: str) -> str:
    """If a text is mostly links and mentions, replace each with the words that a model reads in it.

    Otherwise a thief could hide every word of a query by writing it as a mention.
    """
    if not _may_have_links(text):
        return text
    words_inside = sum(len(_words_in_link(link)) for link in _LINK_OR_MENTION.findall(text))
    if words_inside < _FEWEST_WORDS_IN_LINKS:
        return text
    words_outside = len(_WORD.findall(_LINK_OR_MENTION.sub("", text)))
    if words_inside <= words_outside:
        return text
    return _LINK_OR_MENTION.sub(lambda match: " ".join(_words_in_link(match[0])), text)


def _may_have_links(text: str) -> bool:
    return "@" in text or "www." in text or "://" in text


def _words_in_link(link: str) -> list[str]:
    return [word for word in _WORD.findall(link) if word.casefold() not in _PARTS_OF_ANY_LINK]


def word_id(word: str) -> int:
    """Hash a word, whatever its case."""
    return crc32(word.casefold().encode())


def word_ids(texts: Sequence[str]) -> list[int]:
    """Hash every piece, to stand in for token ids where there is no tokenizer. 0 ends each text."""
    ids = []
    for text in texts:
        ids += _cached_text_ids(text) if len(text) > _LONG_TEXT else _text_ids(text)
    return ids


def _text_ids(text: str) -> list[int]:
    words = map(str.casefold, pieces(text, most=len(text)))
    return [*map(crc32, map(str.encode, words)), 0]


_cached_text_ids = lru_cache(maxsize=4)(_text_ids)
