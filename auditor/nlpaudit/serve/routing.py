"""Which API each route speaks."""

from typing import Any

from nlpaudit.serve.dialects import Dialect, HuggingFace, Tei
from nlpaudit.serve.kserve import KServe
from nlpaudit.serve.retrieval import Cohere, Embed, OpenAi, Rerank, Tokenize
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task


def dialects(root: str | None, task: Task[Any]) -> dict[str, type[Dialect]]:
    """`root` is one of `ROOT_DIALECTS`, or None. The dialect tei depends on the model."""
    own = Embed if task.can(Capability.VECTORS) else Rerank if task.can(Capability.RANKING) else Tei
    return {
        "/": own if root == "tei" else HuggingFace,
        "/predict": Tei,
        "/embed": Embed,
        "/rerank": Rerank,
        "/tokenize": Tokenize,
        "/invocations": HuggingFace if root == "hugging-face" else own,
        "/v1/embeddings": OpenAi,
        "/embeddings": OpenAi,
        "/v1/rerank": Cohere,
        "/v2/rerank": Cohere,
        "/v2/models/{name}/infer": KServe,
    }
