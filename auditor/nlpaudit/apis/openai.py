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
    Inference,
    TemplateOptions,
    TextOrBatch,
    check_dimensions,
    embedding_queries,
)
from nlpaudit.apis.verifying import EmbeddingForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.embedding.answer import EMBEDDING, reply_vector
from nlpaudit.types import Query


class TextsBody(TemplateOptions):
    """This has the fields of OpenAI's request that other servers use for their own routes."""

    batch_key = "input"

    input: TextOrBatch
    model: str | None = Field(None, max_length=200, description="a name")


def usage(served: Sequence[Served[Any]]) -> dict[str, int]:
    """Count a request's tokens, as a reply's `usage` shows them."""
    tokens = sum(answer.tokens for answer in served)
    return {"prompt_tokens": tokens, "total_tokens": tokens}


class OpenAiEmbeddingsBody(TextsBody, title="OpenAI: embeddings"):
    """The vectors have length 1. Token ids are not taken as input, and model is only repeated."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"input": EXAMPLE_DOCUMENTS, "model": "any"}}
    reply = dict[str, Any]
    batch_advice = "Send fewer texts at once: in LangChain, lower chunk_size."

    encoding_format: Literal["float", "base64"] | None = Field(None, description="float or base64")
    # Infinity's client sends 0 for the whole vector.
    dimensions: int | None = Field(None, ge=0, description="a whole number, or 0 for all")
    embed_dtype: Literal["float32"] | None = Field(None, description="float32, or left out")
    endianness: Literal["native", "little"] | None = Field(None, description="little, or left out")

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
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "index": index, "embedding": self._encode(answer)}
                for index, answer in enumerate(served)
            ],
            "model": self.model or "",
            "usage": usage(served),
        }

    def _encode(self, served: Served[Any]) -> Any:
        normalise = self.use_activation is not False
        numbers = vector(
            served, AnswerOptions(dimensions=self.dimensions or None, normalise=normalise)
        )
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
    """Take the first model that the server lists. vLLM and Infinity call themselves its owner."""
    match listing:
        case {"data": [{"id": str(name)}, *_]} if name:
            details = listing["data"][0]
            return Facts(model_name=name, server=str(details.get("owned_by")), metadata=details)
    return Facts()


class OpenAiSuspect(EmbeddingForm):
    """This asks an address that ends in `/embeddings`."""

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is EMBEDDING and self.suspect.has_route("/embeddings")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return self.suspect.named({"input": [query.texts[-1] for query in queries]})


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
