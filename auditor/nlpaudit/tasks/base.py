"""The interface of a task.

A new task states the facts at the top of `Task`, and writes its abstract methods. A classifier of
a new kind of text needs only the facts: see `classification/yes_no.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from nlpaudit.data.examples import Example, Fields
from nlpaudit.data.table import Table
from nlpaudit.settings import DataSettings
from nlpaudit.tasks.answer_kind import A, AnswerKind, Capability, Head
from nlpaudit.tasks.answer_kind import Floats as Floats
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.queries import QueryMaker
from nlpaudit.tasks.scoring import Comparison, Grading
from nlpaudit.types import Query

ANSWERS_VERSION = 2
"""Raise it when any model's answers change, so that a workspace does not reuse the old ones."""
NO_ANSWER = "no answer"
"""The outcome of an answer in which the model declines to answer."""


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


class Task(ABC, Generic[A]):
    """What a model is for: how a query becomes tokens, and how logits become an answer."""

    # Every task states these.

    name: ClassVar[str]
    head_type: ClassVar[type[Head]]
    """The task's usual head."""
    fields: ClassVar[Fields]
    """The names that a file may give to a query's texts and to its label."""
    samples: ClassVar[tuple[Query, ...]]
    """A few ordinary queries, to try a model on."""
    paper: ClassVar[PaperSetup]
    queries: ClassVar[QueryMaker]
    comparison: Comparison[A]
    grading: Grading[A]

    # Every task writes these.

    @abstractmethod
    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> A:
        """Make the answer from the logits of each of the query's windows."""

    @abstractmethod
    def parse_reply(self, query: Query, reply: Any) -> A:
        """Make the answer from a predict function's reply, or raise ValueError."""

    @abstractmethod
    def disclose(self, answer: A, disclosure: Disclosure) -> A:
        """Reduce an answer to what a thief learns from an API that discloses so much."""

    @abstractmethod
    def targets(self, query: Query, windows: Sequence[Window], answer: A) -> list[Floats | None]:
        """Give what a student should learn for each window, or None to leave the window out."""

    @abstractmethod
    def outcome(self, answer: A) -> str:
        """Name the one group that an answer is counted in, when answers are tallied or balanced."""

    @abstractmethod
    def describe(self, answer: A) -> str:
        """Put an answer in a few words. A predict function's fingerprint is made from these."""

    # A task overrides these where the default does not fit.

    long_queries: ClassVar[bool] = False
    """Whether a query holds a passage, which makes it several times dearer to run."""
    truncates: ClassVar[bool] = True
    """Whether `encode` cuts a long text short, as opposed to reading it in several windows."""

    def __init__(self, head: Head) -> None:
        self.head = head

    @classmethod
    def takes(cls, head: Head) -> bool:
        """Say whether a model with this head can do the task."""
        return head.kind is cls.head_type.kind

    @property
    def identity(self) -> list[Any]:
        """All that decides an answer, apart from the weights. Cache keys are made from it."""
        refusal = NO_ANSWER if self.head.no_answer else None
        return [ANSWERS_VERSION, self.name, self.head.name, self.labels, refusal]

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        return [tokenizer.truncated(query)]

    def confidence(self, answer: A) -> float:
        """Give a number that is higher where the model is surer. Only the order matters."""
        return answer.score

    def public_start(self) -> str | None:
        """Name a public model for the same task, which a thief would begin with."""
        return None

    # Only a task in which one row of a file makes several queries overrides these.

    @classmethod
    def file_fields(cls) -> Fields:
        """Give the fields that a row of a file holds, before `from_rows` makes queries of it."""
        return cls.fields

    def from_rows(
        self, examples: Sequence[Example], table: Table, data: DataSettings
    ) -> list[list[Example]]:
        """Give the queries that each row of the table makes."""
        return [[example] for example in examples]

    def row_answer(
        self, queries: Sequence[Query], answers: Sequence[A], logits: Sequence[Any]
    ) -> A:
        """Join the answers to one row's queries into one."""
        return answers[0]

    # These are short ways to ask the head.

    @property
    def kind(self) -> AnswerKind[A]:
        return self.head.kind

    @property
    def labels(self) -> tuple[str, ...]:
        return self.head.labels

    def can(self, capability: Capability) -> bool:
        return capability in self.head.capabilities
