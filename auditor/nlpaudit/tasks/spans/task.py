"""This module defines the task of answering a question with a span of a passage, as in SQuAD."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.data.examples import Fields
from nlpaudit.tasks.base import NO_ANSWER, Disclosure, Floats, PaperSetup, Task
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.queries import PassageQueries
from nlpaudit.tasks.spans import squad_metrics
from nlpaudit.tasks.spans.answer import SpanHead
from nlpaudit.tasks.spans.scoring import SpanComparison, SpanGrading
from nlpaudit.types import Query, Span

ANSWER_TOKENS = 30
"""An answer has at most this many tokens, the `max_answer_length` of BERT's SQuAD script."""
N_BEST = 12
"""This many of the best spans are kept from each window, and then from the whole passage.

It is what transformers 4.57's pipeline keeps from a window when it is asked for one answer: `top_k
* 2 + 10`. Spans with the same text pool their scores, so the number can change which wins.
"""
_MOST_PLACES = 100
"""At most this many occurrences of an answer are compared, which bounds the time taken."""
_NEARBY_CHARS = 80
"""A question's words are looked for within this many characters of an answer.

It is a judgement: about one sentence. A wider range would make occurrences look more alike.
"""
_PASSAGE = "The bridge was finished in 1932. It is made of steel, and it crosses the harbour."


class SpanQa(Task[Span]):
    """This task finds the answer to a question in a passage, which it reads in windows."""

    name = "qa"
    head_type = SpanHead
    fields = Fields(
        text=("question", "query", "text"),
        pair=("context", "passage", "paragraph", "text_pair"),
        label=("answers", "answer", "answer_text", "label"),
    )
    samples = (
        Query("When was the bridge finished?", _PASSAGE),
        Query("What is the bridge made of?", _PASSAGE),
        Query("Who wrote the school's first cookery book?", _PASSAGE),
    )
    paper = PaperSetup(train_size=87_599, batch_size=32, learning_rate=5e-5)
    queries = PassageQueries()
    comparison = SpanComparison()
    grading = SpanGrading()
    long_queries = True
    truncates = False

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        return tokenizer.windows(query.text, query.pair or "")

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Span:
        return _best_spans(query.pair or "", windows, logits, self.head.no_answer)

    def parse_reply(self, query: Query, reply: Any) -> Span:
        if isinstance(reply, Span):
            reply = reply.to_json()
        elif isinstance(reply, list) and reply:
            reply = reply[0]
        fields = reply if isinstance(reply, Mapping) else {"answer": reply}
        answer = fields.get("answer", fields)
        if not isinstance(answer, str | None):
            raise ValueError(f"{str(reply)[:60]!r} holds no answer text")
        answer = (answer or "").strip()
        passage = query.pair or ""
        start = fields.get("start")
        if not isinstance(start, int) or start < 0 or not passage.startswith(answer, start):
            start = passage.find(answer)
        if start < 0:
            raise ValueError(f"the answer {answer[:40]!r} is not in its passage")
        score = fields.get("score")
        if score is None:
            score = 1.0
        return Span(answer, start, start + len(answer), float(score))

    def disclose(self, answer: Span, disclosure: Disclosure) -> Span:
        """Keep the answer's text and nothing else, which is what the paper's thief gets."""
        return Span(answer.answer, 0, 0, 1.0)

    def targets(self, query: Query, windows: Sequence[Window], answer: Span) -> list[Floats | None]:
        if not answer.answer:
            if not self.head.no_answer:
                return [None] * len(windows)
            # Position 0, as both the start and the end, stands for "no answer".
            return [np.zeros(2, np.float32) for _ in windows]
        start = locate_answer(answer.answer, query)
        if start < 0:
            return [None] * len(windows)
        return [_positions(window, start, start + len(answer.answer)) for window in windows]

    def outcome(self, answer: Span) -> str:
        return "answered" if answer.answer else NO_ANSWER

    def lead(self, window: Window, logits: Floats) -> float:
        """Give the lead of the best span over the next, or over "no answer" if that is allowed."""
        starts, ends = logits[window.passage.start : window.passage.stop].T
        last_tokens = np.arange(len(starts))[:, None] + np.arange(ANSWER_TOKENS)
        padded_ends = np.append(ends, np.full(ANSWER_TOKENS, -np.inf))
        span_logits = (starts[:, None] + padded_ends[last_tokens]).ravel()
        if self.head.no_answer:
            span_logits = np.append(span_logits, logits[0].sum())
        if len(span_logits) < 2:
            return np.inf
        second, best = np.partition(span_logits, -2)[-2:]
        return float(best - second)

    def describe(self, answer: Span) -> str:
        return f"{answer.answer or NO_ANSWER} ({answer.score:.3f})"

    def public_start(self) -> str:
        return "deepset/tinyroberta-squad2"


