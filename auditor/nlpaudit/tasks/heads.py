"""This module lists the heads and the kinds of answer, and looks them up."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from nlpaudit.tasks.answer_kind import AnswerKind, Head, Preference, Rows
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.classification.heads import MultiLabel, Regression, SingleLabel
from nlpaudit.tasks.embedding.answer import EmbeddingHead, SparseHead
from nlpaudit.tasks.reranking.answer import RerankHead
from nlpaudit.tasks.spans.answer import SPAN, SpanHead
from nlpaudit.tasks.tagging.answer import TagHead
from nlpaudit.types import Answer, Query
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.rules import Rules

_HEADS: tuple[type[Head], ...] = (
    RerankHead,
    SingleLabel,
    MultiLabel,
    Regression,
    SpanHead,
    TagHead,
    SparseHead,
    EmbeddingHead,
)
HEADS = {head.name: head for head in _HEADS}
ARCHITECTURES = {head.architecture: head for head in HEADS.values()}
"""This has one head for each architecture.

The classifier heads share an architecture with the reranker's. The last one in `_HEADS` wins, and
that must be a classifier head, whose `from_config` picks among the three. The two embedding heads
share one in the same way.
"""
KINDS = tuple(dict.fromkeys(head.kind for head in HEADS.values()))
KIND_NAMED = {kind.name: kind for kind in KINDS}


def kind_of(answer: Answer) -> AnswerKind[Any]:
    answer_type: type = type(answer)
    return _kind_of_type(answer_type)


@cache
def _kind_of_type(answer_type: type) -> AnswerKind[Any]:
    return next(kind for kind in KINDS if issubclass(answer_type, kind.answer_type))


def score_rows(answer: Answer, columns: Sequence[str]) -> Rows | None:
    """Give the scores that a signature over `columns` moves, or None if the answer lacks them."""
    signing = kind_of(answer).signing
    if signing is None:
        return None
    return signing.score_rows(answer, columns)


def decoy(query: Query, answer: Answer, preference: Preference, rules: Rules) -> Answer:
    """Give a random answer in place of this one, or this one if its kind takes no decoys."""
    marking = kind_of(answer).marking
    if marking is None:
        return answer
    chosen: Answer = marking.decoy(query, answer, preference, rules)
    return chosen


def kind_of_record(record: Record | None) -> AnswerKind[Any]:
    """Give the kind of a ledger's record. Only labels and spans take marks."""
    if record and record.span:
        return SPAN
    return LABEL


def head_named(architecture: str) -> type[Head] | None:
    """Find the head of a transformers class, such as BertForQuestionAnswering."""
    for name, head in ARCHITECTURES.items():
        if name in architecture:
            return head
    return None
