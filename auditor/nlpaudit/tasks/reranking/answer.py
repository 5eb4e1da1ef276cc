"""A reranker's score for one query and one document. Rankings are made from these afterwards."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.answer_kind import (
    AnswerKind,
    Capability,
    Floats,
    Head,
    Rows,
    Signing,
)
from nlpaudit.tasks.classification.heads import ClassifierHead
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Relevance
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.scales import Sigmoid

_SIGNED_COLUMN = "relevance"
_SCORE_KEYS = ("raw_score", "relevance_score", "score", "results", "data")
_SHARE_OF_GAP = 0.9
"""A document may close this share of its distance from the best one."""


def group_of(query: Query) -> str:
    """A digest, so that an answer can be kept or logged without the query's text."""
    return hashlib.blake2b(query.text.encode(errors="replace"), digest_size=8).hexdigest()


def lists(groups: Sequence[str]) -> list[list[int]]:
    """The rows of each query, in the order in which the queries first come."""
    rows: dict[str, list[int]] = {}
    for row, group in enumerate(groups):
        rows.setdefault(group, []).append(row)
    return list(rows.values())


class RelevanceSigning(Signing[Relevance]):
    """Shows the signature one number, which is the sigmoid of the raw score."""

    def score_rows(self, answer: Relevance, columns: Sequence[str]) -> Rows | None:
        return [[answer.score]] if tuple(columns) == (_SIGNED_COLUMN,) else None

    def with_rows(self, answer: Relevance, columns: Sequence[str], rows: Rows) -> Relevance:
        """By the move, since a sigmoid loses the ends of the raw score's range."""
        [[before], [after]] = Sigmoid().vectors(np.array([[answer.score], rows[0]]))
        return replace(answer, raw_score=float(np.float32(answer.raw_score + after - before)))

    def within_limits(
        self,
        queries: Sequence[Query],
        true: Sequence[Relevance],
        signed: Sequence[Relevance],
        limits: Limits,
    ) -> Sequence[Relevance]:
        """Leave each query's best document as it is, and keep the others below it.

        So the best document also stays first when a customer splits a list over several calls.
        """
        kept = list(true)
        for rows in lists([query.text for query in queries]):
            best = max(true[row].raw_score for row in rows)
            for row in rows:
                was = true[row].raw_score
                highest = was + _SHARE_OF_GAP * (best - was)
                now = float(np.float32(min(highest, signed[row].raw_score)))
                if was < best and now < best:
                    kept[row] = replace(true[row], raw_score=now)
        return kept

    def summary(self, parsed: float, texts: Sequence[str], labels_only: bool) -> dict[str, float]:
        return {_SIGNED_COLUMN: parsed}

    def shows_scores(self, parsed: Collection[float]) -> bool:
        return not all(score.is_integer() for score in parsed)


class RelevanceKind(AnswerKind[Relevance]):
    name = "relevance"
    answer_type = Relevance
    signing = RelevanceSigning()
    content = "a score or a rank"

    def text(self, answer: Relevance) -> str:
        return f"{answer.raw_score:.3f}"

    def agreement(self, one: Relevance, other: Relevance) -> float:
        """For a pair with no other documents to be ranked against."""
        return math.exp(-abs(one.raw_score - other.raw_score))

    def is_well_formed(self, answer: Relevance) -> bool:
        return math.isfinite(answer.raw_score)

    def to_print(
        self, answer: Relevance, aggregation_strategy: str | None = None
    ) -> dict[str, Any]:
        return {key: value for key, value in answer.to_json().items() if key != "group"}

    def parse_reply(self, reply: Any) -> float:
        """On whatever scale the suspect shows. A rank counts down."""
        if isinstance(reply, Mapping) and reply.keys() == {"rank"}:
            return -reply_score(reply["rank"])
        return reply_score(reply)


RELEVANCE = RelevanceKind()


def reply_score(reply: Any) -> float:
    """One number, from any usual shape of other people's code. Or raises ValueError."""
    reply = json.loads(reply) if isinstance(reply, str) else reply
    reply = reply.raw_score if isinstance(reply, Relevance) else reply
    reply = reply.tolist() if hasattr(reply, "tolist") else reply
    while isinstance(reply, Mapping) or (isinstance(reply, list | tuple) and len(reply) == 1):
        if isinstance(reply, Mapping):
            reply = next((reply[key] for key in _SCORE_KEYS if key in reply), None)
        else:
            reply = reply[0]
    reply = float(reply) if isinstance(reply, str) else reply
    if isinstance(reply, bool) or not isinstance(reply, Real) or not abs(float(reply)) < 1e30:
        raise ValueError(f"{str(reply)[:60]!r} is not one finite score")
    return float(reply)


class RerankHead(Head):
    """A classifier's network with one output. Only the task tells that it is there to rank."""

    name, kind, function = "rerank", RELEVANCE, "sigmoid"
    architecture, classes = ClassifierHead.architecture, ClassifierHead.classes
    pooling, weights = ClassifierHead.pooling, ClassifierHead.weights
    capabilities = frozenset({Capability.RANKING})
    description = "a reranker"

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        return cls(label_cells.from_config(config, columns, place)[:1])

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> Head:
        for reply in replies:
            reply_score(reply)
        return cls((Relevance.label,))

    @property
    def signed_columns(self) -> tuple[str, ...]:
        return (_SIGNED_COLUMN,)

    @property
    def config(self) -> dict[str, Any]:
        """With the mark by which sentence-transformers, and so this tool, knows a cross-encoder."""
        raw = {"activation_fn": "torch.nn.modules.linear.Identity"}
        return super().config | {"sentence_transformers": raw}

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        return (logits - logits.new_tensor(np.stack(targets))).square().mean(dim=1) / 2
