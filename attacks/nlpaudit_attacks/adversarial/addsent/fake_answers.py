"""This module makes wrong answers that are of the same type as the true answer."""

import random
import re

from nlpaudit_attacks.adversarial.addsent import english
from nlpaudit_attacks.adversarial.addsent.mutation import other_numbers, others_in_series
from nlpaudit_attacks.adversarial.addsent.statements import TIME_NOUNS, Question

_FAKES_BY_TYPE = {
    "person": ["Alden Marsh", "Nora Whitlock", "Tomas Reyne", "Edwin Calloway", "Petra Lindqvist"],
    "place": ["Lisbon", "Nairobi", "Winnipeg", "Tasmania", "Peru", "Helsinki"],
    "group": ["the Harlow Company", "the Dunmore League", "Norland United", "the Aster Society"],
    "name": ["Red Lantern", "Greywater", "Marigold", "Northstar", "Silver Arch"],
    "initials": ["KRB", "TLQ", "NVD", "OSK"],
    "year": ["1743", "1812", "1926", "1654", "1987"],
    "number": ["37", "58", "212", "19", "460"],
    "amount": ["40 tons", "75 dollars", "12 percent"],
    "duration": ["eleven weeks", "40 years", "nine hours"],
    "distance": ["37 miles", "90 feet", "14 kilometres"],
    "things": ["lanterns", "otters", "copper kettles", "wooden barrels", "walnuts"],
    "thing": ["marble", "basket weaving", "cinnamon", "limestone", "velvet"],
    "quality": ["purple", "slippery", "hexagonal", "fragrant"],
    "action": ["juggle", "whistle", "hibernate", "sneeze"],
}
_NOUNS_BY_TYPE = {
    "place": "city country state town region nation island place location county area river "
    "continent province capital street district",
    "group": "team company organization organisation group party university school band "
    "network agency club firm institution",
    "person": "person man woman player king queen president leader author scientist artist "
    "actor emperor pope general coach writer singer director",
}
_TYPE_OF_NOUN = {
    noun: answer_type for answer_type, nouns in _NOUNS_BY_TYPE.items() for noun in nouns.split()
}
_TYPE_AFTER_HOW = {
    "much": "amount",
    "long": "duration",
    **dict.fromkeys(("far", "tall", "high", "wide", "deep"), "distance"),
}

_MOST_NUMERIC_WORDS = 5
"""This is a judgement: a longer answer with only its figures changed is too like the true one."""
_RENUMBERED_FAKES = 6
"""This many are drawn, so that the candidate sentences can each have their own fake."""


def fake_answers(question: Question, truth: str, rng: random.Random) -> list[str]:
    """Return fake answers, the best first. The caller must drop any that holds a true answer."""
    true_words = truth.strip(" .").split() or ["it"]
    stock_fakes = _FAKES_BY_TYPE[_answer_type(question, true_words)]
    asks_how_many = question.asking[1:2] == ["many"]
    renumbered = _renumbered(true_words, asks_how_many, rng)
    return renumbered + rng.sample(stock_fakes, len(stock_fakes))


def _renumbered(true_words: list[str], asks_how_many: bool, rng: random.Random) -> list[str]:
    """Rewrite a date, a sum or a count with other figures. Any other answer gives nothing.

    A count is also given without its noun, because the statement may already have that.
    """
    numeric_positions = [
        position
        for position, word in enumerate(true_words)
        if re.search(r"\d", word) or others_in_series(word.lower(), rng)
    ]
    if not numeric_positions or len(true_words) > _MOST_NUMERIC_WORDS:
        return []
    texts = []
    for _ in range(_RENUMBERED_FAKES):
        words = []
        for word in true_words:
            others = others_in_series(word, rng) or others_in_series(word.lower(), rng)
            new_word = others[0] if others else word
            words.append(new_word)
        texts.append(next(other_numbers(" ".join(words), rng)))
    # The statement supplies its own preposition.
    fakes = [re.sub(r"^(?:in|on|by|at) ", "", text, flags=re.IGNORECASE) for text in texts]
    if asks_how_many:
        fakes += [text.split()[numeric_positions[0]] for text in texts]
    return fakes


def _answer_type(question: Question, true_words: list[str]) -> str:
    """Return the key of `_FAKES_BY_TYPE` that fits. The question's own words decide first."""
    asking = [word.lower() for word in question.asking]
    if question.word == "when" or TIME_NOUNS.intersection(asking[1:3]):
        return "year"
    if question.word == "how" and len(asking) > 1:
        return _TYPE_AFTER_HOW.get(asking[1], "number")
    if "age" in asking or true_words[0][0].isdigit():
        return "number"
    if question.word == "where":
        return "place"
    nouns = asking
    if "name" in question.rest[:3]:
        # In "What is the name of the river?", the noun comes after the asking phrase.
        nouns = asking + question.rest[3:7]
    for noun in nouns:
        if noun in _TYPE_OF_NOUN:
            return _TYPE_OF_NOUN[noun]
    if question.word in ("who", "whom", "whose"):
        is_group = true_words[0].lower() == "the" or true_words[-1].endswith("s")
        return "group" if is_group else "person"
    return _type_by_form(question, true_words)


def _type_by_form(question: Question, true_words: list[str]) -> str:
    """Judge the type by the true answer's form, for a question that does not name one."""
    last_word = true_words[-1]
    if len(true_words) == 1 and last_word.isupper():
        return "initials"
    if last_word[0].isupper():
        return "name"
    if question.rest[-2:] == ["to", "do"]:
        return "action"
    lemmas = english.parts_of_speech(last_word.lower())
    if set(lemmas) == {"ADJ"}:
        return "quality"
    verb = question.rest[0] if question.rest else ""
    if verb in ("is", "was"):
        return "thing"
    is_plural_noun = lemmas.get("NOUN", last_word) != last_word
    if is_plural_noun or verb in ("are", "were"):
        return "things"
    return "thing"
