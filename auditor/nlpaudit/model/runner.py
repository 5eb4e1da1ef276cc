"""A model that answers queries: a task, a tokenizer and an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.errors import AuditError
from nlpaudit.model.engine import Engine
from nlpaudit.progress import Advance, ignore
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.batching import by_length, pad

_QUERIES_AT_ONCE = 4096


@dataclass(frozen=True)
class Output:
    answer: Answer
    logits: Sequence[Floats] = ()
    """One array for each window. Empty for a predict function."""
    features: Floats | None = None
    """Of the first window."""


class Model(ABC):
    """Calling a model makes it an `Api`."""

    task: Task[Any]
    fingerprint: str
    runtime: str
    tokenizer: Tokenizer | None = None

    @abstractmethod
    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]: ...

    def __call__(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Answer]:
        answers = []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            outputs = self.run(queries[start : start + _QUERIES_AT_ONCE], advance)
            answers += [output.answer for output in outputs]
        return answers


class NetworkModel(Model):
    tokenizer: Tokenizer

    def __init__(
        self, task: Task[Any], tokenizer: Tokenizer, engine: Engine, fingerprint: str = ""
    ) -> None:
        self.task = task
        self.tokenizer = tokenizer
        self.fingerprint = fingerprint
        self.runtime = engine.description
        self._engine = engine

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        encoded = [self.task.encode(self.tokenizer, query) for query in queries]
        rows = [window for windows in encoded for window in windows]
        firsts = np.cumsum([0, *map(len, encoded)]).tolist()
        is_first = set(firsts)
        logits: dict[int, Floats] = {}
        features: dict[int, Floats] = {}
        for indices in by_length(rows, self._engine.token_budget):
            forward = self._engine.run(pad([rows[i] for i in indices], self.tokenizer.pad_id))
            for place, index in enumerate(indices):
                scores = forward.logits[place]
                logits[index] = scores[: len(rows[index].ids)] if scores.ndim == 2 else scores
                if not np.isfinite(logits[index]).all():
                    raise AuditError(
                        "The model gave NaN scores. Use --precision fp32, or check its weights."
                    )
                if forward.features is not None:
                    features[index] = forward.features[place]
            advance(len(is_first.intersection(indices)))

        outputs = []
        for query, windows, first in zip(queries, encoded, firsts, strict=False):
            own = [logits[first + offset] for offset in range(len(windows))]
            outputs.append(Output(self.task.decode(query, windows, own), own, features.get(first)))
        return outputs
