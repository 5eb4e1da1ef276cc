"""Which API each route speaks."""

from typing import Any

from nlpaudit.serve.dialects import Dialect, HuggingFace, Tei
from nlpaudit.serve.kserve import KServe
from nlpaudit.serve.retrieval import Cohere, Embed, OpenAi, Rerank, Tokenize
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability


def dialects(root: str, task: Task[Any]) -> dict[str, type[Dialect]]:
    """`root` is one of `ROOT_DIALECTS`. text-embeddings-inference's own depends on the model."""
    own = Embed if task.can(Capability.VECTORS) else Rerank if task.can(Capability.RANKING) else Tei
    return {
        "/": own if root == "tei" else HuggingFace,
        "/predict": Tei,
        "/embed": Embed,
        "/rerank": Rerank,
        "/tokenize": Tokenize,
        "/invocations": own,
        "/v1/embeddings": OpenAi,
        "/embeddings": OpenAi,
        "/v1/rerank": Cohere,
        "/v2/rerank": Cohere,
        "/v2/models/{name}/infer": KServe,
    }
