"""Answering a question with a span of a passage, as in SQuAD."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.errors import InputError
from nlpaudit.tasks.base import Disclosure, Floats, PaperSetup, Task
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.queries import PassageQueries
from nlpaudit.tasks.spans import squad_metrics
from nlpaudit.tasks.spans.answer import SpanHead
from nlpaudit.types import Query, Span

NO_ANSWER = "no answer"
ANSWER_TOKENS = 30
N_BEST = 12
_PASSAGE = "The bridge was finished in 1932. It is made of steel, and it crosses the harbour."


class SpanQa(PassageQueries, Task[Span]):
    name = "qa"
    head_type = SpanHead
    fields = Fields(
        text=("question", "query", "text"),
        pair=("context", "passage", "paragraph", "text_pair"),
        label=("answers", "answer", "answer_text", "label"),
    )
    paper = PaperSetup(train_size=87_599, batch_size=32, learning_rate=5e-5)
    truncates = False
    metric, agreement_is = "F1", "F1"
    samples = (
        Query("When was the bridge finished?", _PASSAGE),
        Query("What is the bridge made of?", _PASSAGE),
        Query("Who wrote the school's first cookery book?", _PASSAGE),
    )

    def __init__(self, no_answer: bool = False) -> None:
        self.head = SpanHead(no_answer=no_answer)
        self.refusal = NO_ANSWER if no_answer else None

    @classmethod
    def of(cls, head: SpanHead) -> "SpanQa":
        return cls(head.no_answer)

    def public_start(self) -> str:
        return "deepset/tinyroberta-squad2"

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        return tokenizer.windows(query.text, query.pair or "")

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Span:
        return _best_spans(query.pair or "", windows, logits, self.refusal is not None)

    def parse_reply(self, query: Query, reply: Any) -> Span:
        if isinstance(reply, Span):
            reply = reply.to_json()
        elif isinstance(reply, list) and reply:
            reply = reply[0]
        fields = reply if isinstance(reply, Mapping) else {"answer": reply}
        answer, passage = fields.get("answer", fields), query.pair or ""
        if not isinstance(answer, str | None):
            raise ValueError(f"{str(reply)[:60]!r} holds no answer text")
        answer, start = (answer or "").strip(), fields.get("start")
        if not isinstance(start, int) or start < 0 or not passage.startswith(answer, start):
            start = passage.find(answer)
        if start < 0:
            raise ValueError(f"the answer {answer[:40]!r} is not in its passage")
        score = fields.get("score")
        return Span(answer, start, start + len(answer), 1.0 if score is None else float(score))

    def disclose(self, answer: Span, disclosure: Disclosure) -> Span:
        """As in the paper, a thief gets the answer's text and nothing else."""
        return Span(answer.answer, 0, 0, 1.0)

    def targets(self, query: Query, windows: Sequence[Window], answer: Span) -> list[Floats | None]:
        if not answer.answer:
            return [np.zeros(2, np.float32) if self.refusal else None for _ in windows]
        start = locate_answer(answer.answer, query)
        if start < 0:
            return [None] * len(windows)
        return [_positions(window, start, start + len(answer.answer)) for window in windows]

    def outcome(self, answer: Span) -> str:
        return "answered" if answer.answer else NO_ANSWER

    def exact_agreement(self, reference: Sequence[Span], answers: Sequence[Span]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [squad_metrics.exact_match(one.answer, other.answer) for one, other in pairs]

    def baseline(self, reference: Sequence[Span]) -> list[float]:
        usual = Counter(span.answer for span in reference).most_common(1)[0][0]
        return [squad_metrics.f1(span.answer, usual) for span in reference]

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Span], label_map: Mapping[str, str]
    ) -> Truths:
        values = [gold_answers(example) for example in examples]
        if all(not value for value in values):
            # A test file has an empty list for every question: no labels, not "no answer".
            return Truths([None] * len(examples))
        given = [(e.query, v) for e, v in zip(examples, values, strict=True) if v and e.query]
        inside = sum(value[0].lower() in query.texts[-1].lower() for query, value in given)
        doubt = "Most of the file's answers are not in their passage. Check --label-column."
        return Truths(values, [doubt] if inside * 2 < len(given) else [])

    def correctness(self, answer: Span, truth: Any) -> float:
        return max(squad_metrics.f1(answer.answer, gold) for gold in _scorable(truth))

    def exact_correctness(self, answer: Span, truth: Any) -> float:
        return max(squad_metrics.exact_match(answer.answer, gold) for gold in _scorable(truth))

    def group(self, truth: Any) -> str:
        return "answerable" if truth else "unanswerable"

    def describe(self, answer: Span) -> str:
        return f"{answer.answer or NO_ANSWER} ({answer.score:.3f})"


