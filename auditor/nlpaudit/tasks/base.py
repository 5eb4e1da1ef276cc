"""What every task provides. Nothing outside this package compares a task's name."""

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import numpy as np

from nlpaudit.data.examples import Example, Fields
from nlpaudit.data.table import Table
from nlpaudit.settings import DataSettings
from nlpaudit.tasks.answer_kind import A, AnswerKind, Capability, Head
from nlpaudit.tasks.answer_kind import Floats as Floats
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.labels import Truths
from nlpaudit.types import Query

if TYPE_CHECKING:
    from nlpaudit_attacks.extraction.corpus import Corpus
    from nlpaudit_attacks.extraction.generators import Recipe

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
    what_changes: ClassVar[str] = "labels"
    agreement_is: ClassVar[str] = "agreement"
    rows_stand_alone: ClassVar[bool] = True
    """False if a row is judged only against others, as a vector is against its neighbours."""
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

    @property
    def row_fields(self) -> Fields:
        """What a row of a file holds, where `from_rows` makes something else of it."""
        return self.fields

    def from_rows(
        self, examples: Sequence[Example], table: Table, data: DataSettings
    ) -> list[list[Example]]:
        """For each row of the table, the queries that it makes."""
        return [[example] for example in examples]

    def row_answer(
        self, queries: Sequence[Query], answers: Sequence[A], logits: Sequence[Any]
    ) -> A:
        """From all those of one row."""
        return answers[0]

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
        """A number for each row, or list of rows. Their mean is the task's `metric`."""
        return [self.correctness(*pair) for pair in zip(answers, truths, strict=True)]

    def measures(self, reference: Sequence[A], answers: Sequence[A]) -> dict[str, list[float]]:
        """Other views of agreement, by name, from 0 to 1 for each independent unit."""
        return {}

    def changed(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        """What a customer who gets `answers` loses. The mean is a share of `what_changes`."""
        return [float(fit < 1) for fit in self.agreement(reference, answers)]

    def classes(self, answer: A) -> Collection[str] | None:
        """Those of its labels that an answer falls in, if it has fixed ones."""
        return None

    def public_start(self) -> str | None:
        """A public model for the same task, which a thief would begin with."""
        return None

    def by_unit(self, reference: Sequence[A], values: Sequence[float]) -> list[float]:
        """From a value for each query to one for each independent unit, for an honest interval."""
        return list(values)

    def unit_agreement(self, reference: Sequence[A], answers: Sequence[A]) -> list[float]:
        return self.by_unit(reference, self.agreement(reference, answers))

    def to_score_on(self, examples: Sequence[Example], limit: int | None) -> list[Example] | None:
        """The rows to judge copies on, if not just a sample of these."""
        return None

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
