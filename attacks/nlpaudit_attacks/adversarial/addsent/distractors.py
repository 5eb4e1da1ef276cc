"""This module makes the candidate sentences, or distractors, for one question."""

import random
import re
from collections.abc import Callable, Sequence
from typing import Protocol

from nlpaudit_attacks.adversarial.addsent import english
from nlpaudit_attacks.adversarial.addsent.fake_answers import fake_answers
from nlpaudit_attacks.adversarial.addsent.mutation import apply_changes, possible_changes
from nlpaudit_attacks.adversarial.addsent.statements import Question, readings, statements

CANDIDATES = 5
"""This is a judgement: more candidates make a stronger attack, and each one costs a query."""
_MOST_QUESTION_WORDS = 60
"""A longer question gets no sentence, since its readings would be many and slow to compare."""


class LanguageModel(Protocol):
    """This is what the rules need of a language model."""

    def neighbours(self, word: str) -> Sequence[str]:
        """Return the capitalised words that are used most like this one, the closest first."""

    def surprise(self, texts: Sequence[str]) -> list[float]:
        """Return each text's mean negative log likelihood for a token."""


class NoLanguageModel:
    """With this stand-in, every question gets its first reading, and new names are made up."""

    def neighbours(self, word: str) -> Sequence[str]:
        return []

    def surprise(self, texts: Sequence[str]) -> list[float]:
        return [0.0] * len(texts)


def distractors(
    question: str,
    passage: str,
    truth: str,
    gives_away: Callable[[str], bool],
    language_model: LanguageModel,
    rng: random.Random,
) -> list[str]:
    """Write up to `CANDIDATES` different sentences, or none if no word of the question can change.

    `gives_away` says whether a text holds a true answer. No such sentence is returned.
    """
    words = english.split(question)
    if len(words) > _MOST_QUESTION_WORDS:
        return []
    all_readings = list(readings(words))
    if not all_readings:
        return []
    true_words = set(truth.lower().split()) - english.DETERMINERS

    def usable_fakes(reading: Question) -> list[str]:
        """Return the fake answers that can be used. Those that share a true word come last."""
        all_fakes = fake_answers(reading, truth, rng)
        usable = [fake for fake in all_fakes if not gives_away(fake) and fake not in passage]
        return sorted(usable, key=lambda fake: not true_words.isdisjoint(fake.lower().split()))

    fakes = usable_fakes(all_readings[0])
    if not fakes:
        return []
    most_natural = _most_natural(all_readings, fakes[0], language_model)
    if most_natural is None:
        return []
    reading, statement_index = most_natural
    fakes = usable_fakes(reading) or fakes

    sentences = []
    for number in range(CANDIDATES):
        fake = fakes[number % len(fakes)]
        options = statements(reading, fake)
        if not options:
            continue
        statement = options[min(statement_index, len(options) - 1)]
        # The statement is changed, and not the question, where a change inside the asking phrase
        # would be lost when the answer takes its place.
        changes = possible_changes(statement, question, passage, language_model.neighbours, rng)
        changes = _sparing_the_fake(changes, statement, fake)
        chosen = _choose_changes(changes, statement, number)
        sentence = english.join(apply_changes(statement, chosen))
        if changes and not gives_away(sentence):
            sentences.append(sentence)
    return list(dict.fromkeys(sentences))


def _most_natural(
    all_readings: Sequence[Question], fake: str, language_model: LanguageModel
) -> tuple[Question, int] | None:
    """Return the reading that gives the most natural statement, and that statement's index."""
    choices = []
    texts = []
    for reading in all_readings:
        for index, statement in enumerate(statements(reading, fake)):
            choices.append((reading, index))
            texts.append(english.join(statement))
    if not choices:
        return None
    if len(choices) == 1:
        return choices[0]
    surprises = language_model.surprise(texts)
    return choices[surprises.index(min(surprises))]


def _sparing_the_fake(
    changes: dict[int, str], statement: Sequence[str], fake: str
) -> dict[int, str]:
    """Drop any change to the fake answer itself, which may have an ending such as "'s"."""
    fake_pattern = re.compile(rf"{re.escape(fake)}(?!\w)")
    return {
        position: new_word
        for position, new_word in changes.items()
        if not fake_pattern.match(statement[position])
    }


def _choose_changes(changes: dict[int, str], words: Sequence[str], number: int) -> dict[int, str]:
    """Choose the changes for the candidate with this `number`.

    All names and numbers change. At most one ordinary word does, because two opposites can cancel
    out. The candidates take the ordinary words in turn. If there are names or numbers, then every
    other candidate changes only those.
    """
    ordinary = [index for index in changes if words[index].islower() and words[index].isalpha()]
    names_and_numbers = {index: new for index, new in changes.items() if index not in ordinary}
    if not ordinary or (names_and_numbers and number % 2 == 0):
        return names_and_numbers
    turn = number // 2 if names_and_numbers else number
    position = ordinary[turn % len(ordinary)]
    return names_and_numbers | {position: changes[position]}
