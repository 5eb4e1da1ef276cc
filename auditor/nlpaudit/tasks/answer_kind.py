"""What a kind of answer and a model's last layer state about themselves."""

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
from nlpaudit_watermark.marks.marking import Lie
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits

Floats = NDArray[np.float32]
SMALLEST_SCORE = 1e-4
"""What a probe takes a lower score for, such as one that was rounded to 0."""
A = TypeVar("A", bound=Answer)
Rows = Sequence[Sequence[float]] | None
Preference = Callable[[str], bytes]
"""A keyed order on the possible wrong answers."""


class Capability(Enum):
    """What can be done with a head. It has only those that it lists."""

    MARKS = auto()
    DECOYS = auto()
    SIGNATURE = auto()
    BARE_LABELS = auto()
    NO_ANSWER = auto()
    WORD_SWAPS = auto()
    DISTRACTORS = auto()
    LINEAR_PROBE = auto()
    SPAN_PROBE = auto()
    TOKEN_PROBE = auto()
    VECTORS = auto()
    RANKING = auto()
    UNSIGNING = auto()
    """The drill's thieves know how to attack its signature."""


@dataclass(frozen=True)
class Served(Generic[A]):
    """An answer on its way out. Each wire form is made from the guarded one, so all agree."""

    answer: A
    """As the guard left it."""
    true: A
    logits: Floats
    centred: bool = False
    """Whether to hide the logits' mean. It would give away the true answer, and so each mark."""
    function: str = "softmax"
    """The head's own."""
    tokens: int = 0
    """Of the query."""
    limits: Limits = field(default_factory=Limits)
    """The guard's. They also hold for a score that is made of several answers."""


@dataclass(frozen=True)
class Wire:
    """What a request asks of its answers' form."""

    top_k: int | None = None
    function: str | None = None
    """Applied to the logits in place of the model's own."""
    max_answer_len: int | None = None
    may_decline: bool = True
    count_tokens: Callable[[str], int] = len
    aggregation_strategy: str | None = None
    ignore_labels: Sequence[str] | None = None
    dimensions: int | None = None
    """How many of a vector's first numbers to give."""
    normalise: bool | None = None
    """Whether to scale a vector to length 1. None leaves that to the model."""


@dataclass(frozen=True)
class Reading:
    """A suspect's replies to marks and controls, as the test needs them."""

    records: Sequence[Record]
    """Those with a reply that could be read."""
    statistic: str
    leanings: Numbers
    on_wrong: Sequence[float]
    on_truth: Sequence[float]
    is_constant: bool
    scores_set_aside: bool = False


class AnswerKind(ABC, Generic[A]):
    """All that can be done with an answer alone, as the guard and a verdict have no task."""

    name: ClassVar[str]
    """A signature's spec holds it."""
    answer_type: type[A]
    per_token: ClassVar[bool] = False
    """Whether the logits behind it are (positions, columns), as opposed to (columns,)."""
    fixed_classes: ClassVar[bool] = False
    """Whether a whole answer is one of the model's labels."""
    parameters: ClassVar[tuple[str, ...]] = ()
    """Those of a Hugging Face request that change its form."""
    input_keys: ClassVar[tuple[str, str]] = ("text", "text_pair")
    content: ClassVar[str]
    """What a suspect's reply must hold, in words."""

    @abstractmethod
    def text(self, answer: A) -> str:
        """The answer without its scores."""

    def as_truth(self, answer: A) -> Any:
        """What `Task.correctness` takes, for a row that has no label but the model's own."""
        return self.text(answer)

    def extent(self, answer: A) -> tuple[int, int] | None:
        """Its characters in the last text, for an answer that is a part of it."""
        return None

    def candidates(self, answer: A) -> Sequence[A]:
        """The answer, and any others that come with it, best first."""
        return (answer,)

    def agreement(self, one: A, other: A) -> float:
        return float(self.text(one) == self.text(other))

    def is_well_formed(self, answer: A) -> bool:
        """For one that the owner's own server built."""
        return True

    def printed(self, answer: A, wire: Wire) -> dict[str, Any]:
        """As `audit predict` prints it."""
        return answer.to_json()

    @abstractmethod
    def ranked(self, served: Served[A], wire: Wire) -> list[Any]:
        """As text-embeddings-inference answers one query."""

    def hugging_face(self, served: Sequence[Served[A]], wire: Wire, batch: bool) -> Any:
        """As the Inference API answers a whole request."""
        return [self.ranked(one, wire)[: wire.top_k] for one in served]

    def request(self, query: Query) -> dict[str, Any]:
        """What asks a suspect behind the Inference API for its fullest answer."""
        named = dict(zip(self.input_keys, query.texts, strict=False))
        return {"inputs": query.text if query.pair is None else named}

    # Marks (the paper's section 6.2) and decoys (6.1). A kind gives none until it says how.

    def can_mark(self, answer: A) -> bool:
        return False

    def choose_lie(
        self, query: Query, answer: A, preference: Preference, rules: Rules
    ) -> Lie | None:
        """None if no wrong answer is possible or allowed."""
        return None

    def tell(self, query: Query, answer: A, wrong: str, rules: Rules) -> A | None:
        """The answer changed to `wrong`, or None if that no longer is a change that may be made.

        It is made from the fresh answer, so that its scores vary between retries as honest ones do.
        """
        return None

    def decoy(self, query: Query, answer: A, preference: Preference, rules: Rules) -> A:
        """A random answer with the true one's scores."""
        lie = self.choose_lie(query, answer, preference, rules)
        return (lie and self.tell(query, answer, lie.wrong, rules)) or answer

    # The signature. A kind takes none until it says how.

    def score_rows(self, answer: A, columns: Sequence[str]) -> Rows:
        """Its scores in that order, for a signature to move. None if it has other ones."""
        return None

    def with_rows(self, answer: A, columns: Sequence[str], rows: Sequence[Sequence[float]]) -> A:
        return answer

    def restrained(self, true: A, signed: A, rules: Rules) -> A:
        """With any change undone that the rules forbid, and that its rows alone do not show."""
        return signed

    def limited(
        self, queries: Sequence[Query], true: Sequence[A], signed: Sequence[A], limits: Limits
    ) -> Sequence[A]:
        """Undo whatever breaks a promise about a call's answers, though each row keeps it."""
        return signed

    def summary(self, parsed: Any, texts: Sequence[str], labels_only: bool) -> Any:
        """What a signature's test reads of one of `parse_reply`'s results."""
        return parsed

    def shows_scores(self, parsed: Collection[Any]) -> bool:
        return True

    def score_order(self, answer: A) -> tuple[str, ...]:
        """The order in which it lists its scores, where the owner's server chooses that."""
        return ()

    def best_first(self, answer: A) -> A:
        return answer

    def parse_reply(self, reply: Any) -> Any:
        """A suspect's reply, for `read`. Raises KeyError or ValueError for a useless one."""
        raise ValueError("this kind of answer takes no marks")

    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        return Reading((), "", np.zeros(0), (), (), False)


