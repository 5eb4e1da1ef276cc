"""The interfaces of a kind of answer, and of the last layer that gives it.

An `AnswerKind` works on an answer alone, because the guard and a verdict have no model or task.
It hands the watermark's two jobs to a `Marking` and a `Signing`, and may lack either.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from nlpaudit.types import Answer, Query
from nlpaudit_watermark.evidence.betting import Numbers
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.marking import WrongAnswer
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits

A = TypeVar("A", bound=Answer)
Floats = NDArray[np.float32]
Rows = Sequence[Sequence[float]]
Preference = Callable[[str], bytes]
"""A sort key, made from the secret key, that orders the possible wrong answers."""

SMALLEST_SCORE = 1e-4
"""A probe raises lower scores to this one, since a score that was rounded to 0 has no logarithm.

It is a judgement: a lower floor keeps more of a sure answer, and lets such answers rule the fit.
"""


class Capability(Enum):
    """A job that only some heads allow. Other code asks for these, and not for a head's class."""

    MARKS = auto()
    """An answer can be swapped for a wrong one, as a mark or as a decoy."""
    BARE_LABELS = auto()
    """An answer still says something when its scores are hidden."""
    NO_ANSWER = auto()
    """The model may be one that declines to answer."""
    WORD_SWAPS = auto()
    """There is one right label, which an attack can try to flip by swapping words."""
    DISTRACTORS = auto()
    """An answer is a `Span`, which an attack can draw to a sentence that it adds."""
    LINEAR_PROBE = auto()
    """A thief can copy it with a linear layer over a whole text's features."""
    SPAN_PROBE = auto()
    """A thief can copy it with a layer that scores each token as a start and as an end."""
    TOKEN_PROBE = auto()
    """A thief can copy it with a linear layer over each token's features."""
    VECTORS = auto()
    """An answer is an `Embedding`."""
    RANKING = auto()
    """An answer is a `Relevance`, which matters only beside those of other documents."""
    UNSIGNING = auto()
    """The drill's thieves know how to attack its signature."""


@dataclass(frozen=True)
class Served(Generic[A]):
    """An answer on its way out. Every API's reply is made from the guarded one, so all agree."""

    answer: A
    """The answer as the guard left it."""
    true: A
    logits: Floats
    centred: bool = False
    """Whether to hide the logits' mean. It would give away the true answer, and so each mark."""
    function: str = "softmax"
    """The head's function from logits to scores."""
    tokens: int = 0
    """The length of the query."""
    limits: Limits = field(default_factory=Limits)
    """The guard's limits, which also hold for a score that is made of several answers."""


@dataclass(frozen=True)
class Reading:
    """A suspect's replies to marks and controls, in the form that the test needs."""

    records: Sequence[Record]
    """The records whose reply could be read."""
    statistic: str
    leanings: Numbers
    """How far each reply leans to the record's wrong answer, and away from its true one."""
    on_wrong: Sequence[float]
    on_truth: Sequence[float]
    is_constant: bool
    scores_set_aside: bool = False


class Marking(ABC, Generic[A]):
    """Swaps an answer for a wrong one: a mark (the paper's section 6.2) or a decoy (6.1)."""

    def can_mark(self, answer: A) -> bool:
        return True

    @abstractmethod
    def choose_wrong(
        self, query: Query, answer: A, preference: Preference, rules: Rules
    ) -> WrongAnswer | None:
        """Choose the wrong answer to record, or give None if none is possible or allowed."""

    @abstractmethod
    def changed_to(self, query: Query, answer: A, wrong: str, rules: Rules) -> A | None:
        """Change the answer to `wrong`, or give None if that change may no longer be made.

        It is made from the fresh answer, so that its scores vary between retries as honest ones do.
        """

    def decoy(self, query: Query, answer: A, preference: Preference, rules: Rules) -> A:
        """Give a random answer with the true one's scores, or the true one if there is none."""
        choice = self.choose_wrong(query, answer, preference, rules)
        if choice is None:
            return answer
        return self.changed_to(query, answer, choice.wrong, rules) or answer

    @abstractmethod
    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        """Compare a suspect's parsed replies with the records' wrong and true answers."""


class Signing(ABC, Generic[A]):
    """Shows an answer's scores to the signature as rows of numbers, and reads a suspect's back."""

    @abstractmethod
    def score_rows(self, answer: A, columns: Sequence[str]) -> Rows | None:
        """Give the scores in the order of `columns`, or None if the answer has other scores."""

    @abstractmethod
    def with_rows(self, answer: A, columns: Sequence[str], rows: Rows) -> A:
        """Give the answer with its scores replaced by `rows`."""

    def within_rules(self, true: A, signed: A, rules: Rules) -> A:
        """Undo any change that the rules forbid, and that the rows alone do not show."""
        return signed

    def within_limits(
        self, queries: Sequence[Query], true: Sequence[A], signed: Sequence[A], limits: Limits
    ) -> Sequence[A]:
        """Undo whatever breaks a promise about a call's answers, though each row keeps it."""
        return signed

    def summary(self, parsed: Any, texts: Sequence[str], labels_only: bool) -> Any:
        """Reduce a suspect's parsed reply to the numbers that the signature's test reads."""
        return parsed

    def shows_scores(self, parsed: Collection[Any]) -> bool:
        """Say whether a suspect's parsed replies hold scores, and not only labels or ranks."""
        return True


