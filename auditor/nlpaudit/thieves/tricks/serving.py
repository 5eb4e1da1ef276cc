"""These tricks change how the finished copy answers, so that a test does not recognise it."""

import random
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.heads import decoy
from nlpaudit.thieves.theft import Theft, Trick
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Copy
from nlpaudit.types import Answer, Api, Query
from nlpaudit_attacks.extraction import disguises
from nlpaudit_watermark.marks.rules import Rules


class Evasive(Trick):
    """The copy answers at random each query that the thief sent, as any of them may be a mark."""

    def obstacle(self, thief: Thief, task: Task[Any]) -> str | None:
        if task.kind.fixed_classes or task.can(Capability.MARKS):
            return None
        return "This kind of model has no label to give at random."

    def apply(self, theft: Theft) -> Theft:
        sent = set(theft.resources.queries)
        evasive = at_random_on(sent, theft.copy, theft.thief.seed)
        return replace(theft, replacement=Copy(evasive, network=None))


def at_random_on(evaded: Container[Query] | None, api: Api, seed: int) -> Api:
    """Wrap `api` so that it answers the `evaded` queries at random, or with None, every query."""

    def answer_all(queries: Sequence[Query]) -> list[Answer]:
        rng = random.Random(seed)
        answers = []
        for query, answer in zip(queries, api(queries), strict=True):
            if evaded is None or query in evaded:
                answer = decoy(query, answer, lambda _: rng.randbytes(8), Rules())
            answers.append(answer)
        return answers

    return answer_all


class Disguise(Trick):
    """The copy of an embedding model maps its vectors to another space. The name picks the map."""

    def apply(self, theft: Theft) -> Theft:
        task = theft.trainer.task
        copy = theft.copy

        def vectors(queries: Sequence[Query]) -> Any:
            answered = zip(queries, copy(queries), strict=True)
            return np.array([task.targets(query, (), answer)[0] for query, answer in answered])

        # The map is fitted on the copy's answers to the thief's own queries.
        disguise = disguises.BY_NAME[self.name](vectors(theft.resources.queries), theft.thief.seed)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            rows = zip(queries, disguise(vectors(queries)), strict=True)
            return [task.decode(query, (), [vector]) for query, vector in rows]

        return replace(theft, replacement=Copy(answer_all, None))
