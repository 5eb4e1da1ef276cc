"""This is Cohere's reranking API."""

import uuid
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from nlpaudit.apis.answers import ranking
from nlpaudit.apis.api import Api
from nlpaudit.apis.proxying import Encoded, UpstreamForm, in_request_order
from nlpaudit.apis.serving import (
    EXAMPLE_DOCUMENTS,
    EXAMPLE_QUERY,
    Count,
    Flag,
    Inference,
    JsonObject,
    RequestBody,
    Text,
    reranking_queries,
)
from nlpaudit.apis.verifying import RerankingForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.types import Query


class Document(JsonObject):
    """This is a document that is given as an object, and not as a string."""

    text: Text = Field("", description="a string")


def _text_of(document: str | Document) -> str:
    if isinstance(document, str):
        return document
    return document.text


class CohereRerankBody(RequestBody, title="Cohere: reranking"):
    """The reply has the best top_n documents. A long one is cut, and is not split into chunks."""

    examples: ClassVar[dict[str, Any]] = {
        "list": {"query": EXAMPLE_QUERY, "documents": EXAMPLE_DOCUMENTS, "top_n": 1}
    }
    reply = dict[str, Any]
    batch_key = "documents"

    query: Text = Field("", description="a string")
    documents: list[Text | Document] = Field(
        fail_fast=True, description='a list of strings, or of objects with "text"'
    )
    top_n: Count = None
    return_documents: Flag = None
    rank_fields: list[Literal["text"]] | None = Field(None, description='["text"], or left out')

    def inference(self, model: NetworkModel) -> Inference:
        texts = [_text_of(document) for document in self.documents]

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            results = []
            for index, score in ranking(model.task.kind, served)[: self.top_n]:
                result: dict[str, Any] = {"index": index, "relevance_score": score}
                if self.return_documents:
                    result["document"] = {"text": texts[index]}
                results.append(result)
            meta = {"billed_units": {"search_units": 1}}
            return {"id": str(uuid.uuid4()), "results": results, "meta": meta}

        return self.ask(reranking_queries(self.query, texts, model), render)


class CohereUpstream(UpstreamForm):
    """This sends a query with its documents.

    The API has no raw scores, so the sigmoid is undone.
    """

    paths = ("/v2/rerank", "/v1/rerank", "/rerank")
    carries_pairs = True

    def batch_group(self, item: Encoded) -> str:
        return item.query.text

    def body(self, items: Sequence[Encoded]) -> Any:
        return {
            "query": items[0].query.text,
            "documents": [item.query.pair for item in items],
            "model": self.facts.model_name,
        }

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        results = in_request_order(reply["results"])
        logits = [self.as_logits([result["relevance_score"]]) for result in results]
        return self.outputs(items, logits)


class CohereSuspect(RerankingForm):
    """This asks a `/rerank` route that has a version in its address, or needs a model's name."""

    def fits(self, query: Query) -> bool:
        suspect = self.suspect
        if suspect.kind is not RELEVANCE or not suspect.has_route("/rerank"):
            return False
        return suspect.has_route("/v1/rerank", "/v2/rerank") or bool(suspect.model_name)

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        body: dict[str, Any] = {"documents": [query.texts[-1] for query in queries]}
        if self.suspect.model_name:
            body["model"] = self.suspect.model_name
        body["query"] = queries[0].text
        return body


API = Api(
    routes={"/v1/rerank": CohereRerankBody, "/v2/rerank": CohereRerankBody},
    upstream_forms={RELEVANCE: CohereUpstream},
    suspect_forms=[CohereSuspect],
)
