"""The bodies of the embedding and reranking APIs: text-embeddings-inference, OpenAI and Cohere."""

import base64
import uuid
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.serve.dialects import (
    Body,
    Count,
    Dialect,
    Flag,
    Inference,
    Text,
    as_query,
    prompted,
)
from nlpaudit.serve.refusals import Refusal
from nlpaudit.tasks.answer_kind import Capability, Served, Wire
from nlpaudit.tasks.classification.answer import guarded_logits
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Relevance

Inputs = Annotated[
    Text | Annotated[list[Text], Field(fail_fast=True)],
    Field(description="a string, or a list of strings"),
]
_EXAMPLE = {"query": "When did it open?"}
_DOCUMENTS = ["It opened in 1962.", "It is made of steel."]


def _texts(inputs: str | list[str], model: NetworkModel) -> list[Query]:
    if not model.task.can(Capability.VECTORS):
        raise Refusal("wrong_model", "This model gives no embeddings. POST to / or /predict.")
    return [*map(as_query, [inputs] if isinstance(inputs, str) else inputs)]


class Embed(Dialect, title="text-embeddings-inference: embeddings"):
    """A list of vectors, one for each input. They have length 1 unless normalize is false."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"inputs": _DOCUMENTS}}
    reply = list[list[float]]
    inputs: Inputs
    normalize: Flag = None
    dimensions: Count = None
    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")

    def inference(self, model: NetworkModel) -> Inference:
        queries = prompted(_texts(self.inputs, model), self.prompt_name, self.dimensions, model)
        wire = Wire(dimensions=self.dimensions, normalise=self.normalize is not False)
        return self._asking(queries, lambda served: [EMBEDDING.ranked(one, wire) for one in served])


class OpenAi(Dialect, title="OpenAI: embeddings"):
    """Vectors of length 1. Token ids are not taken as input, and model is only repeated."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"input": _DOCUMENTS, "model": "any"}}
    reply, batch_key = dict[str, Any], "input"
    input: Inputs
    model: str | None = Field(None, max_length=200, description="a name")
    encoding_format: Literal["float", "base64"] | None = Field(None, description="float or base64")
    dimensions: Count = None

    def inference(self, model: NetworkModel) -> Inference:
        queries = prompted(_texts(self.input, model), None, self.dimensions, model)
        wire = Wire(dimensions=self.dimensions, normalise=True)

        def encoded(served: Served[Any]) -> Any:
            vector = EMBEDDING.vector(served, wire)
            if self.encoding_format == "base64":
                return base64.b64encode(vector.astype("<f4").tobytes()).decode()
            return vector.tolist()

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            tokens = sum(one.tokens for one in served)
            return {
                "object": "list",
                "data": [
                    {"object": "embedding", "index": index, "embedding": encoded(one)}
                    for index, one in enumerate(served)
                ],
                "model": self.model or "",
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            }

        return self._asking(queries, render)


def _pairs(query: str, documents: Sequence[str], model: NetworkModel) -> list[Query]:
    if len(model.task.labels) != 1 or model.task.kind.per_token:
        raise Refusal("wrong_model", "This model is no reranker. POST to / or /predict.")
    return [as_query([query, document]) for document in documents]


def _best_first(served: Sequence[Served[Any]], raw: bool) -> list[tuple[int, float]]:
    """Any model with one output will do, also under another task."""
    own = [
        one.answer
        if isinstance(one.answer, Relevance)
        else Relevance(float(guarded_logits(one)[0]))
        for one in served
    ]
    order = sorted(range(len(own)), key=lambda index: -own[index].raw_score)
    return [(index, RELEVANCE.shown(own[index], "none" if raw else None)) for index in order]


class Ranked(Body):
    index: int
    score: float
    text: str | None = None


class Rerank(Dialect, title="text-embeddings-inference: reranking"):
    """The texts' places with their scores, best first."""

    examples: ClassVar[dict[str, Any]] = {"list": _EXAMPLE | {"texts": _DOCUMENTS}}
    reply, batch_key = list[Ranked], "texts"
    query: Text = Field("", description="a string")
    texts: list[Text] = Field(fail_fast=True, description="a list of strings")
    return_text: Flag = None

    def inference(self, model: NetworkModel) -> Inference:
        def render(served: Sequence[Served[Any]]) -> list[dict[str, Any]]:
            return [
                {"index": n, "score": score} | ({"text": self.texts[n]} if self.return_text else {})
                for n, score in _best_first(served, bool(self.raw_scores))
            ]

        return self._asking(_pairs(self.query, self.texts, model), render)


class Document(Body):
    text: Text = Field("", description="a string")


class Cohere(Dialect, title="Cohere: reranking"):
    """The best top_n documents. A long one is cut, and is not split into chunks."""

    examples: ClassVar[dict[str, Any]] = {"list": _EXAMPLE | {"documents": _DOCUMENTS, "top_n": 1}}
    reply, batch_key = dict[str, Any], "documents"
    query: Text = Field("", description="a string")
    documents: list[Text | Document] = Field(
        fail_fast=True, description='a list of strings, or of objects with "text"'
    )
    top_n: Count = None
    return_documents: Flag = None
    rank_fields: list[Literal["text"]] | None = Field(None, description='["text"], or left out')

    def inference(self, model: NetworkModel) -> Inference:
        texts = [own if isinstance(own, str) else own.text for own in self.documents]

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            results = [
                {"index": n, "relevance_score": score}
                | ({"document": {"text": texts[n]}} if self.return_documents else {})
                for n, score in _best_first(served, False)[: self.top_n]
            ]
            meta = {"billed_units": {"search_units": 1}}
            return {"id": str(uuid.uuid4()), "results": results, "meta": meta}

        return self._asking(_pairs(self.query, texts, model), render)


class Tokenize(Dialect, title="text-embeddings-inference: tokens"):
    """Each input's tokens, uncut. start and stop count bytes."""

    examples: ClassVar[dict[str, Any]] = {"text": {"inputs": _DOCUMENTS[0]}}
    reply = list[list[dict[str, Any]]]
    inputs: Inputs
    add_special_tokens: Flag = None

    def inference(self, model: NetworkModel) -> Inference:
        def tokens(text: str) -> list[dict[str, Any]]:
            found = model.tokenizer.as_saved(text)
            sizes = [0, *accumulate(len(char.encode(errors="replace")) for char in text)]
            parts = zip(found.ids, found.tokens, found.offsets, found.sequence_ids, strict=True)
            return [
                {
                    "id": number,
                    "text": text[a:b],
                    "special": False,
                    "start": sizes[a],
                    "stop": sizes[b],
                }
                if owner is not None
                else {"id": number, "text": piece, "special": True, "start": None, "stop": None}
                for number, piece, (a, b), owner in parts
                if owner is not None or self.add_special_tokens is not False
            ]

        texts = [self.inputs] if isinstance(self.inputs, str) else self.inputs
        queries = [Query(text) for text in texts]
        return Inference(queries, list, without_model=lambda: [tokens(text) for text in texts])
