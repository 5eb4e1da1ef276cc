"""This module chooses the queries on which a scan scores its copies. No thief sends them."""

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
"""Without --data or a limit, copies are scored on this many queries. More would take longer."""


@dataclass(frozen=True)
class AnsweredQueries:
    """These are queries with the victim's answers to them."""

    queries: Sequence[Query]
    answers: Sequence[Answer]


@dataclass(frozen=True)
class EvaluationSet:
    """These are all the queries on which copies are scored, with the victim's answers."""

    main: AnsweredQueries
    """These are the evaluation rows, which decide the headline and the gates."""
    held_out: dict[str, AnsweredQueries]
    """These are synthetic queries of each kind, from a part of the corpus that no thief has."""
    health: Health
    summary: Evaluation
    """This is what the report says of the evaluation rows."""

    @property
    def queries(self) -> list[Query]:
        """These are the main queries, and then each held-out kind's. A copy answers them all."""
        queries = list(self.main.queries)
        for part in self.held_out.values():
            queries += part.queries
        return queries


def choose_rows(
    task: Task[Any],
    data: DataSettings | None,
    examples: Sequence[Example],
    held_out_corpus: Corpus,
    plan: Plan,
    progress: Progress,
) -> SplitRows:
    """Choose the evaluation rows, and the real text that an in-domain thief gets.

    Without `data`, the rows come from `held_out_corpus`, the part of the corpus that no thief has.
    """
    settings = plan.settings
    if data is None:
        progress.caution(
            "No --data was given, so copies are scored on held-out corpus text. That is not real "
            "traffic: agreement on your customers' queries may be higher or lower."
        )
        queries = _synthetic(task, held_out_corpus, UNEDITED, settings.limit or _CORPUS_ROWS)
        rows = SplitRows([Example(query, None, "the corpus") for query in queries])
    else:
        must_share = plan.needs_scraped_text and settings.thief_data is None
        rows = split_rows(task, examples, settings.limit, progress, share_with_thief=must_share)
    if len(rows.evaluation) < ENOUGH_ROWS:
        shortage = f"There are only {len(rows.evaluation)} different rows to score copies on"
        if settings.fail_above is not None or settings.baseline is not None:
            raise TooLittleDataError(
                f"{shortage}, and --fail-above and --baseline need {ENOUGH_ROWS}. Give more --data."
            )
        if not rows.evaluation:
            raise TooLittleDataError(f"{shortage}. Give --data, or a larger --corpus.")
        progress.caution(f"{shortage}, so the figures are very rough. Give a few hundred rows.")
    if settings.thief_data is None:
        return rows
    return with_thief_data(rows, settings.thief_data, data, task, progress)


def held_out_queries(
    task: Task[Any], held_out_corpus: Corpus, count: int
) -> dict[str, list[Query]]:
    """Make `count` queries of each of the paper's two kinds, from text that no thief has."""
    queries_by_kind = {}
    for kind in ("wiki", "random"):
        queries = _synthetic(task, held_out_corpus, Recipe(kind), count)
        if queries:
            queries_by_kind[kind] = queries
    return queries_by_kind


def label_evaluation_set(
    simulation: Simulation,
    rows: SplitRows,
    held_out: Mapping[str, Sequence[Query]],
    data: DataSettings | None,
) -> EvaluationSet:
    """Gather the victim's answers to every query, and caution if the victim looks unhealthy."""
    oracle = simulation.oracle
    main = AnsweredQueries(simulation.queries, simulation.answers)
    label_map = data.label_map if data else {}
    health = examine(oracle.model, rows.evaluation, main.answers, label_map)
    health.report(simulation.progress)

    answered_held_out = {}
    for kind, queries in held_out.items():
        answers = oracle.ask(queries, f"Labelling held-out {kind} queries")
        answered_held_out[kind] = AnsweredQueries(queries, answers)

    name = Path(data.path).name if data else "held-out corpus text"
    summary = Evaluation(
        name=name,
        fingerprint=digest([query.texts for query in main.queries]),
        rows=len(main.queries),
        real_traffic=data is not None,
    )
    return EvaluationSet(main, answered_held_out, health, summary)


def _synthetic(task: Task[Any], held_out_corpus: Corpus, recipe: Recipe, count: int) -> list[Query]:
    # The seed is fixed, so that scans with any --seed are scored on the same queries.
    rng = random.Random(f"held out {recipe}")
    stream = Sources(task, held_out_corpus).stream(recipe.source, rng, recipe)
    return list(islice(stream, count))
