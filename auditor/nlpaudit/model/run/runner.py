"""A model that answers queries: a task, a tokenizer and an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.errors import AuditError
from nlpaudit.model.run.engine import Engine, Forward, by_length, pad
from nlpaudit.progress import Advance, ignore
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.encoding import Tokenizer, Window, joined_ids
from nlpaudit.types import Answer, Query
from nlpaudit_detectors.words import word_ids

_QUERIES_AT_ONCE = 4096


@dataclass(frozen=True)
class Output:
    answer: Answer
    logits: Sequence[Floats] = ()
    """One array for each window. Empty for a predict function."""
    features: Floats | None = None
    """Of the first window."""

    @property
    def first_logits(self) -> Floats | None:
        return self.logits[0] if self.logits else None


class Model(ABC):
    """Calling a model makes it an `Api`."""

    task: Task[Any]
    fingerprint: str
    runtime: str
    tokenizer: Tokenizer | None = None
    revision: str | None = None
    """The commit, for a model from the Hub."""
    short_graph = False
    """Whether its graph takes fewer tokens than the model does."""

    @abstractmethod
    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]: ...

    def token_ids(self, query: Query) -> list[int]:
        if self.tokenizer is None:
            return word_ids(query.texts)
        return joined_ids(self.task.encode(self.tokenizer, query))

    def __call__(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Answer]:
        answers = []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            outputs = self.run(queries[start : start + _QUERIES_AT_ONCE], advance)
            answers += [output.answer for output in outputs]
        return answers


class NetworkModel(Model):
    tokenizer: Tokenizer
    output_name = "logits"
    """As a client of KServe's protocol knows it."""

    def __init__(
        self, task: Task[Any], tokenizer: Tokenizer, engine: Engine, fingerprint: str = ""
    ) -> None:
        self.task = task
        self.tokenizer = tokenizer
        self.fingerprint = fingerprint
        self.runtime = engine.description
        self.engine = engine

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        encoded = [self.task.encode(self.tokenizer, query) for query in queries]
        rows = [window for windows in encoded for window in windows]
        firsts = np.cumsum([0, *map(len, encoded)]).tolist()
        is_first = set(firsts)
        passes: dict[int, Forward] = {}
        engine, lanes = self.engine.lanes(sum(len(row.ids) for row in rows))
        batches = list(by_length(rows, engine.token_budget))
        with ThreadPoolExecutor(lanes) as pool:
            each = pool.map if lanes > 1 else map
            results = each(lambda own: self.forward([rows[i] for i in own], engine), batches)
            try:
                for indices, result in zip(batches, results, strict=True):
                    passes.update(zip(indices, result, strict=True))
                    advance(len(is_first.intersection(indices)))
            finally:
                pool.shutdown(cancel_futures=True)
        return [
            self.output(query, windows, [passes[first + n] for n in range(len(windows))])
            for query, windows, first in zip(queries, encoded, firsts, strict=False)
        ]

    def forward(self, rows: Sequence[Window], engine: Engine | None = None) -> list[Forward]:
        """Runs one batch, and gives each row its own part, without the padding."""
        engine = engine or self.engine
        if engine.token_budget == 1 and len(rows) > 1:
            return [part for row in rows for part in self.forward([row], engine)]
        batch, parts = engine.run(pad(rows, self.tokenizer.pad_id)), []
        for place, row in enumerate(rows):
            logits = batch.logits[place]
            logits = logits[: len(row.ids)] if self.task.kind.per_token else logits
            if not np.isfinite(logits).all():
                raise AuditError(
                    "The model gave NaN scores. Use --precision fp32, or check its weights."
                )
            parts.append(Forward(logits, None if batch.features is None else batch.features[place]))
        return parts

    def output(self, query: Query, windows: Sequence[Window], passes: Sequence[Forward]) -> Output:
        logits = [each.logits for each in passes]
        return Output(self.task.decode(query, windows, logits), logits, passes[0].features)
