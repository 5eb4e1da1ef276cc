"""What a customer sends and receives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from nlpaudit.types.retrieval import Embedding, Relevance
from nlpaudit.types.tags import Tags


@dataclass(frozen=True)
class Query:
    """A text and an optional second text. In question answering: the question, then the passage."""

    text: str
    pair: str | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text,) if self.pair is None else (self.text, self.pair)


@dataclass(frozen=True)
class Label:
    """A classifier's answer: the top label, and every label's score in the model's order."""

    label: str
    scores: Mapping[str, float]
    group: str = field(default="", compare=False, repr=False, kw_only=True)
    """In zero-shot classification, all the candidates of one text have the same group."""

    @property
    def score(self) -> float:
        return self.scores[self.label]

    def to_json(self) -> dict[str, Any]:
        shown = {"label": self.label, "score": self.score, "scores": dict(self.scores)}
        if self.group:
            shown["group"] = self.group
        return shown

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Label":
        return cls(fields["label"], fields["scores"], group=fields.get("group", ""))


@dataclass(frozen=True)
class Span:
    """A part of the passage, with `passage[start:end] == answer`. Empty means "no answer"."""

    answer: str
    start: int
    end: int
    score: float
    runners_up: tuple["Span", ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"answer": self.answer, "start": self.start, "end": self.end, "score": self.score}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Span":
        others = tuple(map(cls.from_json, fields.get("runners_up", ())))
        return cls(fields["answer"], fields["start"], fields["end"], fields["score"], others)


Answer = Label | Span | Tags | Embedding | Relevance

Api = Callable[[Sequence[Query]], Sequence[Answer]]
"""Anything that answers queries: the victim, a copy, a suspect or a guarded model."""


def answer_from_json(fields: Mapping[str, Any]) -> Answer:
    """Read back what `to_json` or `asdict` wrote. A type is known by its first field."""
    # A relevance also has a label's fields, so the types are tried from the last.
    for answer_type in reversed(get_args(Answer)):
        if answer_type.__match_args__[0] in fields:
            answer: Answer = answer_type.from_json(fields)
            return answer
    raise ValueError("these are not the fields of an answer")
