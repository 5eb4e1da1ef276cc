"""What every task provides. Nothing outside this package compares a task's name."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.data.table import Table
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.kinds.base import A, AnswerKind, Capability, Head
from nlpaudit.tasks.kinds.base import Floats as Floats
from nlpaudit.tasks.labels import Truths
from nlpaudit.types import Query

if TYPE_CHECKING:
    from nlpaudit_attacks.corpus import Corpus
    from nlpaudit_attacks.generators import Recipe

CONSTANT_SHARE = 0.98
ANSWERS_VERSION = 2
"""Raise it when any model's answers change, so that a workspace does not reuse the old ones."""


@dataclass(frozen=True)
class Disclosure:
    """How much of an answer the API gives away."""

    scores: bool = True
    decimals: int | None = None


@dataclass(frozen=True)
class PaperSetup:
    """The size of the paper's training set for a task, and how it trained its students."""

    train_size: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class Signs:
    """What can tell a model's task when --task is not given."""

    head: Head
    model_name: str
    table: Table | None
    cross_encoder: bool


class Task(ABC, Generic[A]):
    name: ClassVar[str]
    head_type: ClassVar[type[Head]]
    """Its usual head. It takes any other that gives the same kind of answer."""
    fields: ClassVar[Fields]
    paper: ClassVar[PaperSetup]
    samples: ClassVar[tuple[Query, ...]]
    """A few ordinary queries, for the preflight."""
    recipe_options: ClassVar[tuple[str, ...]]
    """The fields of `Recipe` that change this task's queries."""
    long_queries: ClassVar[bool] = False
    """Whether a query holds a passage, which makes it several times dearer to run."""
    metric: ClassVar[str] = "accuracy"
    truncates: ClassVar[bool] = True
    """False if `encode` reads a long text in several windows."""
    head: Head
    refusal: str | None = None
    """The outcome that declines to answer, if the model has one."""

    @classmethod
    @abstractmethod
    def of(cls, head: Any) -> "Task[A]": ...

    @classmethod
    def takes(cls, head: Head) -> bool:
        return head.kind is cls.head_type.kind

    @classmethod
    def claims(cls, signs: Signs) -> bool:
        """Whether a model that it `takes` is for this task, rather than for another that does."""
        return False

    @property
    def kind(self) -> AnswerKind[A]:
        return self.head.kind

    @property
    def labels(self) -> tuple[str, ...]:
        return self.head.labels

    def can(self, capability: Capability) -> bool:
        return capability in self.head.capabilities

    @property
    def identity(self) -> list[Any]:
        """All that, beside the weights, decides an answer."""
        return [ANSWERS_VERSION, self.name, self.head.name, self.labels, self.refusal]

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        return [tokenizer.truncated(query)]

    @abstractmethod
    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> A: ...

    @abstractmethod
    def parse_reply(self, query: Query, reply: Any) -> A:
        """A predict function's reply as an answer. Raises ValueError for one that does not fit."""

    @abstractmethod
    def synthesise(
        self, corpus: "Corpus", recipe: "Recipe", rng: random.Random
    ) -> Iterator[Query]: ...

    @abstractmethod
    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        """Endless new queries made from a few real ones."""

    @abstractmethod
    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        """Endless fluent queries about other text: an honest customer from another domain."""

    @abstractmethod
    def disclose(self, answer: A, disclosure: Disclosure) -> A: ...

    @abstractmethod
    def targets(self, query: Query, windows: Sequence[Window], answer: A) -> list[Floats | None]:
        """What a student should learn for each window, or None to leave the window out."""

    @abstractmethod
    def outcome(self, answer: A) -> str:
        """The class that an answer falls in, for balance and for the majority baseline."""

    def confidence(self, answer: A) -> float:
        """Higher where the model is surer. Only the order matters."""
        return answer.score

    def agreement(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        """A number for each query. Their mean is from 0 to 1."""
        return self.head.agreement(reference, answers)

    @abstractmethod
    def baseline(self, reference: Sequence[A]) -> list[float]:
        """The agreement of the best answer that ignores the query."""

    @abstractmethod
    def truths(
        self, examples: Sequence[Example], answers: Sequence[A], label_map: Mapping[str, str]
    ) -> Truths:
        """Reads the label cells. The model's answers serve only to notice a wrong reading."""

    @abstractmethod
    def correctness(self, answer: A, truth: Any) -> float: ...

    def accuracy(self, answers: Sequence[A], truths: Sequence[Any]) -> list[float]:
        """A number for each row. Their mean is the task's `metric`."""
        return [self.correctness(*pair) for pair in zip(answers, truths, strict=True)]

    def exact_agreement(self, reference: Sequence[A], answers: Sequence[A]) -> list[float] | None:
        """All-or-nothing agreement, for a task whose `agreement` gives partial credit."""
        return None

    def exact_correctness(self, answer: A, truth: Any) -> float | None:
        return None

    def group(self, truth: Any) -> str | None:
        """The part of the data that a row is also reported under."""
        return None

    def kappa(self, reference: Sequence[A], answers: Sequence[A]) -> float | None:
        """Agreement beyond chance, where answers fall in a fixed set of classes."""
        return None

    def is_constant(self, answers: Sequence[A]) -> bool:
        """Whether nearly every query got the same answer."""
        return float(np.mean(self.baseline(answers))) >= CONSTANT_SHARE

    @abstractmethod
    def describe(self, answer: A) -> str:
        """An answer in a few words, for a person."""
