"""This is the API of Infinity, where it differs from vLLM's, Cohere's and OpenAI's.

A suspect that runs Infinity takes the requests of those three, so it has no form here.
"""

import time
import uuid
from collections.abc import Sequence
from typing import Any, ClassVar

from nlpaudit.apis.answers import AnswerOptions, as_json_list
from nlpaudit.apis.api import Api
from nlpaudit.apis.cohere import CohereRerankBody, CohereUpstream
from nlpaudit.apis.openai import OpenAiUpstream, TextsBody, usage
from nlpaudit.apis.proxying import Encoded, Scale, UpstreamForm
from nlpaudit.apis.serving import Inference, classifying_queries
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.tasks.reranking.answer import RELEVANCE


class InfinityClassifyBody(TextsBody, title="Infinity: classification"):
    """The reply has each text's labels, best first. As in Infinity, raw_scores changes nothing."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"input": ["A warm film.", "A dull film."]}}
    reply = dict[str, Any]

    def inference(self, model: NetworkModel) -> Inference:
        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            labels = [as_json_list(model.task.kind, answer, AnswerOptions()) for answer in served]
            return {
                "object": "classify",
                "data": labels,
                "model": self.model or "",
                "usage": usage(served),
                "id": f"infinity-{uuid.uuid4()}",
                "created": int(time.time()),
            }

        return self.ask(classifying_queries(self.input, model), render)


class InfinityRerankBody(CohereRerankBody, title="Infinity: reranking"):
    """This is Cohere's reply, except that a returned document is a string."""

    def document_json(self, text: str) -> Any:
        return text


class _InfinityUpstream(UpstreamForm):
    """These forms are tried only if the upstream says that it is Infinity."""

    def fits(self) -> bool:
        return self.facts.server == "infinity"


class InfinityClassifyUpstream(_InfinityUpstream):
    """This asks a classifier, which gives probabilities even when it is asked for raw scores."""

    paths = ("/classify",)

    def body(self, items: Sequence[Encoded]) -> Any:
        return {"input": [item.query.text for item in items], "model": self.facts.model_name}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        scores = map(self.in_label_order, reply["data"])
        return self.outputs(items, map(self.as_logits, scores))


class InfinityRerankUpstream(_InfinityUpstream, CohereUpstream):
    """This asks for the logits of one query with its documents."""

    paths = ("/rerank",)

    def scales(self) -> Sequence[Scale]:
        return ["logits"]

    def body(self, items: Sequence[Encoded]) -> Any:
        return super().body(items) | {"raw_scores": True}


class InfinityEmbedUpstream(_InfinityUpstream, OpenAiUpstream):
    """This asks for vectors as OpenAI's client does, but with the prompt already in each text."""

    adds_default_prompt = False


API = Api(
    preferred_routes={"/classify": InfinityClassifyBody, "/rerank": InfinityRerankBody},
    upstream_forms={
        LABEL: InfinityClassifyUpstream,
        RELEVANCE: InfinityRerankUpstream,
        EMBEDDING: InfinityEmbedUpstream,
    },
)