@dataclass(frozen=True)
class Head(ABC):
    """A model's last layer: its architecture, output shape, pooling and loss."""

    name: ClassVar[str]
    """Reports and exported models hold it. A classifier's is transformers' `problem_type`."""
    kind: ClassVar[AnswerKind[Any]]
    architecture: ClassVar[str]
    """How the names of transformers' classes for it end."""
    classes: ClassVar[str]
    """transformers' table of those classes."""
    weights: ClassVar[str]
    """How the names of its weights start."""
    outputs: ClassVar[tuple[str, ...]] = ("logits",)
    """The network's outputs. Several are stacked as the logits' columns."""
    pooling: ClassVar[str | None] = None
    """"first" if only the first position is read, so that work on the others can be left out."""
    function: ClassVar[str] = "none"
    """From logits to scores."""
    shift_invariant: ClassVar[bool] = False
    """Whether adding one number to every logit leaves the scores alone."""
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    description: ClassVar[str]
    """What a model with this head is, for an error."""

    labels: tuple[str, ...] = ()
    no_answer: bool = False

    @classmethod
    @abstractmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> "Head":
        """`columns` is how many logits the model at `place` really gives."""

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> "Head":
        """For a predict function. Raises ValueError for replies that do not fit."""
        return cls()

    @classmethod
    def gives(cls, shape: Sequence[int]) -> bool:
        """Whether one row's logits can have this shape."""
        stacked = len(cls.outputs) > 1
        return len(shape) == 1 + cls.kind.per_token and (
            not stacked or shape[-1] == len(cls.outputs)
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.labels

    @property
    def signed_columns(self) -> tuple[str, ...]:
        """Those of the kind's `score_rows`."""
        return self.columns

    @property
    def scale(self) -> str:
        """The name of the `Scale` that those are on."""
        return self.function

    def shape(self, tokens: int) -> tuple[int, ...]:
        """Of one row's logits."""
        return (tokens, len(self.columns)) if self.kind.per_token else (len(self.columns),)

    @property
    def config(self) -> dict[str, Any]:
        """What a network with this head has in its config.json."""
        ids = {label: index for index, label in enumerate(self.columns)}
        named = {"id2label": dict(enumerate(self.columns)), "label2id": ids}
        return named | {"problem_type": None, "no_answer": self.no_answer}

    @property
    @abstractmethod
    def model_type(self) -> dict[str, Any]:
        """As text-embeddings-inference's `/info` has it."""

    @classmethod
    def logits(cls, output: Any) -> Any:
        """From a torch network's output."""
        import torch

        parts = [output[name] for name in cls.outputs]
        return torch.stack(parts, dim=-1) if len(parts) > 1 else parts[0]

    @abstractmethod
    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        """One for each row of a padded torch batch, against what `Task.targets` gave."""

    def logits_for(self, targets: Numbers, smallest: float = SMALLEST_SCORE) -> Numbers:
        """Rows of logits that meet rows of targets, for a linear probe to regress on."""
        return targets

    def agreement(self, reference: Sequence[Any], answers: Sequence[Any]) -> list[float]:
        return [self.kind.agreement(*pair) for pair in zip(reference, answers, strict=True)]


def safe_log(score: float) -> float:
    return math.log(max(score, 1e-9))
