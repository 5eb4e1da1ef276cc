"""This module defines the interfaces of a kind of answer, and of the last layer that gives it.

An `AnswerKind` works on an answer alone, because the guard and a verdict have no model or task at
hand. It may support either of the watermark's two methods, or both. A `Marking` swaps a few answers
for wrong ones, which are called marks. A `Signing` lets the signature shift the scores of answers
slightly. A `Head` describes the model's last layer.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from types import UnionType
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
"""A preference is a sort key, made from the secret key, that orders the possible wrong answers."""
Relocation = Callable[[int, int], tuple[int, int]]
"""A relocation takes a start and an end in a changed text, and gives them in the original."""

SMALLEST_SCORE = 1e-4
"""A probe raises lower scores to this one, since a score that was rounded to 0 has no logarithm.

It is a judgement. A lower floor keeps more of the information in a very confident answer, but lets
such answers dominate the fit.
"""
_LOG_FLOOR = 1e-9
"""`safe_log` raises lower scores to this one. A lower floor would give a score of 0 more weight."""


class Capability(Enum):
    """A capability is a job that only some heads allow.

    Code outside this package asks whether a head has a capability, and not what its class is.
    """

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
    FLAGS = auto()
    """An answer switches labels on or off, and an attacker may disguise a text to avoid one."""
    ENTITIES = auto()
    """An answer is `Tags`, and an attacker may disguise an entity so that it is not found."""
    LINEAR_PROBE = auto()
    """A thief can copy it with a linear layer over a whole text's features."""
    SPAN_PROBE = auto()
    """A thief can copy it with a layer that scores each token as a start and as an end."""
    TOKEN_PROBE = auto()
    """A thief can copy it with a linear layer over each token's features."""
    VECTORS = auto()
    """An answer is an `Embedding` or a `SparseEmbedding`."""
    SPARSE = auto()
    """An answer is a `SparseEmbedding`."""
    RANKING = auto()
    """An answer is a `Relevance`, which matters only beside those of other documents."""
    UNSIGNING = auto()
    """The drill's thieves know how to attack its signature."""
    LOSS = auto()
    """An answer has a `Grading.loss` against its row's label, which may show a training row."""


@dataclass(frozen=True)
class Served(Generic[A]):
    """This is an answer that is about to be sent, with all that a reply may be built from.

    Every HTTP API builds its reply from the guarded answer, so that they all agree.
    """

    answer: A
    """This is the answer after the guard has marked or signed it."""
    true: A
    """This is the model's own answer."""
    logits: Floats
    """These are the model's own logits."""
    centred: bool = False
    """If true, the logits' mean is hidden. It would reveal the true answer, and so each mark."""
    function: str = "softmax"
    """This names the head's function from logits to scores."""
    tokens: int = 0
    """This is the length of the query in tokens."""
    limits: Limits = field(default_factory=Limits)
    """These are the guard's limits. They also hold for a score that is made of several answers."""


@dataclass(frozen=True)
class Reading:
    """A reading holds a suspect's replies in the form that the test for marks needs.

    The suspect is sent marked queries, and also controls: queries for which a wrong answer was
    chosen in the same way, but never served.
    """

    records: Sequence[Record]
    """These are the records whose reply could be read."""
    statistic: str
    """This names what the leanings were measured on: "scores", "labels" or "F1"."""
    leanings: Numbers
    """Each number says how far a reply favours its record's wrong answer over the true one."""
    on_wrong: Sequence[float]
    """Each number says how well a reply matches its record's wrong answer, from 0 to 1."""
    on_truth: Sequence[float]
    """Each number says how well a reply matches its record's true answer, from 0 to 1."""
    is_constant: bool
    """This is true if the suspect gave the same reply to every query."""
    scores_set_aside: bool = False
    """This is true if the replies had scores, but only their labels were used."""


