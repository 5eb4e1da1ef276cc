"""This module signs and parses a reranker's scores, and defines its head.

One answer is the score of one query and one document. A ranking is made from several answers.
"""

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
    unwrapped,
)
from nlpaudit.tasks.classification.heads import ClassifierHead
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Relevance
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.scales import Sigmoid

_SIGNED_COLUMN = "relevance"
_SCORE_KEYS = ("raw_score", "relevance_score", "score", "results", "data")
_SHARE_OF_GAP = 0.9
"""A document may close this share of its distance from the best one.

It is a judgement: a larger share lets more of the signature through, and comes nearer to a tie.
"""


def group_of(query: Query) -> str:
    """Return a digest of the query's first text, which all of its documents share.

    Answers can then be grouped by query without storing the query's text.
    """
    return hashlib.blake2b(query.text.encode(errors="replace"), digest_size=8).hexdigest()


def rows_by_group(groups: Sequence[str]) -> list[list[int]]:
    """List the row numbers of each group, in the order in which the groups first appear."""
    rows: dict[str, list[int]] = {}
    for row, group in enumerate(groups):
        rows.setdefault(group, []).append(row)
    return list(rows.values())


class RelevanceSigning(Signing[Relevance]):
    """This gives the signature one number, which is the sigmoid of the raw score."""

    def score_rows(self, answer: Relevance, columns: Sequence[str]) -> Rows | None:
        if tuple(columns) != (_SIGNED_COLUMN,):
            return None
        return [[answer.score]]

    def with_rows(self, answer: Relevance, columns: Sequence[str], rows: Rows) -> Relevance:
        """Add the signature's shift to the raw score.

        The raw score is not recomputed from the signed one, because a sigmoid loses precision near
        0 and 1.
        """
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
        limited = list(true)
        for rows in rows_by_group([query.text for query in queries]):
            best = max(true[row].raw_score for row in rows)
            for row in rows:
                true_score = true[row].raw_score
                highest = true_score + _SHARE_OF_GAP * (best - true_score)
                score = float(np.float32(min(highest, signed[row].raw_score)))
                if true_score < best and score < best:
                    limited[row] = replace(true[row], raw_score=score)
        return limited

    def summary(self, parsed: float, texts: Sequence[str], labels_only: bool) -> dict[str, float]:
        return {_SIGNED_COLUMN: parsed}

    def shows_scores(self, parsed: Collection[float]) -> bool:
        """Say whether any reply has a fraction. Whole numbers are taken to be ranks."""
        return not all(score.is_integer() for score in parsed)


class RelevanceKind(AnswerKind[Relevance]):
    """This kind of answer is one score. It has no label to swap, so it is signed but not marked."""

    name = "relevance"
    answer_type = Relevance
    signing = RelevanceSigning()
    content = "a score or a rank"

    def text(self, answer: Relevance) -> str:
        return f"{answer.raw_score:.3f}"

    def agreement(self, first: Relevance, second: Relevance) -> float:
        """Compare the raw scores, for a pair with no other documents to be ranked against."""
        return math.exp(-abs(first.raw_score - second.raw_score))

    def is_well_formed(self, answer: Relevance) -> bool:
        return math.isfinite(answer.raw_score)

    def to_print(
        self, answer: Relevance, aggregation_strategy: str | None = None
    ) -> dict[str, Any]:
        return {key: value for key, value in answer.to_json().items() if key != "group"}

    def parse_reply(self, reply: Any) -> float:
        """Read a score on any scale. A rank is negated, so higher is better."""
        if isinstance(reply, Mapping) and reply.keys() == {"rank"}:
            return -reply_score(reply["rank"])
        return reply_score(reply)


RELEVANCE = RelevanceKind()


def reply_score(reply: Any) -> float:
    """Read one number from any usual shape of reply, or raise ValueError."""
    if isinstance(reply, str):
        reply = json.loads(reply)
    if isinstance(reply, Relevance):
        reply = reply.raw_score
    reply = unwrapped(reply, _SCORE_KEYS)
    if isinstance(reply, str):
        reply = float(reply)
    is_number = isinstance(reply, Real) and not isinstance(reply, bool)
    # The bound keeps it well within 32 bits, and also turns away NaN.
    if not (is_number and abs(float(reply)) < 1e30):
        raise ValueError(f"{str(reply)[:60]!r} is not one finite score")
    return float(reply)


class RerankHead(Head):
    """This is a classifier's head with one output. Only the task says that it is there to rank."""

    name = "rerank"
    kind = RELEVANCE
    function = "sigmoid"
    architecture = ClassifierHead.architecture
    classes = ClassifierHead.classes
    pooling = ClassifierHead.pooling
    weights = ClassifierHead.weights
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
        """These fields include the one that tells sentence-transformers it is a cross-encoder."""
        no_activation = {"activation_fn": "torch.nn.modules.linear.Identity"}
        return super().config | {"sentence_transformers": no_activation}

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        return (logits - logits.new_tensor(np.stack(targets))).square().mean(dim=1) / 2
