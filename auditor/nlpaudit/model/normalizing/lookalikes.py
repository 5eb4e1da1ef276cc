"""This module replaces letters that imitate those of another alphabet.

Unicode's table of confusables (UTS 39) says which letters look alike. It cannot say which was
meant: the Cyrillic "a" is a disguise in an English word, and right in a Russian one. So a word is
changed only if it can be spelled in one alphabet, and the rest of the text agrees.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import regex
from confusable_homoglyphs.confusables import confusables_data

LATIN = "Latin"
_ALPHABETS = (LATIN, "Cyrillic", "Greek")
"""A word can be restored to one of these. Its stray letters may be from any alphabet."""
_IMITATING_LETTER = regex.compile(
    r"[\p{Cyrillic}\p{Greek}\p{Armenian}\p{Cherokee}\p{Coptic}\p{Lisu}\p{Canadian_Aboriginal}"
    r"\u0251\u0261\u0269\u2170-\u217f]"
)
"""Scripts such as Hebrew and Chinese are left out, as they rightly touch a Latin word.

The last characters are Latin, but are in no common alphabet: phonetic letters and Roman numerals.
"""
_WORD = regex.compile(rf"(?:\p{{Latin}}|{_IMITATING_LETTER.pattern})+")
_NOTATION = regex.compile(r"(?V1)..|\p{Lu}{2,}[\p{Ll}--\p{Latin}]+")
"""These mixed words are often honest: a short symbol, or an abbreviation with a small ending."""
_BORROWED = regex.compile(r"\p{Latin}{3,}\P{Latin}+")
"""In Russian or Greek text, this is a Latin name that was given a native ending."""
_EVERYDAY_LETTER = regex.compile(r"[\u0391-\u03c9\u0410-\u044f\u0456]")
"""Only these Greek and Cyrillic letters are restored. The rare ones could spell any Latin word."""


@dataclass(frozen=True)
class _Word:
    """This is a run of letters, with its position in the text."""

    start: int
    text: str
    spellings: Mapping[str, str]
    """This has the word in each alphabet that can spell it."""

    @property
    def is_plainly_disguised(self) -> bool:
        is_mixed = self.text not in self.spellings.values()
        has_latin = not self.is_foreign
        return (
            is_mixed and has_latin and bool(self.spellings) and not _NOTATION.fullmatch(self.text)
        )

    @property
    def is_foreign(self) -> bool:
        return all(_IMITATING_LETTER.match(letter) for letter in self.text)


def replacements(text: str) -> dict[int, str]:
    """Give the letter that each look-alike stands for, by its position."""
    if not _IMITATING_LETTER.search(text):
        return {}
    words = [_Word(match.start(), match[0], _spellings(match[0])) for match in _WORD.finditer(text)]
    alphabet = _main_alphabet(words)
    if alphabet == LATIN:
        respelled = _respelled_in_latin_text(words)
    else:
        respelled = _respelled_in_foreign_text(words, alphabet)
    changes: dict[int, str] = {}
    for word, spelling in respelled:
        if spelling != word.text:
            changes |= enumerate(spelling, word.start)
    return changes


def _main_alphabet(words: Sequence[_Word]) -> str:
    """Name the alphabet with the most letters in words that only it can spell. Latin wins a tie."""
    letters: Counter[str] = Counter()
    for word in words:
        if len(word.spellings) == 1:
            [alphabet] = word.spellings
            letters[alphabet] += len(word.text)
    return max(_ALPHABETS, key=lambda alphabet: letters[alphabet])


def _respelled_in_latin_text(words: Sequence[_Word]) -> Iterator[tuple[_Word, str]]:
    """Respell the mixed words, and those wholly in another alphabet that are no quotation."""
    shows_disguise = any(word.is_plainly_disguised for word in words)
    may_hide_twins = _is_only_latin_to_a_reader(words)
    for is_foreign, neighbours in groupby(words, key=lambda word: word.is_foreign):
        phrase = list(neighbours)
        is_quotation = is_foreign and any(LATIN not in word.spellings for word in phrase)
        if is_quotation:
            continue
        for word in phrase:
            is_all_twins = len(word.text) > 1 and all(map(_latin_twin, word.text))
            if LATIN in word.spellings and (shows_disguise or (may_hide_twins and is_all_twins)):
                yield word, word.spellings[LATIN]


def _is_only_latin_to_a_reader(words: Sequence[_Word]) -> bool:
    """Say whether most letters are Latin, and no word is plainly in another alphabet."""
    foreign_words = [word for word in words if word.is_foreign]
    foreign_letters = sum(len(word.text) for word in foreign_words)
    all_letters = sum(len(word.text) for word in words)
    could_all_be_latin = all(LATIN in word.spellings for word in foreign_words)
    return could_all_be_latin and 2 * foreign_letters <= all_letters


def _respelled_in_foreign_text(
    words: Sequence[_Word], alphabet: str
) -> Iterator[tuple[_Word, str]]:
    """Respell only the mixed words, and in the text's own alphabet if that can spell them."""
    for word in words:
        if not word.is_plainly_disguised:
            continue
        if alphabet in word.spellings:
            yield word, word.spellings[alphabet]
        elif not _BORROWED.fullmatch(word.text):
            yield word, next(iter(word.spellings.values()))


def _spellings(word: str) -> dict[str, str]:
    """Spell a word in each alphabet that can, with Latin first."""
    spellings = {}
    for alphabet in _ALPHABETS:
        letters = [_in_alphabet(letter, alphabet) for letter in word]
        if all(letters):
            spellings[alphabet] = "".join(letters)
    return spellings


@cache
def _in_alphabet(letter: str, alphabet: str) -> str:
    """Give the letter itself if the alphabet has it, or else its look-alike there, or ""."""
    if alphabet == LATIN:
        if _IMITATING_LETTER.match(letter):
            return _latin_twin(letter) or _latin_cousin(letter)
        return letter
    of_alphabet = regex.compile(rf"\p{{{alphabet}}}")
    if of_alphabet.match(letter):
        return letter
    if not letter.isascii():
        return ""
    for twin in _confusables(letter):
        if _EVERYDAY_LETTER.fullmatch(twin) and of_alphabet.match(twin):
            return twin
    return ""


@cache
def _latin_twin(letter: str) -> str:
    """Give the ASCII letter that is drawn just like this one, or "" if there is none."""
    if letter.isascii():
        return ""
    for twin in _confusables(letter):
        if twin == "l" and letter.isupper():
            # The table gives "l" for every upright stroke, and so also for a capital "I".
            return "I"
        if twin.isascii() and twin.isalpha() and len(twin) == 1:
            return twin
    return ""


def _latin_cousin(letter: str) -> str:
    """Give the ASCII letter that this one resembles less closely, or "" if there is none.

    That is a twin with a tail or a stroke, or else the twin of the letter's capital.
    """
    for twin in _confusables(letter):
        is_marked_letter = len(twin) == 2 and unicodedata.combining(twin[1])
        if is_marked_letter and twin[0].isascii() and twin[0].isalpha():
            return twin[0]
    if letter == "\u03bc":
        # The capital of Greek mu is a twin of "M", but a microgram must not become a milligram.
        return ""
    return _latin_twin(letter.upper()).lower()


def _confusables(letter: str) -> list[str]:
    return [entry["c"] for entry in confusables_data.get(letter, ())]
