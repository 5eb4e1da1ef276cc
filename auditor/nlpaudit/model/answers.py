"""This module computes a model's output for each query once, and keeps it in the workspace."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from nlpaudit.model.run.function import FunctionModel
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.types import Answer, Query, answer_from_json

_STORED_FLOAT = "<f4"
"""Logits and features are stored as little-endian float32."""


@dataclass(frozen=True)
class Oracle:
    """This answers queries with a model, through a cache. A `title` labels the progress bar."""

    model: Model
    cache: Cache
    progress: Progress

    def ask(self, queries: Sequence[Query], title: str) -> list[Answer]:
        """Return the model's answer to each query."""
        stored = self._cached_answers(queries, self.model, self.progress, title)
        return [answer_from_json(json.loads(value)) for value in stored]

    def outputs(self, queries: Sequence[Query], title: str) -> list[Output]:
        """Return each query's answer, with the logits and features of its first window.

        The model must have been loaded with `features=True`. A later `ask` finds these answers too.
        """
        scope = self._scope("outputs")
        stored = self.cache.each(scope, queries, self._compute_outputs, self.progress, title)
        return [_output_from_bytes(value) for value in stored]

    def calibrate(self, queries: Sequence[Query], title: str) -> list[Answer]:
        """Answer the first queries of a run. Call this before `ask` or `outputs`.

        No file shows whether a function's weights have changed. So a function answers these afresh,
        and its answers go into its fingerprint. Its cached answers to other queries are then reused
        only if these are the same as they were before.
        """
        if not isinstance(self.model, FunctionModel):
            return self.ask(queries, title)
        with self.progress.stage(title, len(queries)) as advance:
            answers = self.model(queries, advance)
        answers_as_json = [answer.to_json() for answer in answers]
        self.model.refine_fingerprint(answers_as_json)
        return answers

    def _scope(self, kind: str) -> list[object]:
        """Return everything besides the query that a cached value of this kind depends on."""
        return [kind, self.model.fingerprint, self.model.task.identity]

    def _cached_answers(
        self,
        queries: Sequence[Query],
        compute: Callable[[Sequence[Query], Advance], Sequence[Answer]],
        progress: Progress,
        title: str,
    ) -> list[bytes]:
        """Return each query's answer as JSON, calling `compute` for those not yet in the cache."""

        def compute_as_json(uncached: Sequence[Query], advance: Advance) -> list[bytes]:
            return [json.dumps(answer.to_json()).encode() for answer in compute(uncached, advance)]

        return self.cache.each(self._scope("answers"), queries, compute_as_json, progress, title)

    def _compute_outputs(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        """Run the model for `outputs`, and cache the bare answers for `ask` on the way."""
        outputs = dict(zip(queries, self.model.run(queries, advance), strict=True))

        def look_up(uncached: Sequence[Query], _advance: Advance) -> list[Answer]:
            return [outputs[query].answer for query in uncached]

        self._cached_answers(queries, look_up, Progress(), title="")
        return [_output_to_bytes(outputs[query]) for query in queries]


def _output_to_bytes(output: Output) -> bytes:
    """Store the answer and the logits' shape as a line of JSON, then the logits and features."""
    logits = output.logits[0] if output.logits else np.zeros(0)
    header = json.dumps([asdict(output.answer), logits.shape]).encode()
    body = logits.astype(_STORED_FLOAT).tobytes()
    if output.features is not None:
        body += output.features.astype(_STORED_FLOAT).tobytes()
    return header + b"\n" + body


def _output_from_bytes(value: bytes) -> Output:
    header, _, body = value.partition(b"\n")
    answer, logits_shape = json.loads(header)
    numbers = np.frombuffer(body, _STORED_FLOAT)
    logit_count = int(np.prod(logits_shape))
    logits = [numbers[:logit_count].reshape(logits_shape)] if logit_count else []
    features = numbers[logit_count:] if len(numbers) > logit_count else None
    return Output(answer_from_json(answer), logits, features)
