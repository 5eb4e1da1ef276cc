"""A passage's words, as they stay under any change that a tokenizer does not see."""

import re
import unicodedata
from typing import NamedTuple

from nlpaudit_watermark.records import fold

_IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
# Tokenizers put spaces around each ideograph.
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]{{1,40}}")
_DROPPED = {"Cc", "Cf", "Cn", "Co", "Cs", "Mn"}


class Word(NamedTuple):
    folded: str
    start: int
    end: int


def words_of(text: str) -> list[Word]:
    """Accents and invisible characters, which tokenizers drop, do not end a word."""
    dropped = {c for c in set(text) if unicodedata.category(c) in _DROPPED or c == "\ufffd"}
    dropped -= set("\t\n\r")
    places = [place for place, char in enumerate(text) if char not in dropped]
    found = []
    for match in _WORD.finditer("".join(text[place] for place in places)):
        end = places[match.end() - 1] + 1
        while text[end : end + 1] in dropped and unicodedata.category(text[end]) == "Mn":
            end += 1
        found.append(Word(fold(match[0]), places[match.start()], end))
    return found


def folded_words(text: str) -> list[str]:
    """In the form in which a span's wrong answer is recorded."""
    return [word.folded for word in words_of(text)]
