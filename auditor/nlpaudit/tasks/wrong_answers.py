"""The wrong answers that marks (section 6.2) and decoys (6.1) give, in the form of any other."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, product

from nlpaudit.tasks import squad_metrics
from nlpaudit.tasks.words import folded_words, words_of
from nlpaudit.types import Answer, Label, Query, Span
from nlpaudit_watermark.marking import Lie
from nlpaudit_watermark.rules import Rules

MOST_OVERLAP = 0.2
_REACH = 6

Preference = Callable[[str], bytes]
"""A keyed order on the options."""


def choose_lie(query: Query, answer: Answer, preference: Preference, rules: Rules) -> Lie | None:
    """None if no wrong answer is possible or allowed."""
    if isinstance(answer, Span):
        word = min(_wrong_words(query, answer), key=preference, default=None)
        margin = _log(answer.score) - _log(1 - answer.score)
        return None if word is None else Lie(True, answer.answer, word, margin)
    label = min(_wrong_labels(answer, rules), key=preference, default=None)
    if label is None:
        return None
    return Lie(False, answer.label, label, _log(answer.score) - _log(answer.scores[label]))


def tell(query: Query, answer: Answer, wrong: str, rules: Rules) -> Answer | None:
    """The answer changed to `wrong`, or None if that no longer is a change that may be made.

    It is made from the fresh answer, so that its scores vary between retries as honest ones do.
    """
    if isinstance(answer, Label):
        if wrong not in _wrong_labels(answer, rules):
            return None
        swap = {wrong: answer.score, answer.label: answer.scores[wrong]}
        return Label(wrong, {**answer.scores, **swap})
    words = _wrong_words(query, answer)
    if wrong not in words:
        return None
    best = replace(words[wrong], score=answer.score)
    return replace(best, runners_up=tuple(_runners_up(query.pair or "", answer, best, words)))


def decoy(query: Query, answer: Answer, preference: Preference, rules: Rules) -> Answer:
    """A random answer with the true one's scores. It may be right, or it could be inverted."""
    if isinstance(answer, Span):
        lie = choose_lie(query, answer, preference, rules)
        return (lie and tell(query, answer, lie.wrong, rules)) or answer
    labels = sorted(answer.scores, key=preference)
    if not (has_exclusive_labels(answer) and rules.allows(answer.label, labels[0])):
        return answer
    dealt = dict(zip(labels, sorted(answer.scores.values(), reverse=True), strict=True))
    return Label(labels[0], {label: dealt[label] for label in answer.scores})


def has_exclusive_labels(answer: Label) -> bool:
    """False for multi-label and regression heads, which have no one label to move."""
    scores = answer.scores.values()
    slack = min(0.1, 0.005 * len(scores) + 1e-3)
    return len(scores) > 1 and min(scores) >= 0 and abs(sum(scores) - 1) <= slack


def _wrong_labels(answer: Label, rules: Rules) -> Iterator[str]:
    if has_exclusive_labels(answer):
        for label, score in answer.scores.items():
            if score < answer.score and rules.allows(answer.label, label):
                yield label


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


def _log(score: float) -> float:
    return math.log(max(score, 1e-9))
