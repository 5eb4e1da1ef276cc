"""This module defines a model that answers queries, and builds one from a network.

The task encodes each query as one or more windows of tokens, the engine runs the windows, and the
task decodes their logits into an answer.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.run.engine import Engine, Forward, by_length, pad
from nlpaudit.progress import Advance, ignore
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.encoding import Tokenizer, Window, joined_ids
from nlpaudit.types import Answer, Query
from nlpaudit_detectors.words import word_ids

IDENTITY_DIGITS = 32
"""This first half of a fingerprint names the model. A function's second half varies by run."""
QUERIES_AT_ONCE = 4096
"""This many queries are sorted by length together. More would pad less, and use more memory."""
_CHARACTERS_A_TOKEN = 4
"""This is usual for English. It only decides how many threads tokenise a job."""


@dataclass(frozen=True)
class Output:
    """This is a model's answer to one query, with the network's outputs behind it."""

    answer: Answer
    logits: Sequence[Floats] = ()
    """This has one array for each window. It is empty for a predict function."""
    features: Floats | None = None
    """These come from the first window."""

    @property
    def first_logits(self) -> Floats | None:
        return self.logits[0] if self.logits else None


class Model(ABC):
    """A model answers queries. It can be called with them, so it serves as an `Api`."""

    task: Task[Any]
    fingerprint: str
    """This changes whenever the model's answers could, so cached answers are filed under it."""
    runtime: str
    """This tells the user what runs the model."""
    tokenizer: Tokenizer | None = None
    revision: str | None = None
    """This is the commit, for a model from the Hub."""
    short_graph = False
    """This says whether the owner's graph takes fewer tokens than the model does."""

    @abstractmethod
    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        """Return an output for each query, and tell `advance` how many more are done."""

    def token_ids(self, query: Query) -> list[int]:
        """Return the ids of a query's tokens, or of its words if the model has no tokenizer."""
        if self.tokenizer is None:
            return word_ids(query.texts)
        return joined_ids(self.task.encode(self.tokenizer, query))

    def __call__(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Answer]:
        answers = []
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            outputs = self.run(queries[start : start + QUERIES_AT_ONCE], advance)
            answers += [output.answer for output in outputs]
        return answers


class NetworkModel(Model):
    """This model is a task, a tokenizer and an engine that runs the network."""

    tokenizer: Tokenizer
    output_name = "logits"
    """A client of KServe's protocol knows the model's output by this name."""
    longest_row: int | None = None
    """A row of more tokens is refused, though the model's own library would read it whole."""
    identity_activation = False
    """This is true if the model's config tells a server to show its one logit with no sigmoid."""

    def __init__(
        self, task: Task[Any], tokenizer: Tokenizer, engine: Engine, fingerprint: str = ""
    ) -> None:
        self.task = task
        self.tokenizer = tokenizer
        self.fingerprint = fingerprint
        self.runtime = engine.description
        self.engine = engine

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        windows_by_query = self._encode_all(queries)
        rows: list[Window] = []
        first_rows = []
        for windows in windows_by_query:
            first_rows.append(len(rows))
            rows += windows
        if self.is_too_long(rows):
            raise InputError(
                f"A row has over {self.longest_row:,} tokens, which is the most that a decoder "
                f'runs on here. To have such rows cut, set "model_max_length": {self.longest_row} '
                "in tokenizer_config.json."
            )
        passes = self._forward_all(rows, set(first_rows), advance)
        return [
            self.output(query, windows, passes[first : first + len(windows)])
            for query, windows, first in zip(queries, windows_by_query, first_rows, strict=True)
        ]

    def is_too_long(self, rows: Sequence[Window]) -> bool:
        limit = self.longest_row
        return limit is not None and any(len(row.ids) > limit for row in rows)

    def _encode_all(self, queries: Sequence[Query]) -> list[list[Window]]:
        """Give each query's windows. A large job is shared out, or the other cores would idle."""

        def encode(part: Sequence[Query]) -> list[list[Window]]:
            return [self.task.encode(self.tokenizer, query) for query in part]

        _, lanes = self.engine.lanes(tokens=sum(map(self._guess_tokens, queries)))
        if lanes == 1:
            return encode(queries)
        size = math.ceil(len(queries) / lanes)
        parts = [queries[start : start + size] for start in range(0, len(queries), size)]
        with ThreadPoolExecutor(lanes) as pool:
            return [windows for part in pool.map(encode, parts) for windows in part]

    def _guess_tokens(self, query: Query) -> int:
        characters = sum(map(len, query.texts))
        return min(characters // _CHARACTERS_A_TOKEN, self.tokenizer.max_tokens)

    def _forward_all(
        self, rows: Sequence[Window], first_rows: set[int], advance: Advance
    ) -> list[Forward]:
        """Run any number of rows in batches of similar length, and return the results in order.

        Progress counts queries, so only the rows in `first_rows` advance it.
        """
        engine, lanes = self.engine.lanes(tokens=sum(len(row.ids) for row in rows))
        batches = list(by_length(rows, engine.token_budget))
        if lanes > 1:
            # With the shortest rows last, the lanes finish at almost the same time.
            batches.reverse()

        def run_batch(indices: list[int]) -> list[Forward]:
            return self.forward([rows[index] for index in indices], engine)

        passes: dict[int, Forward] = {}
        with ThreadPoolExecutor(lanes) as pool:
            # One lane runs in the calling thread, and the pool then starts no thread at all.
            map_batches = pool.map if lanes > 1 else map
            results = map_batches(run_batch, batches)
            try:
                for indices, result in zip(batches, results, strict=True):
                    passes.update(zip(indices, result, strict=True))
                    advance(len(first_rows.intersection(indices)))
            finally:
                # After an error or Ctrl-C, the batches that have not started are dropped.
                pool.shutdown(cancel_futures=True)
        return [passes[index] for index in range(len(rows))]

    def forward(self, rows: Sequence[Window], engine: Engine | None = None) -> list[Forward]:
        """Run one batch, and return each row's part of the result, without the padding."""
        engine = engine or self.engine
        if engine.token_budget == 1 and len(rows) > 1:
            return [self.forward([row], engine)[0] for row in rows]
        result = engine.run(pad(rows, self.tokenizer.pad_id))
        parts = []
        for index, row in enumerate(rows):
            logits = result.logits[index]
            if self.task.kind.per_token:
                logits = logits[: len(row.ids)]
            if not np.isfinite(logits).all():
                raise AuditError(
                    "The model gave NaN scores. Use --precision fp32, or check its weights."
                )
            features = None if result.features is None else result.features[index]
            parts.append(Forward(logits, features))
        return parts

    def output(self, query: Query, windows: Sequence[Window], passes: Sequence[Forward]) -> Output:
        """Decode a query's output from the forward pass of each of its windows."""
        logits = [forward.logits for forward in passes]
        kept_logits = [self.task.head.kept(row) for row in logits]
        return Output(self.task.decode(query, windows, logits), kept_logits, passes[0].features)
