"""From start and end logits to the best spans of a passage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Span

ANSWER_TOKENS = 30
N_BEST = 12


def best_spans(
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
