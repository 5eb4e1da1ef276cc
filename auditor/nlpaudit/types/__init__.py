"""This package defines the query that a customer sends, and the answers that a model gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from nlpaudit.types.retrieval import Embedding, Relevance, SparseEmbedding
from nlpaudit.types.tags import Tags


@dataclass(frozen=True)
class Query:
    """A query is one text, or a pair of texts.

    In question answering, `text` is the question and `pair` is the passage.
    """

    text: str
    pair: str | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        if self.pair is None:
            return (self.text,)
        return (self.text, self.pair)


@dataclass(frozen=True)
class Label:
    """A classifier answers with its top label, and every label's score in the model's order."""

    label: str
    scores: Mapping[str, float]
    group: str = field(default="", compare=False, repr=False, kw_only=True)
    """In zero-shot classification, all the candidates of one text have the same group."""

    @property
    def score(self) -> float:
        return self.scores[self.label]

    def to_json(self) -> dict[str, Any]:
        fields = {"label": self.label, "score": self.score, "scores": dict(self.scores)}
        if self.group:
            fields["group"] = self.group
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Label":
        return cls(fields["label"], fields["scores"], group=fields.get("group", ""))


@dataclass(frozen=True)
class Span:
    """A question-answering model answers with a part of the passage.

    `passage[start:end]` equals `answer`. An empty `answer` means that the model declined to answer.
    """

    answer: str
    start: int
    end: int
    score: float
    runners_up: tuple["Span", ...] = ()
    """These are the next best spans, best first. `to_json` leaves them out."""

    def to_json(self) -> dict[str, Any]:
        return {"answer": self.answer, "start": self.start, "end": self.end, "score": self.score}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Span":
        runners_up = tuple(map(cls.from_json, fields.get("runners_up", ())))
        return cls(fields["answer"], fields["start"], fields["end"], fields["score"], runners_up)


Answer = Label | Span | Tags | Embedding | SparseEmbedding | Relevance

Api = Callable[[Sequence[Query]], Sequence[Answer]]
"""An API is anything that answers queries: the victim, a copy, a suspect or a guarded model."""


def answer_from_json(fields: Mapping[str, Any]) -> Answer:
    """Read back what `to_json` or `asdict` wrote.

    Each type of answer is recognised by the name of its first field.
    """
    # A relevance also has a label's fields, so the types are tried from the last.
    for answer_type in reversed(get_args(Answer)):
        first_field = answer_type.__match_args__[0]
        if first_field in fields:
            answer: Answer = answer_type.from_json(fields)
            return answer
    raise ValueError("these are not the fields of an answer")
