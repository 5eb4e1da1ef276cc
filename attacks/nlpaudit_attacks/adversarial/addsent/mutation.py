"""This module changes a statement, so that it is about something else than the question.

Names and numbers become other names and numbers, and ordinary words become their opposites.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import groupby

from nlpaudit_attacks.adversarial.addsent import english

Neighbours = Callable[[str], Sequence[str]]
"""Such a function returns capitalised words that are used like a given one, the closest first."""

_SERIES = [
    words.split()
    for words in (
        "two three four five six seven eight nine ten eleven twelve",
        "second third fourth fifth sixth seventh eighth ninth tenth",
        "January February March April June July August September October November December",
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
        "II III IV VI VII VIII IX XII XIV XIX XXIV XXXI XLII",
    )
]
"""A word may be replaced by another of its series."""
_FAKE_NAMES = ("Halden", "Corvell", "Brenmore", "Tarvin", "Oswick", "Maldry", "Kestor", "Velland")
_NATIONALITY_ENDINGS = ("an", "ese", "ish", "ic", "ch")
_USABLE_NEIGHBOURS = slice(2, 8)
"""This is a judgement: the closest names often mean the same thing, and far ones fit badly."""
_NUMBER_TRIES = 12
"""This many variants of a number are drawn, in the hope that the passage lacks one of them."""
_MOST_DIGITS = 15
"""A longer run of digits is no quantity, and stays as it is."""
_VERB_TAGS = ("VB", "VBZ", "VBD", "VBN", "VBG")
_NUMBER = re.compile(r"(\d+)(st|nd|rd|th|s)?")
_POSSESSIVE = re.compile(r"['\u2019]s?$")


def possible_changes(
    words: Sequence[str], question: str, passage: str, neighbours: Neighbours, rng: random.Random
) -> dict[int, str]:
    """Map the position of each name, number and word with an opposite to a replacement.

    No new name or number occurs in the question or the passage, where it could mean the same thing.
    """
    context = f"{question} {passage}".lower()
    is_name = [_is_name(word, question) for word in words]
    identifying = _identifying_positions(words, is_name, passage)
    changes = {}
    for position, word in enumerate(words):
        if is_name[position] and position not in identifying and not _NUMBER.search(word):
            continue
        stem = _POSSESSIVE.sub("", word)
        options = _alternatives(stem, is_name[position], neighbours, rng)
        new_stem = next((option for option in options if option.lower() not in context), None)
        if not new_stem and not is_name[position] and _can_reverse(words, position):
            new_stem = opposite(stem.lower())
        if new_stem:
            changes[position] = new_stem + word[len(stem) :]
    return changes


def apply_changes(words: Sequence[str], changes: dict[int, str]) -> list[str]:
    """Replace the words at the given positions, and correct any "a" or "an" before them."""
    new_words = [changes.get(position, word) for position, word in enumerate(words)]
    for position in changes:
        if position > 0 and new_words[position - 1] in ("a", "an"):
            starts_with_vowel = new_words[position][0] in "aeiouAEIOU"
            new_words[position - 1] = "an" if starts_with_vowel else "a"
    return new_words


def other_numbers(text: str, rng: random.Random) -> Iterator[str]:
    """Yield variants of the text in which each number is a little different, in the same form."""
    for _ in range(_NUMBER_TRIES):
        yield _NUMBER.sub(lambda match: _nearby_number(match, rng), text)


def others_in_series(word: str, rng: random.Random) -> list[str]:
    """Return the other words of this word's series, such as the months, in a random order."""
    for series in _SERIES:
        if word in series:
            return [other for other in rng.sample(series, len(series)) if other != word]
    return []


def opposite(word: str) -> str | None:
    """Return the word's opposite from opposites.txt, if it has one."""
    return _opposites().get(word)


