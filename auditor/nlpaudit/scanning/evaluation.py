"""The queries on which a scan judges its copies. No thief ever sends or trains on them."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.health import ENOUGH_ROWS, Health, examine
from nlpaudit.progress import Progress
from nlpaudit.scanning.plan import Plan
from nlpaudit.scanning.result import Evaluation
from nlpaudit.settings import DataSettings
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.queries.sources import UNEDITED, Sources
from nlpaudit.thieves.rows import SplitRows, split_rows, with_thief_data
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_attacks.extraction.generators import Recipe

_CORPUS_ROWS = 2000


@dataclass(frozen=True)
class AnsweredQueries:
    """Queries with the victim's answers."""

    queries: Sequence[Query]
    answers: Sequence[Answer]


@dataclass(frozen=True)
class Exam:
    main: AnsweredQueries
    held_out: dict[str, AnsweredQueries]
    """Synthetic queries from a part of the corpus that the thieves do not have."""
    health: Health
    source: Evaluation

    @property
    def queries(self) -> list[Query]:
        return [q for part in (self.main, *self.held_out.values()) for q in part.queries]


def choose_rows(
    task: Task[Any],
    data: DataSettings | None,
    examples: Sequence[Example],
    reserve: Corpus,
    plan: Plan,
    progress: Progress,
) -> SplitRows:
    settings = plan.settings
    if data is None:
        progress.caution(
            "No --data was given, so copies are scored on held-out corpus text. That is not real "
            "traffic: agreement on your customers' queries may be higher or lower."
        )
        queries = _synthetic(task, reserve, UNEDITED, settings.limit or _CORPUS_ROWS)
        rows = SplitRows([Example(query, None, "the corpus") for query in queries])
    else:
        shares = plan.needs_scraped_text and settings.thief_data is None
        rows = split_rows(task, examples, settings.limit, progress, share_with_thief=shares)
    if len(rows.evaluation) < ENOUGH_ROWS:
        shortage = f"There are only {len(rows.evaluation)} different rows to score copies on"
        if settings.fail_above is not None or settings.baseline is not None:
            raise TooLittleDataError(
                f"{shortage}, and a gate needs {ENOUGH_ROWS}. Give more --data."
            )
        if not rows.evaluation:
            raise TooLittleDataError(f"{shortage}. Give --data, or a larger --corpus.")
        progress.caution(f"{shortage}, so the figures are very rough. Give a few hundred.")
    if settings.thief_data is None:
        return rows
    return with_thief_data(rows, settings.thief_data, data, task, progress)


def held_out_queries(task: Task[Any], reserve: Corpus, count: int) -> dict[str, list[Query]]:
    made = {name: _synthetic(task, reserve, Recipe(name), count) for name in ("wiki", "random")}
    return {name: queries for name, queries in made.items() if queries}


def set_exam(
    simulation: Simulation,
    rows: SplitRows,
    held_out: Mapping[str, Sequence[Query]],
    data: DataSettings | None,
) -> Exam:
    oracle, queries, answers = simulation.oracle, simulation.queries, simulation.answers
    health = examine(oracle.model, rows.evaluation, answers, data.label_map if data else {})
    health.report(simulation.progress)
    answered = {
        name: AnsweredQueries(own, oracle.ask(own, f"Labelling held-out {name} queries"))
        for name, own in held_out.items()
    }
    name = Path(data.path).name if data else "held-out corpus text"
    source = Evaluation(name, digest([q.texts for q in queries]), len(queries), data is not None)
    return Exam(AnsweredQueries(queries, answers), answered, health, source)


def _synthetic(task: Task[Any], reserve: Corpus, recipe: Recipe, count: int) -> list[Query]:
    stream = Sources(task, reserve).stream(
        recipe.source, random.Random(f"held out {recipe}"), recipe
    )
    return list(islice(stream, count))
