"""A model's answers, each computed once and then kept in the workspace."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.model.function import FunctionModel
from nlpaudit.model.runner import Model
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import digest
from nlpaudit.types import Answer, Query, answer_from_json


@dataclass(frozen=True)
class Oracle:
    model: Model
    memo: Cache
    progress: Progress

    def ask(self, queries: Sequence[Query], title: str) -> list[Answer]:
        scope = ["answers", self.model.fingerprint, self.model.task.identity]
        kept = self.memo.each(scope, queries, self._answer, self.progress, title)
        return [answer_from_json(json.loads(value)) for value in kept]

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

    def _answer(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        return [json.dumps(answer.to_json()).encode() for answer in self.model(queries, advance)]