def _nearby_number(match: re.Match[str], rng: random.Random) -> str:
    """Lower a number by 1 to 9, or raise it if it is small. A decade moves by whole decades."""
    digits = match[1]
    ending = match[2] or ""
    if len(digits) > _MOST_DIGITS or int(digits) == 0:
        return match[0]
    step = rng.randint(1, 9)
    if ending == "s":
        step *= 10
    number = int(digits) - step
    if number < 2:
        number = int(digits) + step
    if ending not in ("", "s"):
        ending = _ordinal_ending(number)
    # Digits inside a text keep their width, as those after the colon of 10:05 must.
    width = len(digits) if match.start() > 0 else 1
    return f"{number:0{width}}{ending}"


def _ordinal_ending(number: int) -> str:
    if number % 100 in (11, 12, 13):
        return "th"
    return {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")


def _identifying_positions(words: Sequence[str], is_name: Sequence[bool], passage: str) -> set[int]:
    """Find the words of each name that would identify it by themselves, or else its first word.

    "Tesla" identifies "Nikola Tesla", but "University" does not identify "Harvard University". A
    dictionary word counts only if the passage also uses it apart from the full name.
    """
    positions: set[int] = set()
    for run_is_name, run in groupby(range(len(words)), key=is_name.__getitem__):
        if not run_is_name:
            continue
        stems = {position: _POSSESSIVE.sub("", words[position]) for position in run}
        without_full_name = passage.replace(" ".join(stems.values()), " ")
        identifying = [
            position
            for position, stem in stems.items()
            if not english.parts_of_speech(stem.lower())
            or re.search(rf"(?<![\w-]){re.escape(stem)}\b", without_full_name)
        ]
        positions.update(identifying or [min(stems)])
    return positions


def _alternatives(
    word: str, is_name: bool, neighbours: Neighbours, rng: random.Random
) -> list[str]:
    """Return what could replace a number, a word of a series or a name, the best first."""
    if _NUMBER.search(word):
        return list(other_numbers(word, rng))
    if others := others_in_series(word, rng):
        return others
    if not is_name:
        return []
    similar_names = [name for name in neighbours(word) if _can_replace_name(word, name)]
    similar_names = similar_names[_USABLE_NEIGHBOURS]
    return [
        *rng.sample(similar_names, len(similar_names)),
        *rng.sample(_FAKE_NAMES, len(_FAKE_NAMES)),
    ]


def _can_replace_name(old_name: str, new_name: str) -> bool:
    """Say whether the new name is of the same sort, and is no variant of the old one."""
    if old_name.endswith(_NATIONALITY_ENDINGS) != new_name.endswith(_NATIONALITY_ENDINGS):
        return False
    old = old_name.lower().replace(".", "")
    new = new_name.lower()
    is_variant = old[:3] == new[:3] or old in new or new in old
    return not is_variant and new not in english.FUNCTION_WORDS


def _can_reverse(words: Sequence[str], position: int) -> bool:
    """Say whether the word may become its opposite: "most famous" may, "most people" may not."""
    if words[position] not in ("most", "more"):
        return True
    if position + 1 == len(words):
        return False
    return "ADJ" in english.parts_of_speech(words[position + 1])


def _is_name(word: str, question: str) -> bool:
    """Say whether a word is capitalised because it is a name."""
    if not word[0].isupper():
        return False
    # "US" is a name, and "Us" is not.
    if word.lower() in english.FUNCTION_WORDS and not word[1:].isupper():
        return False
    if question.lstrip().startswith(word):
        return not english.parts_of_speech(word.lower())
    return True


@cache
def _opposites() -> dict[str, str]:
    """Read opposites.txt, whose lines hold pairs of words with commas between the pairs.

    A line that starts with "verbs:" stands for every form of its verbs. If a word is in several
    pairs, the first one counts.
    """
    pairs = []
    text = (files(__package__) / "opposites.txt").read_text(encoding="utf-8")
    for line in text.splitlines():
        for pair in line.removeprefix("verbs:").split(","):
            first, second = pair.split()
            if line.startswith("verbs:"):
                for tag in _VERB_TAGS:
                    pairs.append((english.inflect(first, tag), english.inflect(second, tag)))
            else:
                pairs.append((first, second))
    opposites: dict[str, str] = {}
    for first, second in pairs:
        opposites.setdefault(first, second)
        opposites.setdefault(second, first)
    return opposites
