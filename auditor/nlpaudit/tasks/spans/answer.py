"""This module marks and parses answers that are spans of a passage, and defines their head."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from nlpaudit.tasks.answer_kind import (
    AnswerKind,
    Capability,
    Floats,
    Head,
    Marking,
    Preference,
    Reading,
    Relocation,
    safe_log,
)
from nlpaudit.tasks.spans import squad_metrics
from nlpaudit.types import Query, Span
from nlpaudit_watermark.evidence.records import Record, fold
from nlpaudit_watermark.marks.marking import WrongAnswer
from nlpaudit_watermark.marks.rules import Rules

MOST_OVERLAP = 0.2
"""A wrong answer's F1 with the true one stays below this, so that a test can tell them apart.

A higher bound would allow more wrong answers, but a true reply would partly match them.
"""
_REACH = 6
"""A made-up runner-up extends a wrong answer by at most this many words on each side.

It is a judgement. A longer reach offers more runners-up, but less plausible ones.
"""
_IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
# Tokenizers put spaces around each ideograph.
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]{{1,40}}")
_INVISIBLE_CATEGORIES = {"Cc", "Cf", "Cn", "Co", "Cs", "Mn"}


class SpanMarking(Marking[Span]):
    """This marks an answer by replacing it with one other word of the passage."""

    def choose_wrong(
        self, query: Query, answer: Span, preference: Preference, rules: Rules
    ) -> WrongAnswer | None:
        word = min(_wrong_words(query, answer), key=preference, default=None)
        if word is None:
            return None
        margin = safe_log(answer.score) - safe_log(1 - answer.score)
        return WrongAnswer(True, answer.answer, word, margin)

    def changed_to(self, query: Query, answer: Span, wrong: str, rules: Rules) -> Span | None:
        words = _wrong_words(query, answer)
        if wrong not in words:
            return None
        best = replace(words[wrong], score=answer.score)
        return replace(best, runners_up=tuple(_runners_up(query.pair or "", answer, best, words)))

    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        on_wrong = []
        on_truth = []
        for record, text in zip(records, parsed, strict=True):
            on_wrong.append(squad_metrics.f1(" ".join(folded_words(text)), record.wrong))
            on_truth.append(squad_metrics.f1(text, record.truth))
        leanings = np.subtract(on_wrong, on_truth)
        is_constant = len(set(parsed)) == 1
        return Reading(records, "F1", leanings, on_wrong, on_truth, is_constant)


class SpanKind(AnswerKind[Span]):
    """This kind of answer is a span of the passage. It can be marked, but not signed."""

    name = "span"
    answer_type = Span
    marking = SpanMarking()
    per_token = True
    content = "an answer's text"

    def text(self, answer: Span) -> str:
        return answer.answer

    def agreement(self, first: Span, second: Span) -> float:
        return squad_metrics.f1(first.answer, second.answer)

    def relocated(self, answer: Span, text: str, extent_in_text: Relocation) -> Span:
        runners_up = tuple(self.relocated(span, text, extent_in_text) for span in answer.runners_up)
        if not answer.answer:
            return replace(answer, runners_up=runners_up)
        start, end = extent_in_text(answer.start, answer.end)
        return Span(text[start:end], start, end, answer.score, runners_up)

    def parse_reply(self, reply: Any) -> str:
        if isinstance(reply, list) and reply:
            reply = reply[0]
        text = reply["answer"] if isinstance(reply, Mapping) else reply
        if not isinstance(text, str | int | float):
            raise ValueError("no answer text")
        return str(text)


SPAN = SpanKind()


class SpanHead(Head):
    """This head scores each position as the start and as the end of the answer."""

    name = "span"
    kind = SPAN
    architecture = "QuestionAnswering"
    classes = "MODEL_FOR_QUESTION_ANSWERING_MAPPING"
    weights = "qa_outputs."
    outputs = ("start_logits", "end_logits")
    capabilities = frozenset(
        {
            Capability.MARKS,
            Capability.NO_ANSWER,
            Capability.DISTRACTORS,
            Capability.SPAN_PROBE,
            Capability.LOSS,
        }
    )
    description = "an extractive question-answering model"

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        return cls(no_answer=config.get("no_answer") is True)

    @property
    def columns(self) -> tuple[str, ...]:
        return "start", "end"

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        from torch.nn.functional import cross_entropy

        logits = logits.masked_fill(mask.unsqueeze(-1) == 0, -math.inf)
        places = logits.new_tensor(np.stack(targets)).long()
        return cross_entropy(logits, places, reduction="none").mean(dim=1)


class Word(NamedTuple):
    """A word has its characters in the text, and the folded form in which words are compared."""

    folded: str
    start: int
    end: int


def words_of(text: str) -> list[Word]:
    """Split a text into words, in a way that does not depend on what a tokenizer ignores.

    A lost accent or an invisible character leaves the folded words the same.
    """
    invisible = {
        char
        for char in set(text) - set("\t\n\r")
        if unicodedata.category(char) in _INVISIBLE_CATEGORIES or char == "\ufffd"
    }
    places = [place for place, char in enumerate(text) if char not in invisible]
    words = []
    for match in _WORD.finditer("".join(text[place] for place in places)):
        end = places[match.end() - 1] + 1
        # Accents on a word's last letter belong to the word.
        while end < len(text) and unicodedata.category(text[end]) == "Mn":
            end += 1
        words.append(Word(fold(match[0]), places[match.start()], end))
    return words


def folded_words(text: str) -> list[str]:
    """List a text's words in the form in which a span's wrong answer is recorded."""
    return [word.folded for word in words_of(text)]


def _wrong_words(query: Query, answer: Span) -> dict[str, Span]:
    """Find the words of the passage that have little in common with the answer.

    The result maps each word's folded form to the span where it first appears.
    """
    passage = query.pair or ""
    true_words = set(folded_words(answer.answer))
    words: dict[str, Span] = {}
    for word, start, end in words_of(passage):
        # SQuAD's metric ignores articles, so one of those could not be told from no answer.
        if word in words or word in true_words or not squad_metrics.words(word):
            continue
        if squad_metrics.f1(passage[start:end], answer.answer) < MOST_OVERLAP:
            words[word] = Span(passage[start:end], start, end, 0.0)
    return words


def _runners_up(passage: str, true: Span, best: Span, words: dict[str, Span]) -> Iterator[Span]:
    """Make up runners-up for the wrong answer `best`, in the pattern of the true ones.

    A true runner-up that overlaps the true answer becomes a longer span around `best`. Any other
    becomes a word near `best`. Each keeps its score.
    """
    nearest_first = sorted(words.values(), key=lambda word: abs(word.start - best.start))
    longer = _longer_spans(passage, true, best)
    elsewhere = iter(nearest_first[1:])
    for runner_up in true.runners_up:
        overlaps = runner_up.start < true.end and true.start < runner_up.end
        candidates = chain(longer, elsewhere) if overlaps else chain(elsewhere, longer)
        if span := next(candidates, None):
            yield replace(span, score=runner_up.score)


def _longer_spans(passage: str, true: Span, best: Span) -> Iterator[Span]:
    """Give spans around `best`, shortest first, that hold nothing of the true answer."""
    words = words_of(passage)
    before = [word.start for word in words if word.start < best.start][-_REACH:]
    after = [word.end for word in words if word.end > best.end][:_REACH]
    banned = set(folded_words(true.answer))
    extents = product([best.start, *before], [best.end, *after])
    shortest_first = sorted(extents, key=lambda extent: extent[1] - extent[0])
    # The shortest of all is `best` itself.
    for start, end in shortest_first[1:]:
        if banned.isdisjoint(folded_words(passage[start:end])):
            yield Span(passage[start:end], start, end, 0.0)
