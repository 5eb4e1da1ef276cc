"""This module signs and parses an embedding model's vectors, and defines its head."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.tasks.answer_kind import (
    AnswerKind,
    Capability,
    Floats,
    Head,
    Rows,
    Signing,
    unwrapped,
)
from nlpaudit.types.retrieval import Embedding
from nlpaudit_watermark.signature.scales import Direction

STACK = "sentence_embedding"
"""This key of a network's config describes the layers that follow the encoder."""

_VECTOR_KEYS = ("embedding", "embeddings", "data", "float")
_UNIT_LENGTH_SLACK = 1e-2
"""A predict function's vectors count as normalised if their squared length is this close to 1.

It is a judgement, which leaves room for vectors that were rounded or computed in 16 bits.
"""


def as_matrix(answers: Sequence[Embedding]) -> Floats:
    return np.array([answer.embedding for answer in answers], np.float32)


def to_unit_length(vectors: Floats) -> Floats:
    """Scale each vector to length 1. A vector of zeros stays as it is."""
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


class EmbeddingSigning(Signing[Embedding]):
    """This gives the signature one row, which is the vector."""

    def score_rows(self, answer: Embedding, columns: Sequence[str]) -> Rows | None:
        if len(answer.embedding) != len(columns):
            return None
        return [answer.embedding]

    def with_rows(self, answer: Embedding, columns: Sequence[str], rows: Rows) -> Embedding:
        return Embedding(tuple(np.array(rows[0], np.float32).tolist()))


class EmbeddingKind(AnswerKind[Embedding]):
    """This kind of answer is a vector. It has no label to swap, so it is signed but not marked."""

    name = "embedding"
    answer_type = Embedding
    signing = EmbeddingSigning()
    content = "a vector"

    def text(self, answer: Embedding) -> str:
        first = ", ".join(f"{number:.3f}" for number in answer.embedding[:3])
        return f"[{first}, …] ({len(answer.embedding)} numbers)"

    def agreement(self, first: Embedding, second: Embedding) -> float:
        """Return the cosine, which is meaningful only if both vectors are in the same space."""
        if len(first.embedding) != len(second.embedding):
            return 0.0
        if first == second:
            return 1.0
        directions = to_unit_length(as_matrix([first, second]))
        return float(np.clip(directions[0] @ directions[1], 0, 1))

    def is_well_formed(self, answer: Embedding) -> bool:
        return bool(len(answer.embedding) and np.isfinite(answer.embedding).all())

    def parse_reply(self, reply: Any) -> Floats:
        return reply_vector(reply)


EMBEDDING = EmbeddingKind()


def reply_vector(reply: Any) -> Floats:
    """Read one vector from any usual shape of reply, or raise ValueError."""
    if isinstance(reply, str) and reply.lstrip().startswith(("[", "{")):
        reply = json.loads(reply)
    if isinstance(reply, Embedding):
        reply = reply.embedding
    reply = unwrapped(reply, _VECTOR_KEYS)
    try:
        if isinstance(reply, str):
            reply = np.frombuffer(base64.b64decode(reply, validate=True), "<f4")
        with np.errstate(over="ignore"):
            vector = np.array(reply, np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{str(reply)[:60]!r} is no vector") from error
    if vector.ndim != 1 or len(vector) < 2 or not np.isfinite(vector).all():
        raise ValueError(f"{str(reply)[:60]!r} is not one vector of finite numbers")
    return vector


@dataclass(frozen=True)
class EmbeddingHead(Head):
    """This head pools the tokens, applies any dense layers, and may scale the result to length 1.

    Its logits are the vector itself.
    """

    name = "embedding"
    kind = EMBEDDING
    weights = "after_pooling."
    architecture = "SentenceEmbedding"
    classes = "MODEL_MAPPING"
    outputs = ("sentence_embedding",)
    capabilities = frozenset({Capability.VECTORS})
    description = "an embedding model"

    dimensions: int = 0
    normalised: bool = False
    modes: tuple[str, ...] = ("mean",)
    """These are the ways of pooling. Their results are concatenated."""
    prompts: tuple[tuple[str, str], ...] = ()
    """Each pair is a prompt's name, and the words that it puts before a text."""
    prompt: str = ""
    """These words go before a text for which no prompt is named."""
    pools_prompt: bool = True
    """If this is false, the pooling leaves out the prompt's tokens."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        stack = config.get(STACK, {})
        layer_types = [layer["type"] for layer in stack.get("layers", ())]
        return cls(
            dimensions=columns,
            normalised=layer_types[-1:] == ["Normalize"],
            modes=tuple(stack.get("modes", cls.modes)),
            prompts=tuple(stack.get("prompts", {}).items()),
            prompt=stack.get("prompt", ""),
            pools_prompt=stack.get("include_prompt", True),
        )

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> Head:
        vectors = list(map(reply_vector, replies))
        normalised = all(abs(float(vector @ vector) - 1) < _UNIT_LENGTH_SLACK for vector in vectors)
        return cls(dimensions=len(vectors[0]), normalised=normalised)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.dimensions)))

    @property
    def scale(self) -> str:
        return Direction.name

    @property
    def config(self) -> dict[str, Any]:
        """These fields make a student pool by the mean, and map that to the victim's size."""
        layers = [{"type": "Dense", "out_features": self.dimensions, "activation": "Identity"}]
        if self.normalised:
            layers.append({"type": "Normalize"})
        return {STACK: {"layers": layers, "prompts": dict(self.prompts), "prompt": self.prompt}}

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """Return the squared error, relative to the targets' mean squared length."""
        wanted = logits.new_tensor(np.stack(targets))
        return (logits - wanted).square().sum(dim=1) / (2 * wanted.square().sum(dim=1).mean())
