"""This is Cohere's API for reranking and for embeddings."""

import uuid
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from nlpaudit.apis.answers import AnswerOptions, as_base64, ranking, vector
from nlpaudit.apis.api import Api
from nlpaudit.apis.openai import usage
from nlpaudit.apis.proxying import Encoded, Scale, UpstreamForm, in_request_order
from nlpaudit.apis.serving import (
    EXAMPLE_DOCUMENTS,
    EXAMPLE_QUERY,
    Count,
    Flag,
    Inference,
    JsonObject,
    PairLimits,
    RequestBody,
    Text,
    check_dimensions,
    embedding_queries,
    first_tokens,
    reranking_queries,
)
from nlpaudit.apis.verifying import EmbeddingForm, RerankingForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.embedding.answer import EMBEDDING, reply_vector
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.types import Query

_NEUTRAL_INPUT_TYPE = {"input_type": "classification"}
"""This input type of Cohere's has no prompt in a model that is made for search."""


class Document(JsonObject):
    """This is a document that is given as an object, and not as a string."""

    text: Text = Field("", description="a string")


def _text_of(document: str | Document) -> str:
    if isinstance(document, str):
        return document
    return document.text


class CohereRerankBody(PairLimits, title="Cohere: reranking"):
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
    model: str | None = Field(None, max_length=200, description="a name")
    top_n: Count = None
    return_documents: Flag = None
    rank_fields: list[Literal["text"]] | None = Field(None, description='["text"], or left out')

    def inference(self, model: NetworkModel) -> Inference:
        texts = [_text_of(document) for document in self.documents]

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            results = []
            ranked = ranking(model.task.kind, served, self.wants_logits(model))
            for index, score in ranked[: self.top_n or None]:
                result: dict[str, Any] = {"index": index, "relevance_score": score}
                if self.return_documents:
                    result["document"] = self.document_json(texts[index])
                results.append(result)
            return {
                "id": str(uuid.uuid4()),
                "results": results,
                "meta": {"billed_units": {"search_units": 1}},
                # The clients of vLLM and Infinity also read these two.
                "model": self.model or "",
                "usage": usage(served),
            }

        [query] = first_tokens([self.query], self.max_tokens_per_query, model)
        documents = first_tokens(texts, self.max_tokens_per_doc, model)
        return self.ask(reranking_queries(query, documents, model), render)

    def document_json(self, text: str) -> Any:
        """Write a document as the reply returns it."""
        return {"text": text}


class CohereEmbedBody(RequestBody, title="Cohere: embeddings"):
    """The reply has the vectors under each of embedding_types. input_type chooses the prompt."""

    examples: ClassVar[dict[str, Any]] = {
        "batch": {"texts": EXAMPLE_DOCUMENTS, "input_type": "search_document"}
    }
    reply = dict[str, Any]
    batch_key = "texts"
    default_types: ClassVar[Sequence[str]] = ("float",)
    """These apply if the request names no types. With none at all, the reply has a bare list."""

    texts: list[Text] = Field(fail_fast=True, description="a list of strings")
    embedding_types: list[Literal["float", "base64"]] | None = Field(
        None, description="a list of float or base64. Quantised vectors are not served"
    )
    output_dimension: Count = None
    # Every other API has a flag under this name.
    truncate: Literal["NONE", "START", "END"] | None = Field(  # type: ignore[assignment]
        None, description="one of: NONE, START, END"
    )
    max_tokens: None = Field(None, description="left out. A text is cut at the model's own limit")
    images: None = Field(None, description='left out. Only "texts" are embedded')
    inputs: None = Field(None, description='left out. Only "texts" are embedded')

    def inference(self, model: NetworkModel) -> Inference:
        queries = embedding_queries(self.texts, model)
        check_dimensions(self.output_dimension, model)
        keep_end = None
        if self.truncate in ("START", "END"):
            # The value names the end that is discarded.
            keep_end = self.truncate == "START"
        return Inference(queries, self._render, self.truncate != "NONE", keep_end)

    def _render(self, served: Sequence[Served[Any]]) -> dict[str, Any]:
        tokens = sum(answer.tokens for answer in served)
        meta = {"billed_units": {"input_tokens": tokens}}
        reply = {"id": str(uuid.uuid4()), "texts": self.texts, "meta": meta}
        options = AnswerOptions(dimensions=self.output_dimension)
        vectors = [vector(answer, options) for answer in served]
        floats = [numbers.tolist() for numbers in vectors]
        embedding_types = self.embedding_types or self.default_types
        if not embedding_types:
            return reply | {"response_type": "embeddings_floats", "embeddings": floats}
        by_type: dict[str, Any] = {}
        if "float" in embedding_types:
            by_type["float"] = floats
        if "base64" in embedding_types:
            by_type["base64"] = [as_base64(numbers) for numbers in vectors]
        return reply | {"response_type": "embeddings_by_type", "embeddings": by_type}


