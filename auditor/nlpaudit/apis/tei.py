"""This is the API of Hugging Face's text-embeddings-inference server."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from nlpaudit.apis.answers import (
    AnswerOptions,
    ScoredEntity,
    ScoredLabel,
    ScoredSpan,
    as_json_list,
    ranking,
    vector,
)
from nlpaudit.apis.api import Api
from nlpaudit.apis.cohere import CohereRerankBody
from nlpaudit.apis.infinity import InfinityRerankBody
from nlpaudit.apis.proxying import Encoded, Facts, FactSource, UpstreamForm, in_request_order
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import (
    EXAMPLE_DOCUMENTS,
    EXAMPLE_QUERY,
    AsQuery,
    Count,
    Flag,
    Inference,
    JsonObject,
    OneOrTwoTexts,
    RequestBody,
    Text,
    TextOrBatch,
    as_list,
    check_dimensions,
    embedding_queries,
    reranking_queries,
)
from nlpaudit.apis.verifying import BatchGuess, EmbeddingForm, RerankingForm, SuspectForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import AnswerKind, Capability, Head, Served
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING, SPARSE_MODES, reply_vector
from nlpaudit.tasks.embedding.sparse import reply_entries
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.tasks.tagging.answer import TAGS
from nlpaudit.types import Query

# Serving


class TeiPredictBody(RequestBody, title="text-embeddings-inference"):
    """A list of two strings is one pair. A list of lists is a batch."""

    examples: ClassVar[dict[str, Any]] = {
        "text": {"inputs": "A warm, funny film.", "raw_scores": True},
        "batch": {"inputs": [["A warm film."], ["It is raining.", "It is dry."]]},
    }
    reply = (
        list[ScoredLabel]
        | list[list[ScoredLabel]]
        | list[ScoredSpan]
        | list[list[ScoredSpan]]
        | list[ScoredEntity]
        | list[list[ScoredEntity]]
        | list[float]
        | list[list[float]]
    )

    inputs: (
        Annotated[Text | OneOrTwoTexts, AsQuery]
        | Annotated[list[Annotated[OneOrTwoTexts, AsQuery]], Field(fail_fast=True)]
    ) = Field(description='a string, one pair as ["a", "b"], or a batch as [["a"], ["b"], ["c"]]')

    def inference(self, model: NetworkModel) -> Inference:
        function = "none" if self.wants_logits(model) else None
        options = AnswerOptions(function=function)
        is_batch = isinstance(self.inputs, list)

        def render(served: Sequence[Served[Any]]) -> list[Any]:
            answers = [as_json_list(model.task.kind, answer, options) for answer in served]
            return answers if is_batch else answers[0]

        return self.ask(as_list(self.inputs), render)


class TeiEmbedBody(RequestBody, title="text-embeddings-inference: embeddings"):
    """The reply has a vector for each input. Dense ones have length 1 unless normalize is false."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"inputs": EXAMPLE_DOCUMENTS}}
    reply = list[list[float]]

    inputs: TextOrBatch
    normalize: Flag = None
    dimensions: Count = None

    def inference(self, model: NetworkModel) -> Inference:
        queries = embedding_queries(self.inputs, model)
        check_dimensions(self.dimensions, model)
        normalise = self.normalize
        if normalise is None:
            # Sparse vectors are ranked by their dot products, which scaling would change.
            normalise = not model.task.can(Capability.SPARSE)
        options = AnswerOptions(dimensions=self.dimensions, normalise=normalise)

        def render(served: Sequence[Served[Any]]) -> list[Any]:
            return [vector(answer, options).tolist() for answer in served]

        return self.ask(queries, render)


class SparseValue(JsonObject):
    """This is one dimension of a sparse vector, which is a token's id, with its value."""

    index: int
    value: float


class TeiEmbedSparseBody(RequestBody, title="text-embeddings-inference: sparse embeddings"):
    """The reply lists, for each input, those of its vector's values that are not 0."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"inputs": EXAMPLE_DOCUMENTS}}
    reply = list[list[SparseValue]]

    inputs: TextOrBatch

    def inference(self, model: NetworkModel) -> Inference:
        queries = embedding_queries(self.inputs, model)
        if not model.task.can(Capability.SPARSE):
            raise Refusal("wrong_model", "This model's vectors are dense. POST to /embed.")

        def entries(served: Served[Any]) -> list[dict[str, Any]]:
            pairs = zip(served.answer.indices, served.answer.values, strict=True)
            return [{"index": index, "value": value} for index, value in pairs]

        return self.ask(queries, lambda served: list(map(entries, served)))


class RankedText(JsonObject):
    """This is a text's index in the request, with its score."""

    index: int
    score: float
    text: str | None = None


