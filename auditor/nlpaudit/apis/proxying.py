"""Every API uses this module to ask the owner's own server, the upstream, for its fullest answers.

A customer's request is never passed on. Its queries are, in a request that is made here. The reply
is held to the model: one that does not fit raises one of `MISFITS`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from nlpaudit.apis.refusals import Refusal
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.classification.answer import reply_scores
from nlpaudit.tasks.embedding.task import Prompted
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Query

Scale = Literal["probabilities", "logits"]

MISFITS = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError
"""Reading JSON of the wrong shape raises one of these."""
SMALLEST_PROBABILITY = 1e-30
"""A lower score is raised to this, so that its logarithm is finite."""
_SMALLEST_COMPLEMENT = 1e-8
"""This does the same for 1 minus a score.

It is just under the least that 32 bits can show there.
"""
_SUM_TOLERANCE = 0.02
"""Probabilities may sum to this far from 1, which allows for a server that rounds them."""

# These leave room for indented JSON, and for a few fields that nobody asked for.
_BYTES_OF_ANY_REPLY = 50_000
_BYTES_A_NUMBER = 100
_BYTES_A_TOKEN = 400
_BYTES_A_CHARACTER = 6
"""This is the length of a character that JSON has escaped."""


@dataclass(frozen=True)
class Encoded:
    """This is a query with its tokens, ready for the model or for an upstream."""

    query: Query
    windows: Sequence[Window]
    instead_of_last: bool = False
    """If true, this is the other end of the long query before it, and its answer replaces that."""


@dataclass(frozen=True)
class Facts:
    """These are what an upstream says of itself. The defaults stand in for what it does not say."""

    model_name: str = "default"
    max_batch: int = 32
    """A request may hold this many queries. The default is text-embeddings-inference's."""
    server: str = ""
    """This names the program, such as "vllm", if it or `--upstream-dialect` says what it is."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """This holds anything more that one API's own forms need."""


@dataclass(frozen=True)
class FactSource:
    """This says where servers with one API describe themselves, and how to read the description."""

    paths: Sequence[str]
    read: Callable[[dict[str, Any]], Facts]
    address_part: str | None = None
    """`--upstream` holds this text if it is a model's address in this API, and not a server's.

    A source that has one is used only for such an address, and then no other source is.
    """


