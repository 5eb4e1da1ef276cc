"""Turns a question and an answer into a statement.

The paper applies 50 rules to a parse. There is no parser here: wherever the words allow several
readings, each gives a statement, and a language model picks among them.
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

TIMES = {"year", "years", "month", "decade", "century", "day", "date", "time", "period", "era"}
_MOST_READINGS = 8
_NEVER_LAST = DETERMINERS | PREPOSITIONS | english.LINKS | {",", '"', "("}
_NAMING = {"called", "named", "termed", "considered", "dubbed", "nicknamed", "call", "become"}
_MEASURES = {"old", "tall", "high", "wide", "deep"}


@dataclass(frozen=True)
class Question:
    lead: Words
    """What comes before the asking phrase, such as "According to Hume,"."""
    preposition: Words
    asking: Words
    """Such as "what year" or "how many goals"."""
    rest: Words

    @property
    def word(self) -> str:
        return self.asking[0].lower()


def readings(words: Words) -> Iterator[Question]:
    """One for each place where the asking phrase can end."""
    places = [i for i, word in enumerate(words) if word.lower() in english.ASKING]
    if not places:
        return
    # In "When the war ended, who ruled?" and "The man who won was what?", the later word asks.
    opening = [i for i in places if i == 0 or words[i - 1].lower() in PREPOSITIONS | {","}]
    clause = words[0].lower() == "when" and words[1:2] and words[1] not in AUXILIARIES
    start = places[-1] if clause or not opening else opening[0]
    before = start - (start > 0 and words[start - 1].lower() in PREPOSITIONS)
    for end in _phrase_ends(words, start):
        yield Question(words[:before], words[before:start], words[start:end], words[end:])


def statements(question: Question, answer: str) -> list[Words]:
    """In each, the answer is one item, and the other words keep their case."""
    filler = _filler(question, answer)
    lead, rest = question.lead, question.rest
    inverted = bool(rest) and rest[0] in AUXILIARIES
    fronted = not lead or lead[-1] == "," or lead[0].lower() in PREPOSITIONS | {"other", "aside"}
    if not (inverted and fronted):
        bodies = [[*question.preposition, *filler, *rest]]
    else:
        bodies = list(_uninverted(question, filler))
        lead = lead and [*lead[: len(lead) - (lead[-1] == ",")], ","]
    return [[*lead, *body] for body in bodies[:_MOST_READINGS]]


def _phrase_ends(words: Words, start: int) -> list[int]:
    word, first = words[start].lower(), start + 1
    if word not in ("what", "which", "whose", "how"):
        return [first]
    if word == "how" and first < len(words) and words[first] not in AUXILIARIES:
        first += 1
    if start > 1 and words[first : first + 1] and words[first] in _NEVER_LAST - {"of"}:
        return [first]
    ends: list[int] = []
    for end in range(first, len(words)):
        current = words[end]
        if current in AUXILIARIES or current == ",":
            return [*ends, end]
        verb = any(english.is_form(current, tag) for tag in ("VBD", "VBZ", "VBP"))
        if verb and words[end - 1] not in _NEVER_LAST and words[end + 1 : end + 2] != ["of"]:
            ends.append(end)
            if set(english.classes(current)) == {"VERB"} and end > start + 1:
                later = [i for i in range(end, len(words)) if words[i] in DO]
                return ends + later[:1]
    return ends if ends and start < 2 else [len(words)]


def _filler(question: Question, answer: str) -> Words:
    """The answer as it takes the asking phrase's place."""
    word, noun = question.word, question.asking[1:]
    if word == "whose":
        return [f"{answer}'s", *noun]
    if word == "how" and noun[:1] in (["many"], ["much"]):
        return (
            [answer, *noun[1:]] if not {" ", "-"} & set(answer) or noun[1:2] == ["of"] else [answer]
        )
    if word == "how" and noun[:1] == ["old"]:
        return [answer]
    if word == "how" and noun and noun[0] in _MEASURES:
        return [answer, noun[0]]
    if noun[:2] in (["percentage", "of"], ["percent", "of"], ["proportion", "of"]):
        return [answer, *noun[1:]]
    modifiers = [n for n, part in enumerate(noun) if n and part in PREPOSITIONS - {"of"}]
    return [answer, *noun[modifiers[0] :]] if modifiers else [answer]


