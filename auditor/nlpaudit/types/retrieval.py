"""This module defines the answers of an embedding model and of a reranker."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Embedding:
    """An embedding model answers with one vector for a text."""

    embedding: tuple[float, ...]

    @property
    def score(self) -> float:
        """The score is always 1, because a vector says nothing of the model's confidence."""
        return 1.0

    def to_json(self) -> dict[str, Any]:
        return {"embedding": list(self.embedding)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Embedding":
        return cls(tuple(fields["embedding"]))


@dataclass(frozen=True)
class SparseEmbedding:
    """A sparse embedding model, such as SPLADE, answers with a vector that is mostly zeros."""

    indices: tuple[int, ...]
    values: tuple[float, ...]
    dimensions: int

    @property
    def embedding(self) -> tuple[float, ...]:
        """This is the whole vector, with its zeros."""
        whole = [0.0] * self.dimensions
        for index, value in zip(self.indices, self.values, strict=True):
            whole[index] = value
        return tuple(whole)

    @property
    def score(self) -> float:
        """The score is always 1, as that of an `Embedding` is."""
        return 1.0

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"indices": list(self.indices), "values": list(self.values)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "SparseEmbedding":
        return cls(tuple(fields["indices"]), tuple(fields["values"]), fields["dimensions"])


Vector = Embedding | SparseEmbedding


@dataclass(frozen=True)
class Relevance:
    """A reranker answers with a score for one query and one document.

    It also has the attributes of a `Label` with a single label, because a reranker is saved as a
    classifier with one output.
    """

    raw_score: float
    group: str = ""
    """All the documents of one query have the same group."""
    label: str = "LABEL_0"

    @property
    def score(self) -> float:
        """The score is the sigmoid of the raw score, so it is between 0 and 1."""
        # Each branch takes the exponential that cannot overflow.
        if self.raw_score > 0:
            return 1 / (1 + math.exp(-self.raw_score))
        odds = math.exp(self.raw_score)
        return odds / (1 + odds)

    @property
    def scores(self) -> dict[str, float]:
        return {self.label: self.score}

    def to_json(self) -> dict[str, Any]:
        return {"label": self.label, "score": self.score, "scores": self.scores} | vars(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Relevance":
        return cls(fields["raw_score"], fields["group"], fields["label"])
