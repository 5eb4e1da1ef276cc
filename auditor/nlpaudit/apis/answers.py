"""This module writes a guarded answer as JSON, in the forms that several APIs share.

Every form is made from the answer as the guard left it, so that no route shows the true one. Every
score passes through 32 bits, or its last digits would show that the guard had changed it.
"""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.apis.serving import JsonObject
from nlpaudit.tasks.answer_kind import AnswerKind, Floats, Served
from nlpaudit.tasks.classification.answer import LABEL, SCORE_FUNCTIONS, guarded_logits
from nlpaudit.tasks.embedding.answer import EMBEDDING, to_unit_length
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.tasks.tagging.answer import TAGS
from nlpaudit.types import Label, Span
from nlpaudit.types.retrieval import Embedding, Relevance
from nlpaudit.types.tags import DEFAULT_STRATEGY, OUTSIDE, Tags

_UNIT_TOLERANCE = 1e-3
"""A squared length this near 1 counts as 1. It allows for rounding in a half-precision model."""


@dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """A request asks for this form of its answers.

    Each kind of answer reads only its own options.
    """

    function: str | None = None
    """This names a function to apply to the logits, in place of the model's own."""
    max_answer_len: int | None = None
    count_tokens: Callable[[str], int] = len
    may_decline: bool = True
    """This allows the empty answer among a question's spans."""
    aggregation_strategy: str | None = None
    ignore_labels: Sequence[str] | None = None
    dimensions: int | None = None
    """Only this many of a vector's first numbers are given."""
    normalise: bool | None = None
    """This says whether to scale a vector to length 1. None leaves that to the model."""


class ScoredLabel(JsonObject):
    """This is a label with its score."""

    label: str
    score: float


class ScoredSpan(JsonObject):
    """This is an answer to a question, with its place in the context and its score."""

    answer: str
    start: int
    end: int
    score: float


class ScoredEntity(JsonObject):
    """A single token has `entity` and `index` in place of `entity_group`."""

    entity_group: str
    word: str
    start: int
    end: int
    score: float


def as_json_list(kind: AnswerKind[Any], served: Served[Any], options: AnswerOptions) -> list[Any]:
    """Write one answer as a list: of labels or spans, best first, of entities, or of numbers."""
    return _LIST_WRITERS[kind](served, options)


def raw_outputs(kind: AnswerKind[Any], served: Served[Any]) -> Any:
    """Return the row of network outputs that gives the guarded answer: logits, or a vector.

    A kind with outputs for each token has no such row.
    """
    return _RAW_OUTPUTS[kind](served)


def vector(served: Served[Embedding], options: AnswerOptions) -> Floats:
    """Cut an embedding to the size that was asked for, and then scale it."""
    whole = np.array(served.answer.embedding, np.float32)
    cut = whole[: options.dimensions]
    normalise = options.normalise
    if normalise is None:
        had_length_one = abs(float(whole @ whole) - 1) < _UNIT_TOLERANCE
        normalise = had_length_one and len(cut) < len(whole)
    return to_unit_length(cut) if normalise else cut


def as_base64(numbers: Floats) -> str:
    """Write a vector as little-endian 32-bit floats, in base64."""
    return base64.b64encode(numbers.astype("<f4").tobytes()).decode()


def ranking(
    kind: AnswerKind[Any], served: Sequence[Served[Any]], raw_scores: bool = False
) -> list[tuple[int, float]]:
    """Return each document's index and score, best first, from a model with one output."""
    logits = [float(raw_outputs(kind, document)[0]) for document in served]
    order = sorted(range(len(logits)), key=lambda index: -logits[index])
    function = "none" if raw_scores else None
    return [(index, _relevance_score(logits[index], function)) for index in order]


def _relevance_score(logit: float, function: str | None) -> float:
    apply = SCORE_FUNCTIONS[function or "sigmoid"]
    return float(apply(np.array([logit], np.float32))[0])


def _labels(served: Served[Label], options: AnswerOptions) -> list[Any]:
    answer = served.answer
    if options.function:
        scores = SCORE_FUNCTIONS[options.function](guarded_logits(served))
    else:
        # Without the 32 bits, a score's last digits would show that the guard had changed it.
        scores = np.array(list(answer.scores.values()), np.float32)
    by_label = dict(zip(answer.scores, scores.astype(np.float32).tolist(), strict=True))
    order = sorted(answer.scores, key=lambda label: (label != answer.label, -answer.scores[label]))
    return [{"label": label, "score": by_label[label]} for label in order]


def _relevance(served: Served[Relevance], options: AnswerOptions) -> list[Any]:
    score = _relevance_score(served.answer.raw_score, options.function)
    return [{"label": served.answer.label, "score": score}]


def _spans(served: Served[Span], options: AnswerOptions) -> list[Any]:
    """List the spans that the options allow. If they allow none, give the best one anyway."""
    longest = options.max_answer_len
    allowed = []
    for span in (served.answer, *served.answer.runners_up):
        if not span.answer and not options.may_decline:
            continue
        if longest is None or options.count_tokens(span.answer) <= longest:
            allowed.append(span)
    return [span.to_json() for span in allowed or [served.answer]]


def _entities(served: Served[Tags], options: AnswerOptions) -> list[Any]:
    ignored = {OUTSIDE} if options.ignore_labels is None else set(options.ignore_labels)
    entities = served.answer.entities(options.aggregation_strategy or DEFAULT_STRATEGY, ignored)
    return [entity.to_json() | {"score": float(np.float32(entity.score))} for entity in entities]


def _numbers(served: Served[Embedding], options: AnswerOptions) -> list[Any]:
    numbers: list[float] = vector(served, options).tolist()
    return numbers


_LIST_WRITERS: dict[AnswerKind[Any], Callable[[Served[Any], AnswerOptions], list[Any]]] = {
    LABEL: _labels,
    RELEVANCE: _relevance,
    SPAN: _spans,
    TAGS: _entities,
    EMBEDDING: _numbers,
}
_RAW_OUTPUTS: dict[AnswerKind[Any], Callable[[Served[Any]], Any]] = {
    LABEL: guarded_logits,
    RELEVANCE: lambda served: [served.answer.raw_score],
    EMBEDDING: lambda served: served.answer.embedding,
}
