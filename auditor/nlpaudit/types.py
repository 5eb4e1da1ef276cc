"""What a customer sends and receives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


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

    @property
    def score(self) -> float:
        return self.scores[self.label]

    def to_json(self) -> dict[str, Any]:
        return {"label": self.label, "score": self.score, "scores": dict(self.scores)}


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


Answer = Label | Span

Api = Callable[[Sequence[Query]], Sequence[Answer]]
"""Anything that answers queries: the victim, a copy, a suspect or a guarded model."""


def answer_from_json(fields: Mapping[str, Any]) -> Answer:
    if "answer" in fields:
        others = (Span(**other | {"runners_up": ()}) for other in fields.get("runners_up", ()))
        return Span(fields["answer"], fields["start"], fields["end"], fields["score"], (*others,))
    return Label(fields["label"], fields["scores"])
