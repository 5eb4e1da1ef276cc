"""This module defines the task of ordering documents by their relevance to a query."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.data.examples import Fields
from nlpaudit.errors import InputError
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.task import LABEL_COLUMNS
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.queries import SearchQueries
from nlpaudit.tasks.reranking.answer import RELEVANCE, RerankHead, group_of, reply_score
from nlpaudit.tasks.reranking.scoring import RankingComparison, RankingGrading
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Relevance


class Rerank(Task[Relevance]):
    """This task scores each pair of a query and a document by itself, with a cross-encoder."""

    name = "rerank"
    head_type = RerankHead
    fields = Fields(
        text=("query", "question", *Pair.fields.text),
        pair=("document", "passage", "context", "doc", *(Pair.fields.pair or ()), "text"),
        label=("relevance", "relevant", *LABEL_COLUMNS),
        pair_is_document=True,
    )
    samples = (
        Query("When did the bridge open?", "The bridge opened to traffic in May 1962."),
        Query("When did the bridge open?", "The river floods the lower town most springs."),
        Query("how to reset a password", "Choose Forgot password, and follow the link we send."),
    )
    paper = Pair.paper
    queries = SearchQueries()
    comparison = RankingComparison()
    grading = RankingGrading()
    long_queries = True

    def __init__(self, head: Head) -> None:
        """Take any head with one output, since a reranker is saved as a classifier."""
        super().__init__(RerankHead(head.labels))

    @classmethod
    def takes(cls, head: Head) -> bool:
        return head.kind in (LABEL, RELEVANCE) and len(head.labels) == 1

    def decode(
        self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]
    ) -> Relevance:
        return Relevance(float(logits[0][0]), group_of(query), self.labels[0])

    def parse_reply(self, query: Query, reply: Any) -> Relevance:
        """Take a predict function's number as the raw score, since any scale gives one order."""
        return Relevance(reply_score(reply), group_of(query), self.labels[0])

    def disclose(self, answer: Relevance, disclosure: Disclosure) -> Relevance:
        if not disclosure.scores:
            raise InputError(
                "A reranker has no labels to answer with. Use --answers scores or rounded."
            )
        if disclosure.decimals is None:
            return answer
        # The API rounds the sigmoid. A thief cannot invert a 0 or a 1, so it moves those inwards
        # by half of a rounding step.
        edge = 10.0**-disclosure.decimals / 2
        score = min(1 - edge, max(edge, round(answer.score, disclosure.decimals)))
        return replace(answer, raw_score=math.log(score) - math.log(max(1 - score, edge)))

    def targets(
        self, query: Query, windows: Sequence[Window], answer: Relevance
    ) -> list[Floats | None]:
        return [np.array([answer.raw_score], np.float32)]

    def outcome(self, answer: Relevance) -> str:
        return "score"

    def describe(self, answer: Relevance) -> str:
        return f"{answer.score:.3f} (raw {answer.raw_score:.2f})"

    def confidence(self, answer: Relevance) -> float:
        return abs(answer.raw_score)

    def public_start(self) -> str:
        return "cross-encoder/ms-marco-MiniLM-L6-v2"