def gold_answers(example: Example) -> tuple[str, ...] | None:
    """The accepted answers: none for an unanswerable question, and None for an unlabelled one."""
    cell = example.label
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        # A list or an object that was saved into a CSV cell.
        try:
            cell = ast.literal_eval(cell)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return (cell,)
    if isinstance(cell, Mapping):
        cell = cell.get("text", cell)
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return None
    items = cell if isinstance(cell, list) else [cell]
    texts = [item.get("text") if isinstance(item, Mapping) else item for item in items]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise InputError(
            f"The answers on {example.place} are not text. "
            'Write them as ["..."] or [{"text": "..."}], or give --label-column.'
        )
    return tuple(str(text) for text in texts if text != "")


def _scorable(truth: Sequence[str]) -> list[str]:
    return [gold for gold in truth if squad_metrics.words(gold)] or [""]


def locate_answer(answer: str, query: Query) -> int:
    """Where the answer is in the passage. Of several places, the one among the question's words."""
    passage, asked = query.pair or "", set(squad_metrics.words(query.text))
    places: list[int] = []
    start = passage.find(answer)
    while start >= 0 and len(places) < 100:
        places.append(start)
        start = passage.find(answer, start + 1)

    def fit(start: int) -> tuple[bool, int]:
        end = start + len(answer)
        whole = not (passage[start - 1 : start].isalnum() or passage[end : end + 1].isalnum())
        return whole, len(asked & set(squad_metrics.words(passage[max(0, start - 80) : end + 80])))

    return max(places, key=fit, default=-1)


def _positions(window: Window, start: int, end: int) -> Floats:
    """The answer's first and last position, or the first position if the window lacks it."""
    covered = [
        position
        for position, (left, right) in zip(window.passage, window.offsets, strict=True)
        if left < end and right > start
    ]
    whole = covered and window.offsets[0][0] <= start and end <= window.offsets[-1][1]
    return np.array([covered[0], covered[-1]] if whole else [0, 0], np.float32)


def _best_spans(
    passage: str, windows: Sequence[Window], logits: Sequence[Floats], no_answer: bool
) -> Span:
    """The best span, carrying the next best. Each `logits` is (positions, 2).

    Spans grow to whole words, and spans with the same text pool their probability. The first
    position stands for "no answer", and the window that believes it least decides.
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
            if known := pooled.get(key):
                # Overlapping windows can each be sure of the same text.
                pooled[key] = replace(known, score=known.score + span.score)
            else:
                pooled[key] = span
    spans = list(pooled.values())
    if no_answer or not spans:
        spans.append(Span("", 0, 0, refusal))
    ranked = sorted(spans, key=lambda span: -span.score)[:N_BEST]
    best, *others = (replace(span, score=min(1.0, span.score)) for span in ranked)
    return replace(best, runners_up=tuple(others))


def _window_spans(passage: str, window: Window, chances: Floats) -> Iterator[Span]:
    count = len(chances)
    if not count:
        return
    lasts = np.arange(count)[:, None] + np.arange(ANSWER_TOKENS)
    joint = (chances[:, :1] * np.append(chances[:, 1], np.zeros(ANSWER_TOKENS))[lasts]).ravel()
    top = np.argpartition(-joint, N_BEST)[:N_BEST]
    for index in sorted(top.tolist(), key=lambda index: (-joint[index], index)):
        first, extra = divmod(index, ANSWER_TOKENS)
        if first + extra < count:
            start = window.words[first][0]
            text = passage[start : window.words[first + extra][1]]
            if answer := text.strip():
                start += len(text) - len(text.lstrip())
                yield Span(answer, start, start + len(answer), float(joint[index]))
