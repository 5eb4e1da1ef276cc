"""This module turns a question and an answer into a statement.

The paper applies 50 rules to a parse of the question. There is no parser here. Wherever the words
allow several readings, each gives a statement, and the caller has a language model pick one.

The asking phrase is the part that the answer replaces, such as "what year" or "how many goals".
Where a question is inverted, as in "What did Tesla build?", the subject is moved back before the
verb, and the answer goes into the gap that the asking phrase left: "Tesla built lanterns."
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nlpaudit_attacks.adversarial.addsent import english
from nlpaudit_attacks.adversarial.addsent.english import (
    AUXILIARIES,
    BE,
    DETERMINERS,
    DO,
    PREPOSITIONS,
)

Words = list[str]

TIME_NOUNS = {"year", "years", "month", "decade", "century", "day", "date", "time", "period", "era"}
_NEVER_ENDS_PHRASE = DETERMINERS | PREPOSITIONS | english.CONJUNCTIONS | {",", '"', "("}
_NAMING_VERBS = {"called", "named", "termed", "considered", "dubbed", "nicknamed", "call", "become"}
_MEASURES = {"tall", "high", "wide", "deep"}
_MOST_STATEMENTS = 8
"""This is a judgement: more statements for one reading may hold a better one, but take longer."""


@dataclass(frozen=True)
class Question:
    """This is one reading of a question, as four runs of words in their original order."""

    lead: Words
    """This is whatever comes first, such as "According to Hume,"."""
    preposition: Words
    """This is the "In" of "In what year", or is empty."""
    asking: Words
    """This is the asking phrase, such as "what year" or "how many goals"."""
    rest: Words

    @property
    def word(self) -> str:
        """This is the question word, such as "what", in lower case."""
        return self.asking[0].lower()


@dataclass(frozen=True)
class _Clause:
    """This is the rest of an inverted question, put back in the order of a statement."""

    subject: Words
    verb: Words
    tail: Words


def readings(words: Words) -> Iterator[Question]:
    """Yield a reading for each place where the asking phrase can end."""
    start = _phrase_start(words)
    if start is None:
        return
    lead_end = start
    if start > 0 and words[start - 1].lower() in PREPOSITIONS:
        lead_end = start - 1
    for end in _phrase_ends(words, start):
        yield Question(words[:lead_end], words[lead_end:start], words[start:end], words[end:])


def statements(question: Question, answer: str) -> list[Words]:
    """Return the statements that one reading allows.

    In each, the whole answer is one item of the list, and the other words keep their case.
    """
    filler = _filler(question, answer)
    lead = question.lead
    if _is_inverted(question):
        bodies = list(_uninverted(question, filler))
        if lead and lead[-1] != ",":
            lead = [*lead, ","]
    else:
        bodies = [[*question.preposition, *filler, *question.rest]]
    return [[*lead, *body] for body in bodies[:_MOST_STATEMENTS]]


def _phrase_start(words: Words) -> int | None:
    """Return the position of the question word that does the asking, if there is one."""
    positions = [
        position for position, word in enumerate(words) if word.lower() in english.QUESTION_WORDS
    ]
    if not positions:
        return None
    # In "When the war ended, who ruled?", the later word asks.
    if words[0].lower() == "when" and len(words) > 1 and words[1] not in AUXILIARIES:
        return positions[-1]
    for position in positions:
        if position == 0 or words[position - 1].lower() in PREPOSITIONS | {","}:
            return position
    # So it does in "The man who won was what?", where no question word opens a clause.
    return positions[-1]


def _phrase_ends(words: Words, start: int) -> list[int]:
    """Return each position at which the rest can begin, after the asking phrase at `start`."""
    question_word = words[start].lower()
    earliest = start + 1
    if question_word not in ("what", "which", "whose", "how"):
        return [earliest]
    if question_word == "how" and earliest < len(words) and words[earliest] not in AUXILIARIES:
        # The "many" of "how many" always belongs to the phrase.
        earliest += 1
    opens_question = start <= 1
    following = words[earliest] if earliest < len(words) else ""
    if not opens_question and following != "of" and following in _NEVER_ENDS_PHRASE:
        # An example is "He built what in Paris?".
        return [earliest]

    ends: list[int] = []
    for end in range(earliest, len(words)):
        if words[end] in AUXILIARIES or words[end] == ",":
            return [*ends, end]
        if not _can_be_finite_verb(words, end):
            continue
        ends.append(end)
        is_only_a_verb = set(english.parts_of_speech(words[end])) == {"VERB"}
        if is_only_a_verb and end > start + 1:
            # The phrase goes on only in a case such as "What team based in Ohio did he join?".
            later_dos = [position for position in range(end, len(words)) if words[position] in DO]
            return ends + later_dos[:1]
    if ends and opens_question:
        return ends
    return [len(words)]


def _can_be_finite_verb(words: Words, position: int) -> bool:
    """Say whether a word can be a verb with a tense here. "The works" and "works of" are nouns."""
    if not any(english.is_verb_form(words[position], tag) for tag in ("VBD", "VBZ", "VBP")):
        return False
    is_before_of = words[position + 1 : position + 2] == ["of"]
    return words[position - 1] not in _NEVER_ENDS_PHRASE and not is_before_of


def _is_inverted(question: Question) -> bool:
    """Say whether the asking phrase opens the main clause, and an auxiliary verb follows it."""
    if not question.rest or question.rest[0] not in AUXILIARIES:
        return False
    lead = question.lead
    return not lead or lead[-1] == "," or lead[0].lower() in PREPOSITIONS | {"other", "aside"}


def _filler(question: Question, answer: str) -> Words:
    """Return the answer with those words of the asking phrase that must stay, as in "37 goals"."""
    noun = question.asking[1:]
    if question.word == "whose":
        return [f"{answer}'s", *noun]
    if question.word == "how" and noun:
        if noun[0] in ("many", "much"):
            # An answer of several words, such as "37 goals", already has its noun.
            is_one_word = " " not in answer and "-" not in answer
            if is_one_word or noun[1:2] == ["of"]:
                return [answer, *noun[1:]]
            return [answer]
        if noun[0] == "old":
            return [answer]
        if noun[0] in _MEASURES:
            return [answer, noun[0]]
    if noun[:2] in (["percentage", "of"], ["percent", "of"], ["proportion", "of"]):
        return [answer, *noun[1:]]
    for position in range(1, len(noun)):
        if noun[position] in PREPOSITIONS and noun[position] != "of":
            # "What city in Europe" becomes "Lisbon in Europe".
            return [answer, *noun[position:]]
    return [answer]


def _uninverted(question: Question, filler: Words) -> Iterator[Words]:
    """Yield each statement that an inverted question can stand for."""
    auxiliary, *rest = question.rest
    preposition = [word.lower() for word in question.preposition]
    if not preposition:
        preposition = _implied_preposition(question, filler)
    if auxiliary in BE and not any(english.is_verb_form(word, "VBN") for word in rest):
        # With no participle, "is" or "was" is taken to be the main verb.
        clauses = []
    else:
        clauses = list(_clauses(auxiliary, rest))
    for clause in clauses:
        yield from _fill_clause(clause, auxiliary, preposition, filler)

    if not rest:
        return
    if preposition:
        if auxiliary in BE and not clauses:
            yield from _without_main_verb(auxiliary, rest, preposition, filler)
    elif rest[-1] in PREPOSITIONS:
        if not clauses:
            yield from _without_main_verb(auxiliary, rest, [], filler)
    elif auxiliary in BE and rest[0] == "there":
        yield ["there", auxiliary, *filler, *rest[1:]]
    else:
        if auxiliary not in DO or not clauses:
            # The asking phrase may be the subject, as in "Who has won?".
            yield [*filler, auxiliary, *rest]
        if auxiliary in BE and (rest[0] in DETERMINERS or not rest[0].islower()):
            # "What is the capital?" also gives "The capital is Lisbon."
            yield [*rest, auxiliary, *filler]


def _fill_clause(
    clause: _Clause, auxiliary: str, preposition: Words, filler: Words
) -> Iterator[Words]:
    """Yield the clause with the answer in each place that the asking phrase can have come from."""
    opening = [*clause.subject, *clause.verb]
    tail = clause.tail
    if tail and tail[-1] in PREPOSITIONS:
        yield [*opening, *tail, *filler]
        return
    if preposition:
        yield [*opening, *tail, *preposition, *filler]
        return
    # A passive verb takes no object, unless it is one such as "was called".
    main_verb = clause.verb[-1]
    if auxiliary not in BE or main_verb in _NAMING_VERBS or main_verb.endswith("ing"):
        gaps = _object_gaps(tail)
    else:
        gaps = _gaps_after_prepositions(tail)
    for gap in gaps:
        yield [*opening, *tail[:gap], *filler, *tail[gap:]]


def _clauses(auxiliary: str, rest: Words) -> Iterator[_Clause]:
    """Yield a clause for each word after the auxiliary that can be the main verb."""
    if rest[:1] == ["not"]:
        return
    if auxiliary in BE:
        tags = ["VBN", "VBG"]
    elif auxiliary in ("has", "have", "had"):
        tags = ["VBN"]
    else:
        tags = ["VB"]

    for position in range(1, len(rest)):
        word = rest[position]
        previous = rest[position - 1]
        is_be = word in ("be", "been")
        has_right_form = is_be or any(english.is_verb_form(word, tag) for tag in tags)
        # People also write "did he went".
        is_common_slip = auxiliary == "did" and english.is_verb_form(word, "VBD")
        if not (has_right_form or is_common_slip) or not _can_end_subject(previous):
            continue

        subject_end = position
        if position > 1 and _is_adverb(previous):
            subject_end = position - 1
        adverbs = rest[subject_end:position]
        if auxiliary not in DO or "not" in adverbs:
            verb = [auxiliary, *adverbs, word]
        elif has_right_form:
            verb = [*adverbs, english.inflect(word, DO[auxiliary])]
        else:
            verb = [*adverbs, word]

        tail = rest[position + 1 :]
        if is_be and tail:
            # The verb goes on, as in "be built".
            verb.append(tail.pop(0))
        yield _Clause(rest[:subject_end], verb, tail)


def _can_end_subject(word: str) -> bool:
    if word == '"':
        return True
    return word not in _NEVER_ENDS_PHRASE and not word.endswith(("'s", "s'"))


def _without_main_verb(
    auxiliary: str, rest: Words, preposition: Words, filler: Words
) -> Iterator[Words]:
    """Yield statements for a question such as "Where was the king from?".

    The auxiliary goes after each word that can end the subject, starting with the last.
    """
    longest_subject = len(rest)
    if rest[-1] in PREPOSITIONS:
        # The question's own last word leads to the answer.
        longest_subject -= 1
        preposition = []
    for subject_end in range(longest_subject, 0, -1):
        subject = rest[:subject_end]
        predicate = rest[subject_end:]
        if subject[-1] in _NEVER_ENDS_PHRASE:
            continue
        if not predicate or _can_open_predicate(predicate[0]):
            yield [*subject, auxiliary, *predicate, *preposition, *filler]


def _can_open_predicate(word: str) -> bool:
    if word in PREPOSITIONS - {"of"} or word in DETERMINERS:
        return True
    return "ADJ" in english.parts_of_speech(word)


def _implied_preposition(question: Question, filler: Words) -> Words:
    """Return the preposition that the answer needs and the question lacks, as "in" for "when"."""
    nouns = {word.lower() for word in question.asking[1:3]}
    if question.word == "when" or (question.word in ("what", "which") and nouns & TIME_NOUNS):
        return ["on"] if _names_a_day(filler[0]) else ["in"]
    if question.word == "how" and question.asking[1:2] == ["long"] and question.rest[0] not in BE:
        return ["for"]
    if question.word == "how" and len(question.asking) == 1:
        return ["through"]
    if question.word == "where":
        return ["in"]
    if question.word == "why":
        return ["because of"]
    return []


def _names_a_day(date: str) -> bool:
    """Say whether a date is one such as "Monday" or "3 May", and not only a month or a year."""
    if date.endswith("day"):
        return True
    parts = date.replace(",", "").split()
    return len(parts) > 1 and any(part.isdecimal() and len(part) <= 2 for part in parts)


def _object_gaps(tail: Sequence[str]) -> list[int]:
    """Return where an object can be missing from the words after the verb.

    That is after a bare preposition, right after the verb, after an infinitive, or at the end.
    """
    after_infinitives = [
        position + 1
        for position in range(1, len(tail))
        if tail[position - 1] == "to" and english.is_verb_form(tail[position], "VB")
    ]
    return list(dict.fromkeys([*_gaps_after_prepositions(tail), 0, *after_infinitives, len(tail)]))


def _gaps_after_prepositions(tail: Sequence[str]) -> list[int]:
    """Return the position after each preposition that lacks its object, as in "for in 1900"."""
    phrase_openers = PREPOSITIONS | {"when", "while"}
    return [
        position
        for position in range(1, len(tail))
        if tail[position - 1] in PREPOSITIONS and tail[position] in phrase_openers
    ]


def _is_adverb(word: str) -> bool:
    return word in ("not", "first", "last") or set(english.parts_of_speech(word)) == {"ADV"}