class Marking(ABC, Generic[A]):
    """A marking swaps an answer for a wrong one, either as a mark or as a decoy.

    A mark is recorded, so that a copy which learned it can be recognised. A decoy is a random
    answer to a query that looks like a thief's. See sections 6.2 and 6.1 of "Thieves on Sesame
    Street!" (Krishna et al., 2020).
    """

    def can_mark(self, answer: A) -> bool:
        return True

    @abstractmethod
    def choose_wrong(
        self, query: Query, answer: A, preference: Preference, rules: Rules
    ) -> WrongAnswer | None:
        """Choose the wrong answer to record, or give None if none is possible or allowed."""

    @abstractmethod
    def changed_to(self, query: Query, answer: A, wrong: str, rules: Rules) -> A | None:
        """Change the answer to `wrong`, or return None if that change is no longer allowed.

        The result is made from the model's fresh answer, so that its scores vary between retries
        just as those of an unmarked answer do.
        """

    def decoy(self, query: Query, answer: A, preference: Preference, rules: Rules) -> A:
        """Give a random answer with the true one's scores, or the true one if there is none."""
        choice = self.choose_wrong(query, answer, preference, rules)
        if choice is None:
            return answer
        changed = self.changed_to(query, answer, choice.wrong, rules)
        return changed or answer

    @abstractmethod
    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        """Compare a suspect's parsed replies with the records' wrong and true answers."""


class Signing(ABC, Generic[A]):
    """A signing turns an answer's scores into the rows of numbers that the signature shifts.

    It also puts the shifted rows back into the answer, and reads such numbers from a suspect.
    """

    @abstractmethod
    def score_rows(self, answer: A, columns: Sequence[str]) -> Rows | None:
        """Give the scores in the order of `columns`, or None if the answer has other scores."""

    @abstractmethod
    def with_rows(self, answer: A, columns: Sequence[str], rows: Rows) -> A:
        """Give the answer with its scores replaced by `rows`."""

    def within_rules(self, true: A, signed: A, rules: Rules) -> A:
        """Undo any change that the rules forbid, and that cannot be seen from the rows alone."""
        return signed

    def within_limits(
        self, queries: Sequence[Query], true: Sequence[A], signed: Sequence[A], limits: Limits
    ) -> Sequence[A]:
        """Undo any change that breaks a limit on whole answers, or on the answers of one call.

        Each row already keeps to the limits by itself. That is not enough where rows are combined,
        as a tagger's are into entities and a reranker's into a ranking.
        """
        return signed

    def summary(self, parsed: Any, texts: Sequence[str], labels_only: bool) -> Any:
        """Reduce a suspect's parsed reply to the numbers that the signature's test reads."""
        return parsed

    def shows_scores(self, parsed: Collection[Any]) -> bool:
        """Say whether a suspect's parsed replies hold scores, and not only labels or ranks."""
        return True


class AnswerKind(ABC, Generic[A]):
    """An answer kind holds the operations on one type of answer that need no model."""

    name: ClassVar[str]
    """A signature's spec stores this name."""
    answer_type: type[A] | UnionType
    content: ClassVar[str]
    """An error uses these words for what a suspect's reply must hold."""
    per_token: ClassVar[bool] = False
    """If true, an answer's logits have the shape (positions, columns), and otherwise (columns,)."""
    fixed_classes: ClassVar[bool] = False
    """This is true if an answer is a `Label`: one of the model's labels, with a score for each."""
    marking: Marking[A] | None = None
    """This is None if answers of this kind cannot be marked."""
    signing: Signing[A] | None = None
    """This is None if answers of this kind cannot be signed."""

    @abstractmethod
    def text(self, answer: A) -> str:
        """Write the answer without its scores."""

    @abstractmethod
    def agreement(self, first: A, second: A) -> float:
        """Measure how alike two answers to one query are, from 0 to 1."""

    @abstractmethod
    def parse_reply(self, reply: Any) -> Any:
        """Parse a suspect's reply. Raise KeyError or ValueError for one that is of no use."""

    def is_well_formed(self, answer: A) -> bool:
        """Say whether an answer that the owner's own server built is complete and usable."""
        return True

    def relocated(self, answer: A, text: str, extent_in_text: Relocation) -> A:
        """Make an answer point into `text`, when the model was given a changed copy of it."""
        return answer

    def to_print(self, answer: A, aggregation_strategy: str | None = None) -> dict[str, Any]:
        """Give the JSON object that `audit predict` prints. Only a tagger reads the strategy."""
        return answer.to_json()