class CohereV1EmbedBody(CohereEmbedBody, title="Cohere: embeddings, version 1"):
    """This is the same as version 2, but without embedding_types the vectors are a bare list."""

    default_types = ()


class CohereUpstream(UpstreamForm):
    """This sends a query with its documents.

    The API has no raw scores, so the sigmoid is undone if the server has applied it.
    """

    paths: Sequence[str] = ("/v2/rerank", "/v1/rerank", "/rerank")
    carries_pairs = True

    def scales(self) -> Sequence[Scale]:
        return ["probabilities", "logits"]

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


class CohereEmbedUpstream(UpstreamForm):
    """This asks for vectors with no `input_type`, so that the server chooses no other prompt."""

    paths = ("/v2/embed", "/v1/embed")

    def body(self, items: Sequence[Encoded]) -> Any:
        texts = [self.text(item) for item in items]
        return {"texts": texts, "model": self.facts.model_name, "embedding_types": ["float"]}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.outputs(items, map(reply_vector, _float_vectors(reply)))


class CohereTypedEmbedUpstream(CohereEmbedUpstream):
    """This is for a server that demands an `input_type`, as Cohere's own does."""

    def body(self, items: Sequence[Encoded]) -> Any:
        return super().body(items) | _NEUTRAL_INPUT_TYPE


def _float_vectors(reply: Any) -> Any:
    """Find the list of vectors in a reply of either version. Any other reply is left as it is."""
    match reply:
        case {"embeddings": {"float": vectors}} | {"embeddings": vectors}:
            return vectors
    return reply


class CohereEmbedSuspect(EmbeddingForm):
    """This asks an `/embed` route that has a version in its address."""

    shares_address = True

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is EMBEDDING and self.suspect.has_route("/v1/embed", "/v2/embed")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        texts = [query.text for query in queries]
        return self.suspect.named({"texts": texts, "embedding_types": ["float"]})

    def split(self, reply: Any, count: int) -> list[Any]:
        return super().split(_float_vectors(reply), count)


class CohereTypedEmbedSuspect(CohereEmbedSuspect):
    """This is for a suspect that demands an `input_type`. vLLM refuses any that it lacks."""

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return super().body(queries) | _NEUTRAL_INPUT_TYPE


class CohereSuspect(RerankingForm):
    """This asks a `/rerank` route that has a version or a model's name, or has refused `texts`."""

    def fits(self, query: Query) -> bool:
        suspect = self.suspect
        if suspect.kind is not RELEVANCE or not suspect.has_route("/rerank"):
            return False
        has_version = suspect.has_route("/v1/rerank", "/v2/rerank")
        return has_version or bool(suspect.model_name) or bool(suspect.ruled_out)

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        documents = [query.texts[-1] for query in queries]
        return self.suspect.named({"query": queries[0].text, "documents": documents})


API = Api(
    routes={
        "/v1/rerank": CohereRerankBody,
        "/v2/rerank": CohereRerankBody,
        "/v1/embed": CohereV1EmbedBody,
        "/v2/embed": CohereEmbedBody,
    },
    upstream_forms={
        RELEVANCE: CohereUpstream,
        EMBEDDING: (CohereEmbedUpstream, CohereTypedEmbedUpstream),
    },
    suspect_forms=[CohereSuspect, CohereEmbedSuspect, CohereTypedEmbedSuspect],
)
