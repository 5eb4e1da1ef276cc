"""Changes a question so that it asks about something else."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import groupby

from nlpaudit_attacks.adversarial.addsent import english

Neighbours = Callable[[str], Sequence[str]]
"""Capitalised words that are used as a given one is, closest first."""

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
_NAMES = ("Halden", "Corvell", "Brenmore", "Tarvin", "Oswick", "Maldry", "Kestor", "Velland")
_PEOPLES = ("an", "ese", "ish", "ic", "ch")
_NUMBER = re.compile(r"(\d+)(st|nd|rd|th|s)?")
_POSSESSIVE = re.compile(r"['\u2019]s?$")


def changes(
    words: Sequence[str], question: str, passage: str, neighbours: Neighbours, rng: random.Random
) -> dict[int, str]:
    """A replacement for each name, number and word with an opposite.

    No new name or number is in the question or the passage: it could be the same thing.
    """
    found, known = {}, f"{question} {passage}".lower()
    names = [_is_name(word, question) for word in words]
    telling = _telling(words, names, passage)
    for place, word in enumerate(words):
        stem = _POSSESSIVE.sub("", word)
        ending = word[len(stem) :]
        if names[place] and place not in telling and not _NUMBER.search(word):
            continue
        options = _others(stem, names[place], neighbours, rng)
        new = next((other for other in options if other.lower() not in known), None)
        if new := new or (
            opposite(stem.lower()) if not names[place] and _can_turn(words, place) else None
        ):
            found[place] = new + ending
    return found


def applied(words: Sequence[str], replacements: dict[int, str]) -> list[str]:
    changed = [replacements.get(place, word) for place, word in enumerate(words)]
    for place in replacements:
        if place and changed[place - 1] in ("a", "an"):
            changed[place - 1] = "an" if changed[place][0] in "aeiouAEIOU" else "a"
    return changed


def other_numbers(text: str, rng: random.Random) -> Iterator[str]:
    """The text with its digits changed and its form kept."""

    def nearby(match: re.Match[str]) -> str:
        digits, ending = match[1], match[2] or ""
        if len(digits) > 15 or not int(digits):
            return match[0]
        step = rng.randint(1, 9) * (10 if ending == "s" else 1)
        number = int(digits) + (step if int(digits) - step < 2 else -step)
        if ending not in ("", "s"):
            last = number % 10 if number % 100 not in (11, 12, 13) else 0
            ending = {1: "st", 2: "nd", 3: "rd"}.get(last, "th")
        return f"{number:0{len(digits) if match.start() else 1}}{ending}"

    return (_NUMBER.sub(nearby, text) for _ in range(12))


def others_in_series(word: str, rng: random.Random) -> list[str]:
    series = next((series for series in _SERIES if word in series), [])
    return [other for other in rng.sample(series, len(series)) if other != word]


def opposite(word: str) -> str | None:
    return _opposites().get(word)


def _telling(words: Sequence[str], names: Sequence[bool], passage: str) -> set[int]:
    """The words of each name that would give it away by themselves, or else its first.

    "Tesla" does for "Nikola Tesla", and "University" does not for "Harvard University".
    """
    found: set[int] = set()
    for is_name, group in groupby(range(len(words)), names.__getitem__):
        stems = {place: _POSSESSIVE.sub("", words[place]) for place in group if is_name}
        elsewhere = passage.replace(" ".join(stems.values()), " ")
        own = [
            place
            for place, stem in stems.items()
            if not english.classes(stem.lower())
            or re.search(rf"(?<![\w-]){re.escape(stem)}\b", elsewhere)
        ]
        found.update(own or list(stems)[:1])
    return found


def _others(word: str, is_name: bool, neighbours: Neighbours, rng: random.Random) -> list[str]:
    if _NUMBER.search(word):
        return list(other_numbers(word, rng))
    if series := others_in_series(word, rng):
        return series
    if not is_name:
        return []
    # The closest are often the same thing by another name, such as American for America.
    near = [other for other in neighbours(word) if not _is_akin(word, other)]
    near = [other for other in near if other.endswith(_PEOPLES) == word.endswith(_PEOPLES)][2:8]
    return [*rng.sample(near, len(near)), *rng.sample(_NAMES, len(_NAMES))]


def _is_akin(one: str, other: str) -> bool:
    one, other = one.lower().replace(".", ""), other.lower()
    return one[:3] == other[:3] or one in other or other in one or other in english.CLOSED


def _can_turn(words: Sequence[str], place: int) -> bool:
    """Not the "most" of "most people"."""
    if words[place] in ("most", "more"):
        return any("ADJ" in english.classes(word) for word in words[place + 1 : place + 2])
    return True


def _is_name(word: str, question: str) -> bool:
    if not word[0].isupper() or (word.lower() in english.CLOSED and not word[1:].isupper()):
        return False
    return not question.lstrip().startswith(word) or not english.classes(word.lower())


@cache
def _opposites() -> dict[str, str]:
    found: dict[str, str] = {}
    text = (files(__package__) / "opposites.txt").read_text(encoding="utf-8")
    for line in text.splitlines():
        tags = ("VB", "VBZ", "VBD", "VBN", "VBG") if line.startswith("verbs:") else ()
        for pair in line.removeprefix("verbs:").split(","):
            lemmas = pair.split()
            forms = [[english.inflect(lemma, tag) for lemma in lemmas] for tag in tags]
            for one, other in forms or [lemmas]:
                found.setdefault(one, other)
                found.setdefault(other, one)
    return found
