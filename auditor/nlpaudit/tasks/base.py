"""This module defines the interface of a task.

A new task sets the attributes at the top of `Task`, and implements its abstract methods. A
classifier of a new kind of text needs only the attributes: see `classification/yes_no.py`.
"""

import math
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
"""Raise this when any model's answers change, so that a workspace does not reuse the old ones."""
NO_ANSWER = "no answer"
"""This is the outcome when the model declines to answer."""


@dataclass(frozen=True)
class Disclosure:
    """A disclosure says how much of an answer the API shows to its customers."""

    scores: bool = True
    """If this is false, the API shows only labels."""
    decimals: int | None = None
    """The API rounds scores to this many decimals, or not at all if this is None."""


@dataclass(frozen=True)
class PaperSetup:
    """This holds the size of a task's training set, and the settings that train a student on it.

    "The paper", here and in the tasks, is "Thieves on Sesame Street!" (Krishna et al., 2020). A
    student is the model that a thief trains on the victim's answers.
    """

    train_size: int
    batch_size: int
    learning_rate: float


class Task(ABC, Generic[A]):
    """A task defines how a query becomes tokens, and how the model's logits become an answer."""

    # Every task sets these attributes.

    name: ClassVar[str]
    """This is the value of --task that selects the task."""
    head_type: ClassVar[type[Head]]
    """A model for this task usually has this head."""
    fields: ClassVar[Fields]
    """These are the names that a file may give to a query's texts and to its label."""
    samples: ClassVar[tuple[Query, ...]]
    """These are a few ordinary queries to try a model on."""
    paper: ClassVar[PaperSetup]
    queries: ClassVar[QueryMaker]
    """This makes up queries, for simulated thieves and customers."""
    comparison: Comparison[A]
    """This scores a copy's answers against the model's."""
    grading: Grading[A]
    """This scores answers against the labels of a data file."""

    # Every task implements these methods.

    @abstractmethod
    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> A:
        """Make the answer from the logits of each of the query's windows."""

    @abstractmethod
    def parse_reply(self, query: Query, reply: Any) -> A:
        """Make the answer from a predict function's reply, or raise ValueError."""

    @abstractmethod
    def disclose(self, answer: A, disclosure: Disclosure) -> A:
        """Reduce an answer to what a thief sees of it under this disclosure."""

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
    """This is true if a query holds a passage, which makes it several times slower to run."""
    truncates: ClassVar[bool] = True
    """This is true if `encode` cuts a long text short, and false if it makes several windows."""

    def __init__(self, head: Head) -> None:
        self.head = head

    @classmethod
    def takes(cls, head: Head) -> bool:
        """Say whether a model with this head can do the task."""
        return head.kind is cls.head_type.kind

    @property
    def identity(self) -> list[Any]:
        """This lists all that decides an answer, apart from the weights. Cache keys include it."""
        refusal = NO_ANSWER if self.head.no_answer else None
        return [ANSWERS_VERSION, self.name, self.head.name, self.labels, refusal]

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        """Turn a query into the model's input rows."""
        return [tokenizer.truncated(query)]

    def answering_windows(self, windows: Sequence[Window]) -> Sequence[Window]:
        """Return those of a query's rows that its answer comes from. A customer pays for these."""
        return windows

    def confidence(self, answer: A) -> float:
        """Give a number that is higher where the model is surer. Only the order matters."""
        return answer.score

    def lead(self, window: Window, logits: Floats) -> float:
        """Say how far a window's logits would have to move to change its answer.

        It is infinite for a task in which one row cannot tell, as a vector cannot.
        """
        return math.inf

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
        """Say whether the task's head has this capability."""
        return capability in self.head.capabilities
