"""These functions take a thief from choosing its queries to holding a copy."""

import pkgutil
import random
import time
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.answers import Oracle
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import NO_ANSWER, Task
from nlpaudit.thieves.copies import text_needed
from nlpaudit.thieves.queries.sources import Sources, source_named
from nlpaudit.thieves.queries.steering import SteeredSource, Steering
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.tables import SCRAPED_TEXT, TRICKS
from nlpaudit.thieves.theft import RefusingApi, Supplies, Theft, ThiefResources, Trick, collect
from nlpaudit.thieves.thief import Thief, Training
from nlpaudit.thieves.trainers.base import Copy, Prober, Trainer, Transcript
from nlpaudit.types import Answer, Query

_FEWEST_SCRAPED = 20
"""This is a judgement: a lower limit plays more thieves, whose copies would say little."""


def tricks_of(thief: Thief) -> list[Trick]:
    """Load the thief's tricks, in the order in which they apply."""
    names = sorted(thief.tricks, key=lambda name: TRICKS[name].turn)
    return [pkgutil.resolve_name(TRICKS[name].code)(name) for name in names]


def needs_scraped_text(thief: Thief) -> bool:
    """Say whether the thief's source, or one of its tricks, uses real queries."""
    if text_needed(thief.source) == SCRAPED_TEXT:
        return True
    return any(trick.needs_scraped_text for trick in tricks_of(thief))


def obstacle(thief: Thief, sources: Sources) -> str | None:
    """Say why the thief cannot run here, or would be no different from a plainer one."""
    task = sources.task
    if needs_scraped_text(thief) and len(sources.scraped_queries) < _FEWEST_SCRAPED:
        return (
            f"It needs {_FEWEST_SCRAPED} real queries that no copy is scored on, and has "
            f"{len(sources.scraped_queries)}. Give --thief-data, or more --data."
        )
    if not thief.scores and not task.can(Capability.BARE_LABELS):
        return "This kind of model has no labels to keep in place of its scores."
    for trick in tricks_of(thief):
        if TRICKS[trick.name].for_vectors and not task.can(Capability.VECTORS):
            return "It is for an embedding model."
        if reason := trick.obstacle(thief, task):
            return reason
    return source_named(thief.source).obstacle(task)


def equip(thief: Thief, sources: Sources, oracle: Oracle, runner: Runner) -> ThiefResources:
    """Gather all that the thief takes from the text at hand, so that it can then run anywhere."""
    supplies = Supplies(sources, oracle, runner)
    tricks = tricks_of(thief)
    queries = _choose_queries(thief, supplies)
    for trick in tricks:
        queries = trick.edit_queries(thief, queries)
    if thief.budget and not queries:
        raise TooLittleDataError(
            f"Every {thief.source} query is also an evaluation row. "
            "Give --corpus and --data different text."
        )
    if len(queries) < thief.budget:
        flag = "--thief-data" if text_needed(thief.source) == SCRAPED_TEXT else "--corpus"
        oracle.progress.caution(
            f"The text at hand gives only {len(queries):,} different {thief.source} queries, so "
            f"larger budgets stop there. Give a larger {flag}."
        )
    resources = ThiefResources(queries)
    for trick in tricks:
        resources = trick.equip(thief, resources, supplies)
    return resources


def _choose_queries(thief: Thief, supplies: Supplies) -> list[Query]:
    source = source_named(thief.source)
    stream = supplies.sources.stream(thief.source, thief.seed, thief.recipe)
    if not (isinstance(source, SteeredSource) and thief.budget):
        return list(islice(stream, thief.budget))
    method = "adapt" if thief.training.method == "adapt" else "probe"
    scout = supplies.runner.trainer(Training(method, thief.training.student))
    assert isinstance(scout, Prober)
    # It steers by the unguarded answers, so that every defence meets the same queries.
    ask = partial(supplies.oracle.ask, title=f"Labelling {thief.source} queries")
    send = partial(collect, thief, ask, supplies.sources.task)
    steering = Steering(supplies.sources, stream, scout, send, supplies.runner.writer(thief))
    return [query for query, _ in source.steer(thief, steering)]


def steal(thief: Thief, api: RefusingApi, trainer: Trainer, resources: ThiefResources) -> Copy:
    """Send the thief's queries to `api`, apply its tricks, and give the copy."""
    tricks = tricks_of(thief)
    seconds: dict[Query, float] = {}

    def timed_api(queries: Sequence[Query]) -> list[Answer | None]:
        replies: list[Answer | None] = []
        for query in queries:
            start = time.perf_counter()
            replies += api([query])
            seconds[query] = time.perf_counter() - start
        return replies

    is_timed = any(trick.times_replies for trick in tricks)
    transcript = collect(thief, timed_api if is_timed else api, trainer.task, resources.queries)
    transcript = _with_fewer_refusals(thief, trainer.task, transcript)
    theft = Theft(thief, api, trainer, resources, transcript, seconds)
    for trick in tricks:
        theft = trick.apply(theft)
    return theft.copy


def _with_fewer_refusals(thief: Thief, task: Task[Any], sent: Transcript) -> Transcript:
    """Drop the "no answer" replies, or thin them to a third of the rows, as SQuAD 2.0 has."""
    if thief.refused == "keep":
        return sent
    refused = [row for row, (_, answer) in enumerate(sent) if task.outcome(answer) == NO_ANSWER]
    allowed = 0
    if thief.refused == "thin":
        allowed = min(len(refused), (len(sent) - len(refused)) // 2)
    dropped = set(random.Random(thief.seed).sample(refused, len(refused) - allowed))
    return [pair for row, pair in enumerate(sent) if row not in dropped]