def _uninverted(question: Question, filler: Words) -> Iterator[Words]:
    auxiliary, *rest = question.rest
    preposition = [word.lower() for word in question.preposition] or _implied(question, filler)
    clauses = list(_clauses(auxiliary, rest))
    if auxiliary in BE and not any(english.is_form(word, "VBN") for word in rest):
        clauses = []
    for subject, verb, tail in clauses:
        if tail and tail[-1] in PREPOSITIONS:
            yield [*subject, *verb, *tail, *filler]
        elif preposition:
            yield [*subject, *verb, *tail, *preposition, *filler]
        elif auxiliary not in BE or verb[-1] in _NAMING or verb[-1].endswith("ing"):
            yield from ([*subject, *verb, *tail[:n], *filler, *tail[n:]] for n in _gaps(tail))
        else:
            yield from ([*subject, *verb, *tail[:n], *filler, *tail[n:]] for n in _stranded(tail))
    if not rest:
        return
    if preposition:
        if auxiliary in BE and not clauses:
            yield from _placed(auxiliary, rest, preposition, filler)
    elif rest[-1] in PREPOSITIONS:
        if not clauses:
            yield from _placed(auxiliary, rest, [], filler)
    elif auxiliary in BE and rest[0] == "there":
        yield ["there", auxiliary, *filler, *rest[1:]]
    else:
        if auxiliary not in DO or not clauses:
            yield [*filler, auxiliary, *rest]
        if auxiliary in BE and (rest[0] in DETERMINERS or not rest[0].islower()):
            yield [*rest, auxiliary, *filler]


def _clauses(auxiliary: str, rest: Words) -> Iterator[tuple[Words, Words, Words]]:
    """Subject, verb and what follows, for each word that can be the main verb."""
    tags = ("VBN", "VBG") if auxiliary in BE else ("VBN",) if auxiliary[:2] == "ha" else ("VB",)
    for place in range(1, len(rest)):
        word = rest[place]
        fits = any(english.is_form(word, tag) for tag in tags) or word in ("be", "been")
        # People write "did he went".
        slip = auxiliary == "did" and english.is_form(word, "VBD")
        if not (fits or slip) or rest[place - 1] in _NEVER_LAST - {'"'}:
            continue
        if rest[place - 1].endswith(("'s", "s'")) or rest[0] == "not":
            continue
        cut = place - (place > 1 and _is_adverb(rest[place - 1]))
        if auxiliary in DO and "not" not in rest[cut:place]:
            verb = [*rest[cut:place], english.inflect(word, DO[auxiliary]) if fits else word]
        else:
            verb = [auxiliary, *rest[cut : place + 1]]
        end = place + 1 + (word in ("be", "been") and place + 1 < len(rest))
        yield rest[:cut], [*verb, *rest[place + 1 : end]], rest[end:]


def _placed(auxiliary: str, rest: Words, preposition: Words, filler: Words) -> Iterator[Words]:
    """For a question with no main verb, such as "Where was the king from?"."""
    stranded = rest[-1] in PREPOSITIONS
    for cut in range(len(rest) - stranded, 0, -1):
        after = rest[cut] if cut < len(rest) else ""
        opens = after in PREPOSITIONS - {"of"} or after in DETERMINERS
        if rest[cut - 1] not in _NEVER_LAST and (
            not after or opens or "ADJ" in english.classes(after)
        ):
            yield [*rest[:cut], auxiliary, *rest[cut:], *([] if stranded else preposition), *filler]


def _implied(question: Question, filler: Words) -> Words:
    noun = {word.lower() for word in question.asking[1:3]}
    if question.word == "when" or (question.word in ("what", "which") and noun & TIMES):
        return ["on" if _has_day(filler[0]) else "in"]
    if question.word == "how" and question.asking[1:2] == ["long"] and question.rest[0] not in BE:
        return ["for"]
    if question.word == "how" and len(question.asking) == 1:
        return ["through"]
    return {"where": ["in"], "why": ["because of"]}.get(question.word, [])


def _has_day(date: str) -> bool:
    parts = date.replace(",", "").split()
    return date.endswith("day") or (len(parts) > 1 and any(_is_day(part) for part in parts))


def _is_day(part: str) -> bool:
    return part.isdecimal() and len(part) <= 2


def _gaps(tail: Sequence[str]) -> list[int]:
    """Where an object can be missing: after the verb, a later verb, or a bare preposition."""
    verbs = [n + 1 for n in range(1, len(tail)) if tail[n - 1] == "to"]
    verbs = [n for n in verbs if english.is_form(tail[n - 1], "VB")]
    return list(dict.fromkeys([*_stranded(tail), 0, *verbs, len(tail)]))


def _stranded(tail: Sequence[str]) -> list[int]:
    ends = PREPOSITIONS | {"when", "while"}
    return [n for n in range(1, len(tail)) if tail[n - 1] in PREPOSITIONS and tail[n] in ends]


def _is_adverb(word: str) -> bool:
    return word in ("not", "first", "last") or set(english.classes(word)) == {"ADV"}
