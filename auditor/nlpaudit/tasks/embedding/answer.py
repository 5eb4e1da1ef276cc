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
from nlpaudit.tasks.embedding import sparse
from nlpaudit.types.retrieval import Embedding, SparseEmbedding, Vector
from nlpaudit_watermark.signature.scales import Direction

STACK = "sentence_embedding"
"""This key of a network's config describes the layers that follow the encoder."""
SPARSE_MODES = (
    "splade_max",
    "splade_sum",
    "splade_max_log1p_relu",
    "splade_sum_log1p_relu",
    "token_weights",
)
"""A stack that pools in one of these modes gives a sparse vector, with a value for each token."""

_VECTOR_KEYS = ("embedding", "embeddings", "data", "float")
_WIDEST_DENSE = 8192
"""A predict function's vectors count as sparse if they are longer than this, and mostly zeros.

The widest dense models give half as many numbers, and BERT's vocabulary is nearly four times this.
"""
_UNIT_LENGTH_SLACK = 1e-2
"""A predict function's vectors count as normalised if their squared length is this close to 1.

It is a judgement, which leaves room for vectors that were rounded or computed in 16 bits.
"""


def is_sparse(stack: Mapping[str, Any]) -> bool:
    """Say whether the layers that a config describes under `STACK` give a sparse vector."""
    return any(mode in SPARSE_MODES for mode in stack.get("modes", ()))


def as_matrix(answers: Sequence[Vector]) -> Floats:
    """Return a row for each vector. The rows are good only for comparing with each other."""
    sparse_answers = [answer for answer in answers if isinstance(answer, SparseEmbedding)]
    if answers and len(sparse_answers) == len(answers):
        return sparse.as_matrix(sparse_answers)
    return np.array([answer.embedding for answer in answers], np.float32)


def compact_numbers(answer: Vector) -> Sequence[float]:
    """Return a dense vector as it is, and a sparse one folded."""
    if isinstance(answer, SparseEmbedding):
        numbers: list[float] = sparse.folded(answer.indices, answer.values).tolist()
        return numbers
    return answer.embedding


def to_unit_length(vectors: Floats) -> Floats:
    """Scale each vector to length 1. A vector of zeros stays as it is."""
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


class EmbeddingSigning(Signing[Vector]):
    """This gives the signature one row, which is the vector."""

    def score_rows(self, answer: Vector, columns: Sequence[str]) -> Rows | None:
        numbers = compact_numbers(answer)
        if len(numbers) != len(columns):
            return None
        return [numbers]

    def with_rows(self, answer: Vector, columns: Sequence[str], rows: Rows) -> Vector:
        if isinstance(answer, SparseEmbedding):
            return sparse.moved_toward(answer, np.array(rows[0]))
        return Embedding(tuple(np.array(rows[0], np.float32).tolist()))


class EmbeddingKind(AnswerKind[Vector]):
    """This kind of answer is a vector. It has no label to swap, so it is signed but not marked."""

    name = "embedding"
    answer_type = Vector
    signing = EmbeddingSigning()
    content = "a vector"

    def text(self, answer: Vector) -> str:
        if isinstance(answer, SparseEmbedding):
            entries = zip(answer.indices[:3], answer.values, strict=False)
            first = ", ".join(f"{index}: {value:.3f}" for index, value in entries)
            return f"{{{first}, …}} ({len(answer.indices)} of {answer.dimensions} numbers)"
        first = ", ".join(f"{number:.3f}" for number in answer.embedding[:3])
        return f"[{first}, …] ({len(answer.embedding)} numbers)"

    def agreement(self, first: Vector, second: Vector) -> float:
        """Return the cosine, which is meaningful only if both vectors are in the same space."""
        if len(first.embedding) != len(second.embedding):
            return 0.0
        if first == second:
            return 1.0
        directions = to_unit_length(as_matrix([first, second]))
        return float(np.clip(directions[0] @ directions[1], 0, 1))

    def is_well_formed(self, answer: Vector) -> bool:
        if isinstance(answer, SparseEmbedding):
            is_in_range = all(0 <= index < answer.dimensions for index in answer.indices)
            has_all_values = len(answer.indices) == len(answer.values)
            return bool(is_in_range and has_all_values and np.isfinite(answer.values).all())
        return bool(len(answer.embedding) and np.isfinite(answer.embedding).all())

    def parse_reply(self, reply: Any) -> Floats:
        if isinstance(reply, str) and reply.lstrip().startswith(("[", "{")):
            reply = json.loads(reply)
        entries = sparse.reply_entries(reply)
        if entries is None:
            return reply_vector(reply)
        if not entries[1].any():
            raise ValueError("the vector is empty")
        return sparse.folded(*entries)

    def to_print(self, answer: Vector, aggregation_strategy: str | None = None) -> dict[str, Any]:
        return {"embedding": list(answer.embedding)}


