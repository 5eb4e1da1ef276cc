"""Makes the candidate sentences for one question."""

import random
import re
from collections.abc import Callable, Sequence
from typing import Protocol

from nlpaudit_attacks.adversarial.addsent import english
from nlpaudit_attacks.adversarial.addsent.fake_answers import fake_answers
from nlpaudit_attacks.adversarial.addsent.mutation import applied, changes
from nlpaudit_attacks.adversarial.addsent.statements import Question, readings, statements

CANDIDATES = 5
_LONGEST_QUESTION = 60


class Reader(Protocol):
    """What the rules need of a language model."""

    def neighbours(self, word: str) -> Sequence[str]: ...

    def surprise(self, texts: Sequence[str]) -> list[float]:
        """Each text's mean negative log likelihood for a token."""


class NoReader:
    """Takes the first reading of every question, and made-up names."""

    def neighbours(self, word: str) -> Sequence[str]:
        return []

    def surprise(self, texts: Sequence[str]) -> list[float]:
        return [0.0] * len(texts)


def distractors(
    question: str,
    passage: str,
    truth: str,
    gives_away: Callable[[str], bool],
    reader: Reader,
    rng: random.Random,
) -> list[str]:
    """Empty if no word of the question can change. `gives_away` finds a true answer in a text."""
    words = english.split(question)
    if len(words) > _LONGEST_QUESTION or not (parsed := list(readings(words))):
        return []
    shared = set(truth.lower().split()) - english.DETERMINERS

    def fakes_for(reading: Question) -> list[str]:
        made = fake_answers(reading, truth, rng)
        fresh = [fake for fake in made if not gives_away(fake) and fake not in passage]
        return sorted(fresh, key=lambda fake: bool(shared.intersection(fake.lower().split())))

    fakes = fakes_for(parsed[0])
    options = [(p, n, s) for p in parsed for n, s in enumerate(statements(p, "".join(fakes[:1])))]
    if not fakes or not options:
        return []
    texts = [english.join(statement) for *_, statement in options]
    surprise = reader.surprise(texts) if texts[1:] else [0.0]
    reading, choice, _ = options[surprise.index(min(surprise))]
    fakes = fakes_for(reading) or fakes

    found = []
    for number in range(CANDIDATES):
        fake = fakes[number % len(fakes)]
        made = statements(reading, fake)
        statement = made[min(choice, len(made) - 1)] if made else []
        # Changed now, and not in the question, where the asking phrase could take it along.
        possible = changes(statement, question, passage, reader.neighbours, rng)
        is_fake = re.compile(rf"{re.escape(fake)}(?!\w)").match
        own = {p: new for p, new in possible.items() if not is_fake(statement[p])}
        sentence = english.join(applied(statement, _some(own, statement, number)))
        if own and not gives_away(sentence):
            found.append(sentence)
    return list(dict.fromkeys(found))


def _some(possible: dict[int, str], words: Sequence[str], number: int) -> dict[int, str]:
    """Names and numbers all change, and one opposite at most, since two can cancel out."""
    opposites = [place for place in possible if words[place].islower() and words[place].isalpha()]
    names = {place: new for place, new in possible.items() if place not in opposites}
    if not opposites or (names and number % 2 == 0):
        return names
    place = opposites[number // (2 if names else 1) % len(opposites)]
    return names | {place: possible[place]}
