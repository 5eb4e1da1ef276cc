"""A model's answers, logits and features, each computed once and then kept in the workspace."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from nlpaudit.model.run.function import FunctionModel
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import digest
from nlpaudit.types import Answer, Query, answer_from_json


@dataclass(frozen=True)
class Oracle:
    model: Model
    cache: Cache
    progress: Progress

    def ask(self, queries: Sequence[Query], title: str) -> list[Answer]:
        kept = self._keep_answers(queries, self.model, self.progress, title)
        return [answer_from_json(json.loads(value)) for value in kept]

    def outputs(self, queries: Sequence[Query], title: str) -> list[Output]:
        """With the first window's logits and features, for a model opened with `features=True`.

        A later `ask` finds these answers too.
        """
        kept = self.cache.each(self._scope("outputs"), queries, self._run, self.progress, title)
        return [_unpacked(value) for value in kept]

    def calibrate(self, queries: Sequence[Query], title: str) -> list[Answer]:
        """Asks before anything else is asked.

        No file shows whether a function's weights have changed. So it answers these afresh, and
        its earlier answers are reused only if these are the same as they were then.
        """
        if not isinstance(self.model, FunctionModel):
            return self.ask(queries, title)
        with self.progress.stage(title, len(queries)) as advance:
            answers = self.model(queries, advance)
        self.model.fingerprint = digest([self.model.fingerprint, [a.to_json() for a in answers]])
        return answers

    def _scope(self, what: str) -> list[object]:
        return [what, self.model.fingerprint, self.model.task.identity]

    def _keep_answers(
        self,
        queries: Sequence[Query],
        answer: Callable[[Sequence[Query], Advance], Sequence[Answer]],
        progress: Progress,
        title: str,
    ) -> list[bytes]:
        def as_json(due: Sequence[Query], advance: Advance) -> list[bytes]:
            return [json.dumps(given.to_json()).encode() for given in answer(due, advance)]

        return self.cache.each(self._scope("answers"), queries, as_json, progress, title)

    def _run(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        found = dict(zip(queries, self.model.run(queries, advance), strict=True))
        self._keep_answers(queries, lambda due, _: [found[q].answer for q in due], Progress(), "")
        return [_packed(found[query]) for query in queries]


def _packed(output: Output) -> bytes:
    logits = output.logits[0] if output.logits else np.zeros(0)
    head = json.dumps([asdict(output.answer), logits.shape]).encode()
    arrays = [logits] if output.features is None else [logits, output.features]
    return b"".join([head, b"\n", *(array.astype("<f4").tobytes() for array in arrays)])


def _unpacked(value: bytes) -> Output:
    head, _, body = value.partition(b"\n")
    answer, shape = json.loads(head)
    logits, features = np.split(np.frombuffer(body, "<f4"), [int(np.prod(shape))])
    given = [logits.reshape(shape)] if logits.size else []
    return Output(answer_from_json(answer), given, features if features.size else None)