def locate_answer(answer: str, query: Query) -> int:
    """Find where the answer starts in the passage, or give -1.

    Of several places, it prefers a whole word, and then the one nearest the question's words.
    """
    passage = query.pair or ""
    question_words = set(squad_metrics.words(query.text))
    places: list[int] = []
    start = passage.find(answer)
    while start >= 0 and len(places) < _MOST_PLACES:
        places.append(start)
        start = passage.find(answer, start + 1)

    def fit(start: int) -> tuple[bool, int]:
        end = start + len(answer)
        is_inside_a_word = passage[start - 1 : start].isalnum() or passage[end : end + 1].isalnum()
        nearby = passage[max(0, start - _NEARBY_CHARS) : end + _NEARBY_CHARS]
        return not is_inside_a_word, len(question_words & set(squad_metrics.words(nearby)))

    return max(places, key=fit, default=-1)


def _positions(window: Window, start: int, end: int) -> Floats:
    """Return the answer's first and last position, or position 0 twice if the window lacks it."""
    covered = [
        position
        for position, (left, right) in zip(window.passage, window.offsets, strict=True)
        if left < end and right > start
    ]
    if covered and window.offsets[0][0] <= start and end <= window.offsets[-1][1]:
        return np.array([covered[0], covered[-1]], np.float32)
    return np.zeros(2, np.float32)


def _best_spans(
    passage: str, windows: Sequence[Window], logits: Sequence[Floats], no_answer: bool
) -> Span:
    """Find the best span, with the next best as its runners-up.

    Each window's logits have the shape (positions, 2). Spans grow to whole words, and spans with
    the same text pool their probability. Position 0 stands for "no answer", whose score is the
    lowest that any window gives it, since the answer need be in only one window.
    """
    pooled: dict[str, Span] = {}
    refusal = 1.0
    for window, scores in zip(windows, logits, strict=True):
        allowed = scores[[0, *window.passage]].astype(np.float64)
        chances = np.exp(allowed - allowed.max(axis=0))
        chances /= chances.sum(axis=0)
        refusal = min(refusal, float(chances[0].prod()))
        for span in _window_spans(passage, window, chances[1:]):
            key = span.answer.lower()
            if earlier := pooled.get(key):
                # Overlapping windows can each be sure of the same text.
                pooled[key] = replace(earlier, score=earlier.score + span.score)
            else:
                pooled[key] = span
    spans = list(pooled.values())
    if no_answer or not spans:
        spans.append(Span("", 0, 0, refusal))
    ranked = sorted(spans, key=lambda span: -span.score)[:N_BEST]
    best, *others = (replace(span, score=min(1.0, span.score)) for span in ranked)
    return replace(best, runners_up=tuple(others))


def _window_spans(passage: str, window: Window, chances: Floats) -> Iterator[Span]:
    """Yield a window's likeliest spans, best first.

    `chances` has a row for each token of the passage, with its probabilities of being the answer's
    start and end.
    """
    count = len(chances)
    if not count:
        return
    # The table has a row for each first token, and a column for each number of further tokens.
    last_tokens = np.arange(count)[:, None] + np.arange(ANSWER_TOKENS)
    end_chances = np.append(chances[:, 1], np.zeros(ANSWER_TOKENS))
    joint = (chances[:, :1] * end_chances[last_tokens]).ravel()
    likeliest = np.argpartition(-joint, N_BEST)[:N_BEST]
    for index in sorted(likeliest.tolist(), key=lambda index: (-joint[index], index)):
        first, further = divmod(index, ANSWER_TOKENS)
        if first + further >= count:
            continue
        start = window.words[first][0]
        text = passage[start : window.words[first + further][1]]
        if answer := text.strip():
            start += len(text) - len(text.lstrip())
            yield Span(answer, start, start + len(answer), float(joint[index]))
