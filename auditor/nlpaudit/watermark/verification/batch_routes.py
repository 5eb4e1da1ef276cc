"""A suspect's routes that take many probes at once: embedding and reranking APIs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from nlpaudit.tasks.answer_kind import AnswerKind
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.types import Query

BATCH = 16


@dataclass(frozen=True)
class BatchRoute:
    ranks: bool
    key: str
    """Of the texts, in a request."""
    model: str | None

    def batches(self, probes: Mapping[str, Query]) -> list[list[str]]:
        """Of ids. A reranker gets a query's documents together, as it may give only an order."""
        groups: dict[str, list[str]] = {}
        for name, query in probes.items():
            groups.setdefault(query.text if self.ranks else "", []).append(name)
        return [own[at : at + BATCH] for own in groups.values() for at in range(0, len(own), BATCH)]

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        body: dict[str, Any] = {self.key: [query.texts[-1] for query in queries]}
        if self.key in ("inputs", "texts"):
            body |= {"truncate": True} | ({"raw_scores": True} if self.ranks else {})
        elif self.model:
            body["model"] = self.model
        return body | {"query": queries[0].text} if self.ranks else body

    def split(self, reply: Any, count: int) -> list[Any]:
        """In the request's order, with None for a text that it leaves out."""
        if isinstance(reply, Mapping):
            reply = next(
                (reply[key] for key in ("data", "results", "embeddings") if key in reply), None
            )
        parts: list[Any] = [None] * count
        for place, item in enumerate(reply[:count] if isinstance(reply, list) else ()):
            index = item.get("index", place) if isinstance(item, Mapping) else place
            scored = isinstance(item, Mapping) and item.keys() & {"score", "relevance_score"}
            if self.ranks and not scored:
                index, item = item if isinstance(item, int) else index, {"rank": place}
            if isinstance(index, int) and 0 <= index < count:
                parts[index] = item
        return parts


def batch_route(url: str, kind: AnswerKind[Any], model: str | None) -> BatchRoute | None:
    """By how the address ends, as those APIs name their routes."""
    *_, before, last = ["", "", *urlsplit(url).path.rstrip("/").split("/")]
    if kind is EMBEDDING:
        return BatchRoute(False, "input" if last == "embeddings" else "inputs", model)
    if kind is RELEVANCE and last == "rerank":
        return BatchRoute(True, "documents" if before in ("v1", "v2") or model else "texts", model)
    return None