class AnswerKind(ABC, Generic[A]):
    """All that can be done with one type of answer, with no model at hand."""

    name: ClassVar[str]
    """A signature's spec stores this name."""
    answer_type: type[A]
    content: ClassVar[str]
    """What a suspect's reply must hold, in words for an error."""
    per_token: ClassVar[bool] = False
    """Whether the logits behind an answer are (positions, columns), as opposed to (columns,)."""
    fixed_classes: ClassVar[bool] = False
    """Whether an answer is a `Label`: one of the model's labels, with a score for each."""
    marking: Marking[A] | None = None
    signing: Signing[A] | None = None

    @abstractmethod
    def text(self, answer: A) -> str:
        """Write the answer without its scores."""

    @abstractmethod
    def agreement(self, one: A, other: A) -> float:
        """Measure how alike two answers to one query are, from 0 to 1."""

    @abstractmethod
    def parse_reply(self, reply: Any) -> Any:
        """Parse a suspect's reply. Raise KeyError or ValueError for one that is of no use."""

    def is_well_formed(self, answer: A) -> bool:
        """Check an answer that the owner's own server built."""
        return True

    def to_print(self, answer: A, aggregation_strategy: str | None = None) -> dict[str, Any]:
        """Give the JSON object that `audit predict` prints. Only a tagger reads the strategy."""
        return answer.to_json()


@dataclass(frozen=True)
class Head(ABC):
    """A model's last layer: how transformers builds it, what it puts out, and how it is trained."""

    name: ClassVar[str]
    """Reports and exported models store this name. A classifier's is its `problem_type`."""
    description: ClassVar[str]
    """What a model with this head is, in words for an error."""
    kind: ClassVar[AnswerKind[Any]]
    capabilities: ClassVar[frozenset[Capability]] = frozenset()

    architecture: ClassVar[str]
    """How the names of transformers' classes for this head end."""
    classes: ClassVar[str]
    """The name of transformers' table of those classes."""
    weights: ClassVar[str]
    """How the names of the head's weights start."""
    outputs: ClassVar[tuple[str, ...]] = ("logits",)
    """The network's outputs. Several are stacked as the logits' columns."""
    pooling: ClassVar[str | None] = None
    """This is "first" if only the first position is read, so work on the others can be skipped."""
    function: ClassVar[str] = "none"
    """The function from logits to scores: "softmax", "sigmoid" or "none"."""

    labels: tuple[str, ...] = ()
    no_answer: bool = False
    """Whether this model declines to answer some questions."""

    @classmethod
    @abstractmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> "Head":
        """Read the config.json at `place`. `columns` is how many logits its model really gives."""

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> "Head":
        """Work out a predict function's head. Raise ValueError for replies that do not fit."""
        return cls()

    @property
    def config(self) -> dict[str, Any]:
        """The fields of config.json that give a new network this head."""
        return {
            "id2label": dict(enumerate(self.columns)),
            "label2id": {label: index for index, label in enumerate(self.columns)},
            "problem_type": None,
            "no_answer": self.no_answer,
        }

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the logits' columns."""
        return self.labels

    @property
    def signed_columns(self) -> tuple[str, ...]:
        """The names of the columns that a signature moves."""
        return self.columns

    @property
    def scale(self) -> str:
        """The name of the signature's `Scale` that those columns are on."""
        return self.function

    def shape(self, tokens: int) -> tuple[int, ...]:
        """Give the shape of the logits for one row of so many tokens."""
        if self.kind.per_token:
            return (tokens, len(self.columns))
        return (len(self.columns),)

    @classmethod
    def logits(cls, output: Any) -> Any:
        """Take the logits from a torch network's output."""
        import torch

        parts = [output[name] for name in cls.outputs]
        return torch.stack(parts, dim=-1) if len(parts) > 1 else parts[0]

    @abstractmethod
    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """Give a loss for each row of a padded torch batch, against what `Task.targets` gave."""

    def logits_for(self, targets: Numbers, smallest: float = SMALLEST_SCORE) -> Numbers:
        """Give the logits that would meet rows of targets, for a linear probe to regress on."""
        return targets


def unwrapped(reply: Any, keys: Sequence[str]) -> Any:
    """Take a value out of the lists of one, and the objects with one of `keys`, that wrap it."""
    if hasattr(reply, "tolist"):
        reply = reply.tolist()
    while True:
        if isinstance(reply, Mapping):
            reply = next((reply[key] for key in keys if key in reply), None)
        elif isinstance(reply, list | tuple) and len(reply) == 1:
            reply = reply[0]
        else:
            return reply


def safe_log(score: float) -> float:
    """Take the logarithm of a score that may be 0."""
    return math.log(max(score, 1e-9))
