"""What a clever thief does with its answers, before, during and after training."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.extraction.trainers import FineTuner, Transcript
from nlpaudit.tasks.base import Disclosure, Task
from nlpaudit.tasks.wrong_answers import decoy
from nlpaudit.types import Answer, Api, Query
from nlpaudit.workflows.drill.arena import Reply
from nlpaudit.workflows.drill.settings import Thief
from nlpaudit_watermark.rules import Rules

SLOWEST, HARDEST = 0.15, 0.1
"""The shares that are dropped."""
NOISE = 2.0


@dataclass(frozen=True)
class Means:
    trainer: FineTuner
    seed: int
    own_data: Transcript
    """In-domain queries with the victim's unguarded answers, which stand in for its own labels."""
    fresh: Sequence[Query]
    """Queries that it has not sent."""


def kept(
    thief: Thief, task: Task[Any], sent: Sequence[Query], replies: Sequence[Reply]
) -> Transcript:
    places = [place for place, reply in enumerate(replies) if reply.answer]
    if thief.trick == "drop-slow":
        by_speed = sorted(places, key=lambda place: replies[place].seconds)
        places = sorted(by_speed[: round(len(places) * (1 - SLOWEST))])
    if thief.trick == "ask-twice":
        twins = {p: replies[p ^ 1].answer for p in places if p ^ 1 < len(replies)}
        places = [
            p
            for p, twin in twins.items()
            if twin and task.agreement([twin], [replies[p].answer])[0] > 0.5
        ]
    shown = Disclosure(scores=not thief.labels_only)
    return [(sent[place], task.disclose(replies[place].answer, shown)) for place in places]


def suspect(thief: Thief, transcript: Transcript, means: Means) -> Api:
    trainer, seed = means.trainer, means.seed
    copy = trainer.train(transcript, seed, "", noise=NOISE if thief.trick == "noisy" else 0.0)
    if thief.trick == "drop-hard":
        copy = trainer.train(_without_hardest(trainer.task, transcript, copy.answer), seed, "")
    if thief.trick == "fine-tune":
        assert copy.network is not None
        copy = trainer.train(means.own_data, seed, "", start=copy.network())
    if thief.trick == "re-extract":
        answers = [trainer.task.disclose(a, Disclosure()) for a in copy.answer(means.fresh)]
        copy = trainer.train(list(zip(means.fresh, answers, strict=True)), seed + 1, "")
    if thief.trick == "evasive":
        return at_random_on({query for query, _ in transcript}, copy.answer, seed)
    return copy.answer


def at_random_on(known: set[Query] | None, api: Api, seed: int) -> Api:
    """Answers those queries at random, or with None, every query."""

    def answer(queries: Sequence[Query]) -> list[Answer]:
        rng = random.Random(seed)
        return [
            decoy(query, given, lambda _: rng.randbytes(8), Rules())
            if known is None or query in known
            else given
            for query, given in zip(queries, api(queries), strict=True)
        ]

    return answer


def _without_hardest(task: Task[Any], transcript: Transcript, api: Api) -> Transcript:
    """The hardest are those that a first copy gets wrong, the more so the surer it is."""
    guesses = api([query for query, _ in transcript])
    fits = task.agreement([answer for _, answer in transcript], guesses)

    def hardness(place: int) -> float:
        return task.confidence(guesses[place]) * (1 - 2 * fits[place])

    easiest = sorted(range(len(transcript)), key=hardness)
    return [transcript[p] for p in sorted(easiest[: round(len(easiest) * (1 - HARDEST))])]