class TeiRerankBody(RequestBody, title="text-embeddings-inference: reranking"):
    """The reply has each text's index and score, best first."""

    examples: ClassVar[dict[str, Any]] = {
        "list": {"query": EXAMPLE_QUERY, "texts": EXAMPLE_DOCUMENTS}
    }
    reply = list[RankedText]
    batch_key = "texts"

    query: Text = Field("", description="a string")
    texts: list[Text] = Field(fail_fast=True, description="a list of strings")
    return_text: Flag = None

    @classmethod
    def type_for(cls, document: Mapping[str, Any]) -> type[RequestBody]:
        """Take `documents` too, which the clients of vLLM and Infinity send to this path."""
        if "documents" not in document or "texts" in document:
            return cls
        return InfinityRerankBody if "raw_scores" in document else CohereRerankBody

    def inference(self, model: NetworkModel) -> Inference:
        def render(served: Sequence[Served[Any]]) -> list[dict[str, Any]]:
            results = []
            for index, score in ranking(model.task.kind, served, self.wants_logits(model)):
                result: dict[str, Any] = {"index": index, "score": score}
                if self.return_text:
                    result["text"] = self.texts[index]
                results.append(result)
            return results

        return self.ask(reranking_queries(self.query, self.texts, model), render)


class TeiTokenizeBody(RequestBody, title="text-embeddings-inference: tokens"):
    """The reply has each input's tokens, uncut. start and stop count bytes."""

    examples: ClassVar[dict[str, Any]] = {"text": {"inputs": EXAMPLE_DOCUMENTS[0]}}
    reply = list[list[dict[str, Any]]]

    inputs: TextOrBatch
    add_special_tokens: Flag = None

    def inference(self, model: NetworkModel) -> Inference:
        return Inference(
            queries=[Query(text) for text in as_list(self.inputs)],
            render=list,
            without_model=lambda queries: [self._tokens(query.text, model) for query in queries],
        )

    def _tokens(self, text: str, model: NetworkModel) -> list[dict[str, Any]]:
        encoding = model.tokenizer.as_saved(text)
        byte_offsets = [0, *accumulate(len(char.encode(errors="replace")) for char in text)]
        tokens = []
        for token_id, piece, (start, stop), sequence_id in zip(
            encoding.ids, encoding.tokens, encoding.offsets, encoding.sequence_ids, strict=True
        ):
            if sequence_id is not None:
                token = {"id": token_id, "text": text[start:stop], "special": False}
                tokens.append(token | {"start": byte_offsets[start], "stop": byte_offsets[stop]})
            elif self.add_special_tokens is not False:
                token = {"id": token_id, "text": piece, "special": True}
                tokens.append(token | {"start": None, "stop": None})
        return tokens


def model_type(head: Head) -> dict[str, Any]:
    """Describe a model as the `model_type` field of `/info` does."""
    return _MODEL_TYPES[head.kind](head)


def _label_maps(head: Head) -> dict[str, Any]:
    return {key: head.config[key] for key in ("id2label", "label2id")}


def _pooling(head: Any) -> dict[str, Any]:
    if head.modes[0] in SPARSE_MODES:
        return {"pooling": "splade"}
    # This is the one other mode that text-embeddings-inference spells otherwise.
    modes = [mode.replace("lasttoken", "last_token") for mode in head.modes]
    return {"pooling": "+".join(modes)}


_MODEL_TYPES: dict[AnswerKind[Any], Callable[[Head], dict[str, Any]]] = {
    LABEL: lambda head: {"classifier": _label_maps(head)},
    RELEVANCE: lambda head: {"reranker": _label_maps(head)},
    SPAN: lambda head: {"question_answering": {}},
    TAGS: lambda head: {"token_classification": _label_maps(head)},
    EMBEDDING: lambda head: {"embedding": _pooling(head)},
}

# Proxying


class TeiPredictUpstream(UpstreamForm):
    """This asks a classifier for its logits."""

    paths = ("/predict",)
    carries_pairs = True

    def body(self, items: Sequence[Encoded]) -> Any:
        inputs = [item.query.texts for item in items]
        return {"inputs": inputs, "raw_scores": True, "truncate": True}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.outputs(items, map(self.in_label_order, reply))


