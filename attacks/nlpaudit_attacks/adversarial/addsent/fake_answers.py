"""Wrong answers of the true answer's type."""

import random
import re

from nlpaudit_attacks.adversarial.addsent import english
from nlpaudit_attacks.adversarial.addsent.mutation import other_numbers, others_in_series
from nlpaudit_attacks.adversarial.addsent.statements import TIMES, Question

_FAKES = {
    kind: fakes.split(", ")
    for kind, fakes in {
        "person": "Alden Marsh, Nora Whitlock, Tomas Reyne, Edwin Calloway, Petra Lindqvist",
        "place": "Lisbon, Nairobi, Winnipeg, Tasmania, Peru, Helsinki",
        "group": "the Harlow Company, the Dunmore League, Norland United, the Aster Society",
        "name": "Red Lantern, Greywater, Marigold, Northstar, Silver Arch",
        "initials": "KRB, TLQ, NVD, OSK",
        "year": "1743, 1812, 1926, 1654, 1987",
        "number": "37, 58, 212, 19, 460",
        "amount": "40 tons, 75 dollars, 12 percent",
        "span": "eleven weeks, 40 years, nine hours",
        "distance": "37 miles, 90 feet, 14 kilometres",
        "things": "lanterns, otters, copper kettles, wooden barrels, walnuts",
        "thing": "marble, basket weaving, cinnamon, limestone, velvet",
        "quality": "purple, slippery, hexagonal, fragrant",
        "action": "juggle, whistle, hibernate, sneeze",
    }.items()
}
_HEADS = {
    head: kind
    for kind, heads in {
        "place": "city country state town region nation island place location county area river "
        "continent province capital street district",
        "group": "team company organization organisation group party university school band "
        "network agency club firm institution",
        "person": "person man woman player king queen president leader author scientist artist "
        "actor emperor pope general coach writer singer director",
    }.items()
    for head in heads.split()
}
_SIZES = {"much": "amount", "long": "span"} | dict.fromkeys(
    ("far", "tall", "high", "wide", "deep"), "distance"
)
_LONGEST_NUMERIC = 5


def fake_answers(question: Question, truth: str, rng: random.Random) -> list[str]:
    """Best first. The caller drops those that share a word with a true answer."""
    words = truth.strip(" .").split() or ["it"]
    fakes = _FAKES[_kind(question, words)]
    counts = question.asking[1:2] == ["many"]
    return [*_renumbered(words, counts, rng), *rng.sample(fakes, len(fakes))]


def _renumbered(words: list[str], counts: bool, rng: random.Random) -> list[str]:
    """A date, a sum or a count with other figures. A count is also given without its noun."""
    counted = [bool(re.search(r"\d", w) or others_in_series(w.lower(), rng)) for w in words]
    if not any(counted) or len(words) > _LONGEST_NUMERIC:
        return []
    found = []
    for _ in range(6):
        options = (others_in_series(w, rng) or others_in_series(w.lower(), rng) for w in words)
        text = " ".join(next(iter(others), w) for others, w in zip(options, words, strict=True))
        found.append(next(other_numbers(text, rng)))
    bare = [text.split()[counted.index(True)] for text in found if counts]
    return [re.sub(r"^(?:in|on|by|at) ", "", text, flags=re.I) for text in found] + bare


def _kind(question: Question, words: list[str]) -> str:
    asked = [word.lower() for word in question.asking]
    if question.word == "when" or TIMES.intersection(asked[1:3]):
        return "year"
    if asked[0] == "how" and len(asked) > 1:
        return _SIZES.get(asked[1], "number")
    if "age" in asked or words[0][0].isdigit():
        return "number"
    if question.word == "where":
        return "place"
    named = question.rest[3:7] if "name" in question.rest[:3] else []
    if kinds := [_HEADS[word] for word in asked + named if word in _HEADS]:
        return kinds[0]
    if question.word in ("who", "whom", "whose"):
        return "group" if words[0].lower() == "the" or words[-1].endswith("s") else "person"
    if len(words) == 1 and words[0].isupper():
        return "initials"
    if words[-1][0].isupper():
        return "name"
    classes = english.classes(words[-1].lower())
    if question.rest[-1:] == ["do"] and question.rest[-2:-1] == ["to"]:
        return "action"
    if set(classes) == {"ADJ"}:
        return "quality"
    plural = classes.get("NOUN", words[-1]) != words[-1] or question.rest[:1] in (["are"], ["were"])
    return "things" if plural and question.rest[:1] not in (["is"], ["was"]) else "thing"
