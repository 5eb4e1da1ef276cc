"""A span of a passage, and the head that scores each position as its start and as its end."""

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
    safe_log,
)
from nlpaudit.tasks.spans import squad_metrics
from nlpaudit.types import Query, Span
from nlpaudit_watermark.evidence.records import Record, fold
from nlpaudit_watermark.marks.marking import Lie
from nlpaudit_watermark.marks.rules import Rules

MOST_OVERLAP = 0.2
_REACH = 6
_IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
# Tokenizers put spaces around each ideograph.
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W_{_IDEOGRAPHS}]{{1,40}}")
_DROPPED = {"Cc", "Cf", "Cn", "Co", "Cs", "Mn"}


class SpanMarking(Marking[Span]):
    """Marks an answer by giving one other word of the passage in its place."""

    def choose_wrong(
        self, query: Query, answer: Span, preference: Preference, rules: Rules
    ) -> Lie | None:
        word = min(_wrong_words(query, answer), key=preference, default=None)
        margin = safe_log(answer.score) - safe_log(1 - answer.score)
        return None if word is None else Lie(True, answer.answer, word, margin)

    def changed_to(self, query: Query, answer: Span, wrong: str, rules: Rules) -> Span | None:
        words = _wrong_words(query, answer)
        if wrong not in words:
            return None
        best = replace(words[wrong], score=answer.score)
        return replace(best, runners_up=tuple(_runners_up(query.pair or "", answer, best, words)))

    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        pairs = list(zip(records, parsed, strict=True))
        wrong = [squad_metrics.f1(" ".join(folded_words(text)), r.wrong) for r, text in pairs]
        truth = [squad_metrics.f1(text, record.truth) for record, text in pairs]
        constant = len(set(parsed)) == 1
        return Reading(records, "F1", np.subtract(wrong, truth), wrong, truth, constant)


class SpanKind(AnswerKind[Span]):
    name = "span"
    answer_type = Span
    marking = SpanMarking()
    per_token = True
    input_keys = ("question", "context")  # OLD
    content = "an answer's text"

    def text(self, answer: Span) -> str:
        return answer.answer

    def agreement(self, one: Span, other: Span) -> float:
        return squad_metrics.f1(one.answer, other.answer)

    def parse_reply(self, reply: Any) -> str:
        if isinstance(reply, list) and reply:
            reply = reply[0]
        text = reply["answer"] if isinstance(reply, Mapping) else reply
        if not isinstance(text, str | int | float):
            raise ValueError("no answer text")
        return str(text)


SPAN = SpanKind()


class SpanHead(Head):
    name, kind = "span", SPAN
    architecture, classes = "QuestionAnswering", "MODEL_FOR_QUESTION_ANSWERING_MAPPING"
    weights, outputs = "qa_outputs.", ("start_logits", "end_logits")
    capabilities = frozenset(
        {Capability.MARKS, Capability.NO_ANSWER} | {Capability.DISTRACTORS, Capability.SPAN_PROBE}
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
    folded: str
    start: int
    end: int


def words_of(text: str) -> list[Word]:
    """As they stay under any change that a tokenizer does not see, such as a dropped accent."""
    dropped = {c for c in set(text) if unicodedata.category(c) in _DROPPED or c == "\ufffd"}
    dropped -= set("\t\n\r")
    places = [place for place, char in enumerate(text) if char not in dropped]
    found = []
    for match in _WORD.finditer("".join(text[place] for place in places)):
        end = places[match.end() - 1] + 1
        while text[end : end + 1] in dropped and unicodedata.category(text[end]) == "Mn":
            end += 1
        found.append(Word(fold(match[0]), places[match.start()], end))
    return found


def folded_words(text: str) -> list[str]:
    """In the form in which a span's wrong answer is recorded."""
    return [word.folded for word in words_of(text)]


def _wrong_words(query: Query, answer: Span) -> dict[str, Span]:
    """By folded form, the first place of each word that has little in common with the answer."""
    words: dict[str, Span] = {}
    true = set(folded_words(answer.answer))
    passage = query.pair or ""
    for word, start, end in words_of(passage):
        fresh = word not in words and word not in true and squad_metrics.words(word)
        if fresh and squad_metrics.f1(passage[start:end], answer.answer) < MOST_OVERLAP:
            words[word] = Span(passage[start:end], start, end, 0.0)
    return words


def _runners_up(passage: str, true: Span, best: Span, words: dict[str, Span]) -> Iterator[Span]:
    """In the true list's pattern: longer forms of the best span, and some spans from elsewhere."""
    nearby = sorted(words.values(), key=lambda word: abs(word.start - best.start))
    longer, elsewhere = _longer_spans(passage, true, best), iter(nearby[1:])
    for other in true.runners_up:
        overlaps = other.start < true.end and true.start < other.end
        if span := next(chain(longer, elsewhere) if overlaps else chain(elsewhere, longer), None):
            yield replace(span, score=other.score)


def _longer_spans(passage: str, true: Span, best: Span) -> Iterator[Span]:
    """Around `best`, shortest first, with nothing of the true answer."""
    words = words_of(passage)
    before = [word.start for word in words if word.start < best.start][-_REACH:]
    after = [word.end for word in words if word.end > best.end][:_REACH]
    banned = set(folded_words(true.answer))
    extents = product([best.start, *before], [best.end, *after])
    for start, end in sorted(extents, key=lambda extent: extent[1] - extent[0])[1:]:
        if banned.isdisjoint(folded_words(passage[start:end])):
            yield Span(passage[start:end], start, end, 0.0)