class TeiEmbedUpstream(UpstreamForm):
    """This asks for vectors as the model gives them, unscaled."""

    paths: Sequence[str] = ("/embed",)

    def __init__(self, model: NetworkModel, facts: Facts) -> None:
        super().__init__(model, facts)
        self._is_sparse = self.task.can(Capability.SPARSE)
        if self._is_sparse:
            self.paths = ("/embed_sparse",)

    def body(self, items: Sequence[Encoded]) -> Any:
        texts = [self.text(item, can_name_prompt=True) for item in items]
        body: dict[str, Any] = {"inputs": texts, "truncate": True}
        if not self._is_sparse:
            body["normalize"] = False
        if prompt_name := self.prompt_name(items[0]):
            body["prompt_name"] = prompt_name
        return body

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.outputs(items, map(self._whole_vector, reply))

    def _whole_vector(self, result: Any) -> Any:
        entries = reply_entries(result) if self._is_sparse else None
        if entries is None:
            return reply_vector(result)
        indices, values = entries
        whole = np.zeros(self.task.head.shape(tokens=1), np.float32)
        whole[indices] = values
        return whole


class TeiRerankUpstream(UpstreamForm):
    """This asks for the logits of one query with its documents."""

    paths = ("/rerank",)
    carries_pairs = True

    def batch_group(self, item: Encoded) -> str:
        return item.query.text

    def body(self, items: Sequence[Encoded]) -> Any:
        texts = [item.query.pair for item in items]
        return {"query": items[0].query.text, "texts": texts, "raw_scores": True, "truncate": True}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.outputs(items, [[result["score"]] for result in in_request_order(reply)])


def _read_info(info: dict[str, Any]) -> Facts:
    max_batch = info.get("max_client_batch_size")
    if not isinstance(max_batch, int) or max_batch < 1:
        max_batch = Facts.max_batch
    return Facts(info.get("model_id") or Facts.model_name, max_batch)


# Verifying. Every body has `truncate`, as this server otherwise refuses a long text.


class TeiEmbedSuspect(EmbeddingForm):
    """This asks an embedding model at any address, since the Inference API reads this body too."""

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is EMBEDDING

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return {"inputs": [query.texts[-1] for query in queries], "truncate": True}


class TeiRerankSuspect(RerankingForm):
    """This asks an address that ends in `/rerank`."""

    shares_address = True

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is RELEVANCE and self.suspect.has_route("/rerank")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        texts = [query.texts[-1] for query in queries]
        return {"texts": texts, "truncate": True, "raw_scores": True, "query": queries[0].text}


class TeiPairInBatchSuspect(SuspectForm):
    """This sends a classifier a pair as a batch of one, which is hard to take for two texts."""

    is_guess = True

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is LABEL and query.pair is not None

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return {"inputs": [queries[0].texts], "truncate": True}


class TeiPredictSuspect(SuspectForm):
    """This sends a classifier one text, or a pair as a list of two."""

    is_guess = True

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is LABEL

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        [query] = queries
        inputs = query.text if query.pair is None else query.texts
        return {"inputs": inputs, "truncate": True}


class TeiBatchSuspect(BatchGuess):
    """This sends many queries, each as a list of its one or two texts."""

    def fits(self, query: Query) -> bool:
        return True

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return {"inputs": [query.texts for query in queries], "truncate": True}


API = Api(
    routes={
        "/predict": TeiPredictBody,
        "/embed": TeiEmbedBody,
        "/embed_sparse": TeiEmbedSparseBody,
        "/rerank": TeiRerankBody,
        "/tokenize": TeiTokenizeBody,
    },
    upstream_forms={
        LABEL: TeiPredictUpstream,
        EMBEDDING: TeiEmbedUpstream,
        RELEVANCE: TeiRerankUpstream,
    },
    suspect_forms=[
        TeiEmbedSuspect,
        TeiRerankSuspect,
        TeiPairInBatchSuspect,
        TeiPredictSuspect,
        TeiBatchSuspect,
    ],
    root_bodies={
        LABEL: TeiPredictBody,
        SPAN: TeiPredictBody,
        TAGS: TeiPredictBody,
        EMBEDDING: TeiEmbedBody,
        RELEVANCE: TeiRerankBody,
    },
    fact_source=FactSource(["/info"], _read_info),
)