class UpstreamForm(ABC):
    """A form is one way to ask an upstream about some queries, and to read its reply."""

    paths: Sequence[str]
    """These are the routes to try, each relative to `--upstream`."""
    carries_pairs: ClassVar[bool] = False
    """Set this if `body` sends both texts of a pair. Otherwise a pair is refused."""
    adds_default_prompt: ClassVar[bool] = True
    """Clear this if the server knows nothing of the model's prompts, and must be sent them."""
    scale: Scale = "probabilities"
    """The upstream's scores are on this scale. The first replies settle which of `scales` it is."""
    output_names: Sequence[str] = ()
    """These are the upstream's names for its outputs, in an API that names them."""

    def __init__(self, model: NetworkModel, facts: Facts) -> None:
        self.model = model
        self.task = model.task
        self.facts = facts
        self._default_prompt: str = getattr(self.task.head, "prompt", "")

    @abstractmethod
    def body(self, items: Sequence[Encoded]) -> Any:
        """Write the JSON of one request."""

    @abstractmethod
    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        """Read the reply to that request, usually by calling `outputs`."""

    def bodies(self, items: Sequence[Encoded]) -> list[Any]:
        """Write the requests for one batch. Override this if a single query can need several."""
        return [self.body(items)]

    def read_all(self, replies: Sequence[Any], items: Sequence[Encoded]) -> list[Output]:
        """Read the replies to those requests."""
        return self.read(replies[0], items)

    def fits(self) -> bool:
        """Say whether this form is worth trying, given the upstream's facts."""
        return True

    def scales(self) -> Sequence[Scale]:
        """List the scales that the scores may come on, with the likeliest first."""
        return ["probabilities"]

    def scales_by_activation(self) -> Sequence[Scale]:
        """List them for a server that applies the activation which the model's files name."""
        if self.model.identity_activation:
            return ["logits", "probabilities"]
        return ["probabilities", "logits"]

    def batch_group(self, item: Encoded) -> str | None:
        """Return what all the queries of one request must have in common."""
        return self.prompt_name(item)

    def batch_size(self, items: Sequence[Encoded]) -> int:
        """Return how many of these queries may go in one request."""
        return self.facts.max_batch

    def batches(self, items: Sequence[Encoded]) -> list[list[int]]:
        """Divide the queries among requests, and return the indexes in each."""
        if not self.carries_pairs and any(item.query.pair is not None for item in items):
            # To send only the first text would give the customer a wrong answer.
            raise Refusal("malformed", "This server takes single texts, and not pairs.")
        groups: dict[str | None, list[int]] = {}
        for index, item in enumerate(items):
            groups.setdefault(self.batch_group(item), []).append(index)
        size = self.batch_size(items)
        batches = []
        for group in groups.values():
            batches += [group[start : start + size] for start in range(0, len(group), size)]
        return batches

    def max_reply_bytes(self, items: Sequence[Encoded]) -> int:
        """Bound a reply by what was asked, since parsing takes 30 times its size in memory."""
        windows = [window for item in items for window in item.windows]
        longest_window = max(len(window.ids) for window in windows)
        numbers = len(windows) * math.prod(self.task.head.shape(longest_window))
        longest_label = max(map(len, self.task.labels), default=0)
        echoed_characters = sum(len(text) for item in items for text in item.query.texts)

        size = _BYTES_OF_ANY_REPLY
        size += numbers * (_BYTES_A_NUMBER + _BYTES_A_CHARACTER * longest_label)
        size += _BYTES_A_CHARACTER * echoed_characters
        if self.task.kind.per_token:
            size += _BYTES_A_TOKEN * len(windows) * longest_window
        return size

    def prompt_name(self, item: Encoded) -> str | None:
        """Name the customer's prompt, if it chooses a route or replaces a default prompt."""
        query = item.query
        if isinstance(query, Prompted) and query.route:
            return query.prompt_name
        if not (self._default_prompt and isinstance(query, Prompted)):
            return None
        if query.prompt == self._default_prompt:
            return None
        prompts = getattr(self.task.head, "prompts", ())
        return next(str(name) for name, text in prompts if text == query.prompt)

    def text(self, item: Encoded, can_name_prompt: bool = False) -> str:
        """Return the text to send. Most upstreams add the model's default prompt by themselves."""
        query = item.query
        if isinstance(query, Prompted) and query.route:
            if not can_name_prompt:
                raise Refusal("malformed", "This server can give only the model's default route.")
            return query.text.removeprefix(query.prompt)
        if not (self.adds_default_prompt or isinstance(query, Prompted)):
            return self._default_prompt + query.text
        if not self.adds_default_prompt:
            return query.text
        if not (self._default_prompt and isinstance(query, Prompted)):
            return query.text
        if self.prompt_name(item) and not can_name_prompt:
            raise Refusal("malformed", "This server can give only the model's default prompt.")
        return query.text.removeprefix(query.prompt)

    def outputs(self, items: Sequence[Encoded], rows: Iterable[Any]) -> list[Output]:
        """Decode one row of logits, or one vector, for each query."""
        return [self.output(item, [row]) for item, row in zip(items, rows, strict=True)]

    def output(self, item: Encoded, window_logits: Sequence[Any]) -> Output:
        """Decode the logits of a query's windows, which must be finite and of the model's shape."""
        with np.errstate(over="ignore"):
            logits = [np.asarray(row, np.float32) for row in window_logits]
        for window, row in zip(item.windows, logits, strict=True):
            if row.shape != self.task.head.shape(len(window.ids)) or not np.isfinite(row).all():
                raise ValueError("its scores are not of this model's shape")
        kept_logits = [self.task.head.kept(row) for row in logits]
        return Output(self.task.decode(item.query, item.windows, logits), kept_logits)

    def in_label_order(self, labelled_scores: Any) -> list[float]:
        """Put one answer's scores in the order of the model's labels."""
        scores = reply_scores(labelled_scores)
        labels = self.task.labels
        if len(scores) == len(labels) == 1:
            return list(scores.values())
        if scores.keys() != set(labels):
            raise ValueError("its labels are not this model's")
        return [scores[label] for label in labels]

    def as_logits(self, shown_scores: Sequence[float]) -> Any:
        """Undo the softmax or the sigmoid, if the upstream has applied one."""
        scores = np.array(shown_scores, float)
        function = self.task.head.function
        if function == "none" or self.scale == "logits":
            return scores
        if not (scores.min() >= 0 and scores.max() <= 1):
            raise ValueError("its scores are not probabilities")
        logs = np.log(scores.clip(SMALLEST_PROBABILITY))
        if function != "softmax":
            return logs - np.log((1 - scores).clip(_SMALLEST_COMPLEMENT))
        if abs(scores.sum() - 1) >= _SUM_TOLERANCE:
            raise ValueError("its scores are not probabilities")
        return logs - logs.mean()


def in_request_order(results: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Sort results by their `index`, and check that each input has exactly one."""
    ordered = sorted(results, key=lambda result: result["index"])
    if [result["index"] for result in ordered] != list(range(len(ordered))):
        raise ValueError("it left out or repeated an input")
    return ordered