EMBEDDING = EmbeddingKind()


def reply_vector(reply: Any) -> Floats:
    """Read one vector from any usual shape of reply, or raise ValueError."""
    if isinstance(reply, str) and reply.lstrip().startswith(("[", "{")):
        reply = json.loads(reply)
    if isinstance(reply, Vector):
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
    default_routes: tuple[str, ...] = ()
    """If the model has several routes, these names choose the one that a plain text takes."""
    other_routes: tuple[str, ...] = ()
    """Each of these names chooses another route, which is a model of its own."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        stack = config.get(STACK, {})
        layer_types = [layer["type"] for layer in stack.get("layers", ())]
        head_type = SparseHead if is_sparse(stack) else cls
        return head_type(
            dimensions=columns,
            normalised=layer_types[-1:] == ["Normalize"],
            modes=tuple(stack.get("modes", cls.modes)),
            prompts=tuple(stack.get("prompts", {}).items()),
            prompt=stack.get("prompt", ""),
            pools_prompt=stack.get("include_prompt", True),
            default_routes=tuple(stack.get("default_routes", ())),
            other_routes=tuple(stack.get("other_routes", ())),
        )

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> Head:
        vectors = list(map(reply_vector, replies))
        normalised = all(abs(float(vector @ vector) - 1) < _UNIT_LENGTH_SLACK for vector in vectors)
        dimensions = len(vectors[0])
        are_mostly_zeros = all(2 * np.count_nonzero(vector) < dimensions for vector in vectors)
        if are_mostly_zeros and dimensions > _WIDEST_DENSE:
            return SparseHead(dimensions=dimensions, normalised=normalised)
        return cls(dimensions=dimensions, normalised=normalised)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.dimensions)))

    @property
    def scale(self) -> str:
        return Direction.name

    @property
    def config(self) -> dict[str, Any]:
        """These fields make a student pool by the mean, and map that to the victim's size."""
        layers = [
            {"type": "Dense", "out_features": len(self.signed_columns), "activation": "Identity"}
        ]
        if self.normalised:
            layers.append({"type": "Normalize"})
        return {STACK: {"layers": layers, "prompts": dict(self.prompts), "prompt": self.prompt}}

    def answer(self, vector: Floats) -> Vector:
        return Embedding(tuple(vector.tolist()))

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """Return the squared error, relative to the targets' mean squared length."""
        wanted = logits.new_tensor(np.stack(targets))
        return (logits - wanted).square().sum(dim=1) / (2 * wanted.square().sum(dim=1).mean())


@dataclass(frozen=True)
class SparseHead(EmbeddingHead):
    """This head gives a sparse vector. The signature and the thieves work on it folded."""

    name = "sparse_embedding"
    capabilities = frozenset({Capability.VECTORS, Capability.SPARSE})
    description = "a sparse embedding model"

    @property
    def signed_columns(self) -> tuple[str, ...]:
        return tuple(map(str, range(sparse.FOLDED_WIDTH)))

    def shape(self, tokens: int) -> tuple[int, ...]:
        return (self.dimensions,)

    def kept(self, logits: Floats) -> Floats:
        indices = np.flatnonzero(logits)
        return sparse.folded(indices, logits[indices])

    def answer(self, vector: Floats) -> Vector:
        """Make the answer. A vector of another size is a thief's copy's, which is dense."""
        if len(vector) != self.dimensions:
            return super().answer(vector)
        return sparse.from_dense(vector)
