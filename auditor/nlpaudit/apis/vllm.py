"""This is the API of vLLM's pooling models: classifying, scoring, reranking and embedding."""

import time
import uuid
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, ClassVar, cast

from pydantic import Field

from nlpaudit.apis.answers import AnswerOptions, as_json_list, ranking, vector
from nlpaudit.apis.api import Api
from nlpaudit.apis.cohere import CohereRerankBody
from nlpaudit.apis.infinity import InfinityClassifyBody
from nlpaudit.apis.openai import OpenAiUpstream, TextsBody, usage
from nlpaudit.apis.proxying import Encoded, Scale, UpstreamForm, in_request_order
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import (
    EXAMPLE_DOCUMENTS,
    EXAMPLE_QUERY,
    Flag,
    Inference,
    PairLimits,
    RequestBody,
    TemplateOptions,
    TextOrBatch,
    as_list,
    as_query,
    classifying_queries,
    first_tokens,
    reranking_queries,
)
from nlpaudit.apis.verifying import BatchForm, RerankingForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING, EmbeddingHead
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.template import TemplateTokenizer
from nlpaudit.types import Query

_SCORE_KEYS = {
    "queries": "text_1",
    "data_1": "text_1",
    "documents": "text_2",
    "items": "text_2",
    "data_2": "text_2",
}
"""vLLM has several names for the two sides of `/score`. Every release takes the oldest ones."""

# Serving


class _VllmOptions(TemplateOptions):
    """These fields are shared by vLLM's routes that give scores."""

    model: str | None = Field(None, max_length=200, description="a name")

    def wants_logits(self, model: NetworkModel) -> bool:
        """vLLM also gives logits unasked, if the model's activation is Identity."""
        return super().wants_logits(model) or model.identity_activation

    def listing(self, prefix: str, data: list[Any], served: Sequence[Served[Any]]) -> Any:
        """Wrap a result for each input as vLLM does."""
        return {
            "id": f"{prefix}-{uuid.uuid4().hex}",
            "object": "list",
            "created": int(time.time()),
            "model": self.model or "",
            "data": data,
            "usage": usage(served),
        }


class VllmClassifyBody(_VllmOptions, TextsBody, title="vLLM: classification"):
    """The reply has each text's top label, and its probs in the order of the model's labels.

    A request with raw_scores is taken to be Infinity's, and gets that server's reply.
    """

    examples: ClassVar[dict[str, Any]] = {"batch": {"input": ["A warm film.", "A dull film."]}}
    reply = dict[str, Any]

    @classmethod
    def type_for(cls, document: Mapping[str, Any]) -> type[RequestBody]:
        return InfinityClassifyBody if "raw_scores" in document else cls

    def inference(self, model: NetworkModel) -> Inference:
        options = AnswerOptions(function="none" if self.wants_logits(model) else None)

        def result(index: int, served: Served[Any]) -> dict[str, Any]:
            best_first = as_json_list(model.task.kind, served, options)
            scores = {item["label"]: item["score"] for item in best_first}
            return {
                "index": index,
                "label": best_first[0]["label"],
                "probs": [scores[label] for label in model.task.labels],
                "num_classes": len(scores),
            }

        def render(served: Sequence[Served[Any]]) -> Any:
            results = [result(index, answer) for index, answer in enumerate(served)]
            return self.listing("classify", results, served)

        return self.ask(classifying_queries(self.input, model), render)


class VllmScoreBody(_VllmOptions, PairLimits, title="vLLM: scores of pairs"):
    """One text_1 is paired with each text_2, and two lists of one length are paired in order.

    The two may also be called queries and documents. An embedding model gives their cosine.
    """

    examples: ClassVar[dict[str, Any]] = {
        "list": {"text_1": EXAMPLE_QUERY, "text_2": EXAMPLE_DOCUMENTS}
    }
    reply = dict[str, Any]
    batch_key = "text_2"
    other_names = _SCORE_KEYS

    text_1: TextOrBatch = ""
    text_2: TextOrBatch

    def inference(self, model: NetworkModel) -> Inference:
        firsts = as_list(self.text_1)
        seconds = as_list(self.text_2)
        if len(firsts) not in (1, len(seconds)):
            raise Refusal("malformed", "Send one query, or as many queries as documents.")
        firsts = first_tokens(firsts, self.max_tokens_per_query, model)
        seconds = first_tokens(seconds, self.max_tokens_per_doc, model)
        if model.task.kind is EMBEDDING:
            return self.ask([as_query(text) for text in firsts + seconds], self._cosines)

        queries = []
        for first, second in zip(cycle(firsts), seconds):
            queries += reranking_queries(first, [second], model)

        def render(served: Sequence[Served[Any]]) -> Any:
            in_order = sorted(ranking(model.task.kind, served, self.wants_logits(model)))
            return self._scores([score for _, score in in_order], served)

        return self.ask(queries, render)

    def _cosines(self, served: Sequence[Served[Any]]) -> Any:
        vectors = [vector(answer, AnswerOptions(normalise=True)) for answer in served]
        first_count = len(as_list(self.text_1))
        pairs = zip(cycle(vectors[:first_count]), vectors[first_count:])
        return self._scores([float(first @ second) for first, second in pairs], served)

    def _scores(self, scores: Sequence[float], served: Sequence[Served[Any]]) -> Any:
        results = [
            {"index": index, "object": "score", "score": score}
            for index, score in enumerate(scores)
        ]
        return self.listing("score", results, served)


