"""This is OpenAI's embeddings API."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from nlpaudit.apis.answers import AnswerOptions, as_base64, vector
from nlpaudit.apis.api import Api
from nlpaudit.apis.proxying import Encoded, Facts, FactSource, UpstreamForm, in_request_order
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import (
    EXAMPLE_DOCUMENTS,
    Count,
    Inference,
    RequestBody,
    TextOrBatch,
    check_dimensions,
    embedding_queries,
)
from nlpaudit.apis.verifying import EmbeddingForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.embedding.answer import EMBEDDING, reply_vector
from nlpaudit.types import Query


class OpenAiEmbeddingsBody(RequestBody, title="OpenAI: embeddings"):
    """The vectors have length 1. Token ids are not taken as input, and model is only repeated."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"input": EXAMPLE_DOCUMENTS, "model": "any"}}
    reply = dict[str, Any]
    batch_key = "input"
    batch_advice = "Send fewer texts at once: in LangChain, lower chunk_size."

    input: TextOrBatch
    model: str | None = Field(None, max_length=200, description="a name")
    encoding_format: Literal["float", "base64"] | None = Field(None, description="float or base64")
    dimensions: Count = None

    @classmethod
    def check_inputs(cls, inputs: Any) -> None:
        """Refuse token ids, since nothing says which tokenizer they are from."""
        match inputs:
            case [int(), *_] | [[int(), *_], *_]:
                raise Refusal(
                    "malformed",
                    '"input" holds token ids, and this server takes only text. In LangChain, give '
                    "OpenAIEmbeddings check_embedding_ctx_length=False.",
                )

    def inference(self, model: NetworkModel) -> Inference:
        queries = embedding_queries(self.input, model)
        check_dimensions(self.dimensions, model)
        return self.ask(queries, self._render)

    def _render(self, served: Sequence[Served[Any]]) -> dict[str, Any]:
        tokens = sum(answer.tokens for answer in served)
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": self._encode(answer)}
                for index, answer in enumerate(served)
            ],
            "model": self.model or "",
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def _encode(self, served: Served[Any]) -> Any:
        numbers = vector(served, AnswerOptions(dimensions=self.dimensions, normalise=True))
        if self.encoding_format == "base64":
            return as_base64(numbers)
        return numbers.tolist()


class OpenAiUpstream(UpstreamForm):
    """This asks for vectors in base64, which is shorter than a list of numbers."""

    paths = ("/v1/embeddings", "/embeddings")

    def body(self, items: Sequence[Encoded]) -> Any:
        texts = [self.text(item) for item in items]
        return {"input": texts, "model": self.facts.model_name, "encoding_format": "base64"}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.outputs(items, map(reply_vector, in_request_order(reply["data"])))


def _read_model_list(listing: dict[str, Any]) -> Facts:
    """Take the first model that the server lists."""
    match listing:
        case {"data": [{"id": str(name)}, *_]} if name:
            return Facts(model_name=name)
    return Facts()


class OpenAiSuspect(EmbeddingForm):
    """This asks an address that ends in `/embeddings`."""

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is EMBEDDING and self.suspect.has_route("/embeddings")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        body: dict[str, Any] = {"input": [query.texts[-1] for query in queries]}
        if self.suspect.model_name:
            body["model"] = self.suspect.model_name
        return body


def _error_for_client(refusal: Refusal, headers: Mapping[str, str]) -> dict[str, str] | None:
    """Write an error for OpenAI's client, whose exception shows nothing but `error.message`."""
    if "x-stainless-lang" not in headers:
        return None
    return {"message": str(refusal), "type": refusal.kind}


API = Api(
    routes={"/v1/embeddings": OpenAiEmbeddingsBody, "/embeddings": OpenAiEmbeddingsBody},
    upstream_forms={EMBEDDING: OpenAiUpstream},
    suspect_forms=[OpenAiSuspect],
    fact_source=FactSource(["/v1/models", "/models"], _read_model_list),
    error_for_client=_error_for_client,
)