@dataclass(frozen=True)
class Head(ABC):
    """A head describes a model's last layer: how it is built, what it outputs and how it learns."""

    name: ClassVar[str]
    """Reports and exported models store this name. A classifier's is its `problem_type`."""
    description: ClassVar[str]
    """An error uses these words for a model with this head, such as "a reranker"."""
    kind: ClassVar[AnswerKind[Any]]
    capabilities: ClassVar[frozenset[Capability]] = frozenset()

    architecture: ClassVar[str]
    """The names of transformers' classes for this head end in this, as in "QuestionAnswering"."""
    classes: ClassVar[str]
    """This names transformers' table of those classes."""
    weights: ClassVar[str]
    """The names of the head's weights start with this."""
    outputs: ClassVar[tuple[str, ...]] = ("logits",)
    """These name the network's outputs. If there are several, each is a column of the logits."""
    pooling: ClassVar[str | None] = None
    """This is "first" if only the first position is read, so work on the others can be skipped."""
    function: ClassVar[str] = "none"
    """This names the function from logits to scores: "softmax", "sigmoid" or "none"."""

    labels: tuple[str, ...] = ()
    no_answer: bool = False
    """This is true if the model may decline to answer a question."""

    @classmethod
    @abstractmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> "Head":
        """Make the head that a model's config.json describes.

        `columns` is the number of logits that the model really gives. `place` names the model in an
        error.
        """

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> "Head":
        """Work out the head of a predict function from a few of its replies.

        `name` names the function in an error. Replies that do not fit raise ValueError.
        """
        return cls()

    @property
    def config(self) -> dict[str, Any]:
        """These fields of config.json give a new network this head."""
        return {
            "id2label": dict(enumerate(self.columns)),
            "label2id": {label: index for index, label in enumerate(self.columns)},
            "problem_type": None,
            "no_answer": self.no_answer,
        }

    @property
    def columns(self) -> tuple[str, ...]:
        """These are the names of the logits' columns."""
        return self.labels

    @property
    def signed_columns(self) -> tuple[str, ...]:
        """These are the names of the columns that a signature shifts."""
        return self.columns

    @property
    def scale(self) -> str:
        """This names the signature's `Scale` that the signed columns are on."""
        return self.function

    def shape(self, tokens: int) -> tuple[int, ...]:
        """Return the shape of the logits for one input row that has this many tokens."""
        if self.kind.per_token:
            return (tokens, len(self.columns))
        return (len(self.columns),)

    def kept(self, logits: Floats) -> Floats:
        """Reduce a row's logits to what is kept beside its answer, which the detector reads."""
        return logits

    @classmethod
    def logits(cls, output: Any) -> Any:
        """Take the logits from a torch network's output."""
        import torch

        parts = [output[name] for name in cls.outputs]
        if len(parts) == 1:
            return parts[0]
        return torch.stack(parts, dim=-1)

    @abstractmethod
    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """Return a loss for each row of a padded torch batch. `targets` are from `Task.targets`."""

    def logits_for(self, targets: Numbers, smallest: float = SMALLEST_SCORE) -> Numbers:
        """Return the logits that would produce these rows of targets, for a probe to regress on."""
        return targets


def unwrapped(reply: Any, keys: Sequence[str]) -> Any:
    """Take a value out of any single-item lists and objects that wrap it.

    An object is opened at the first of `keys` that it has. If it has none, the result is None.
    """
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
    return math.log(max(score, _LOG_FLOOR))