class VllmRerankBody(_VllmOptions, CohereRerankBody, title="vLLM: reranking"):
    """This is Cohere's reply, with the documents' texts, and with the scores of /score."""

    return_documents: Flag = True
    top_n: int | None = Field(None, ge=0, description="a whole number, or 0 for all")


def _list_models(model: NetworkModel, info: Mapping[str, Any]) -> dict[str, Any]:
    """List the one model. Clients of vLLM and Infinity often read its name from here."""
    entry = {
        "id": info["model_id"],
        "object": "model",
        "created": 0,
        "owned_by": "nlpaudit",
        "max_model_len": model.tokenizer.max_tokens,
    }
    return {"object": "list", "data": [entry]}


# Proxying


class _VllmUpstream(UpstreamForm):
    """These forms are tried only if the upstream says that it is vLLM."""

    def fits(self) -> bool:
        return self.facts.server == "vllm"

    def scales(self) -> Sequence[Scale]:
        return self.scales_by_activation()

    def options(self) -> dict[str, Any]:
        """Name the model, and ask for a long text to be cut, and not refused."""
        tokenizer = self.model.tokenizer
        # vLLM refuses every request that names a limit above its own.
        server_limit = self.facts.metadata.get("max_model_len") or tokenizer.max_tokens
        return {
            "model": self.facts.model_name,
            # Older releases pass over this. Only a softmax, by its sum, shows if they have.
            "use_activation": self.task.head.function != "softmax",
            "truncate_prompt_tokens": min(tokenizer.max_tokens, server_limit),
        }


class VllmClassifyUpstream(_VllmUpstream):
    """This asks a classifier about single texts."""

    paths = ("/classify",)
    carries_templates = False

    def fits(self) -> bool:
        has_template = isinstance(self.model.tokenizer, TemplateTokenizer)
        return super().fits() and (self.carries_templates or not has_template)

    def body(self, items: Sequence[Encoded]) -> Any:
        return self.options() | {"input": [item.query.text for item in items]}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        results = in_request_order(reply["data"])
        return self.outputs(items, [self.as_logits(result["probs"]) for result in results])


class VllmClassifyTokensUpstream(VllmClassifyUpstream):
    """This sends token ids, which is the only way to give `/classify` a pair or a template."""

    carries_pairs = True
    carries_templates = True

    def body(self, items: Sequence[Encoded]) -> Any:
        rows = [item.windows[0] for item in items]
        if any(any(row.type_ids) for row in rows):
            # A request has no room for the token types that tell this model's two texts apart.
            raise Refusal("malformed", "This server takes single texts, and not pairs.")
        return self.options() | {"input": [list(row.ids) for row in rows]}


class VllmScoreUpstream(_VllmUpstream):
    """This asks a reranker about any pairs, which need not share a query."""

    paths = ("/score",)
    carries_pairs = True

    def body(self, items: Sequence[Encoded]) -> Any:
        return self.options() | _pairs([item.query for item in items])

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        results = in_request_order(reply["data"])
        return self.outputs(items, [self.as_logits([result["score"]]) for result in results])


class VllmEmbedUpstream(_VllmUpstream, OpenAiUpstream):
    """This asks for vectors. To vLLM, scaling them to length 1 is their activation."""

    adds_default_prompt = False

    def body(self, items: Sequence[Encoded]) -> Any:
        is_normalised = cast(EmbeddingHead, self.task.head).normalised
        return super().body(items) | self.options() | {"use_activation": is_normalised}


def _pairs(queries: Sequence[Query]) -> dict[str, Any]:
    return {
        "text_1": [query.text for query in queries],
        "text_2": [query.texts[-1] for query in queries],
    }


# Verifying. -1 has a long text cut at the server's own limit.


class ClassifySuspect(BatchForm):
    """This asks an address that ends in `/classify`. Infinity takes the same request as vLLM."""

    shares_address = True

    def fits(self, query: Query) -> bool:
        is_one_text = query.pair is None
        return self.suspect.kind is LABEL and is_one_text and self.suspect.has_route("/classify")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        texts = [query.text for query in queries]
        return self.suspect.named({"input": texts, "truncate_prompt_tokens": -1})

    def locate(self, position: int, result: Any) -> tuple[Any, Any]:
        index, part = super().locate(position, result)
        if isinstance(part, Mapping) and "probs" in part:
            return index, part["probs"]
        return index, part


class ScoreSuspect(RerankingForm):
    """This asks an address that ends in `/score`."""

    shares_address = True

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is RELEVANCE and self.suspect.has_route("/score")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return self.suspect.named(_pairs(queries) | {"truncate_prompt_tokens": -1})


API = Api(
    routes={"/classify": VllmClassifyBody, "/score": VllmScoreBody, "/v1/score": VllmScoreBody},
    metadata_routes={"/v1/models": _list_models, "/models": _list_models},
    preferred_routes=dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), VllmRerankBody),
    upstream_forms={
        LABEL: (VllmClassifyUpstream, VllmClassifyTokensUpstream),
        RELEVANCE: VllmScoreUpstream,
        EMBEDDING: VllmEmbedUpstream,
    },
    suspect_forms=[ClassifySuspect, ScoreSuspect],
)
