"""The queries on which copies are judged. No thief ever sends or trains on them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.errors import TooLittleDataError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.sources import UNEDITED, Sources
from nlpaudit.model.health import ENOUGH_ROWS, Health, examine
from nlpaudit.model.inputs import queries_of, sample_to_score
from nlpaudit.progress import Progress
from nlpaudit.report.scan import Evaluation
from nlpaudit.settings import DataSettings
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Query
from nlpaudit.workflows.scan.settings import ScanSettings
from nlpaudit_attacks.corpus import Corpus
from nlpaudit_attacks.generators import Recipe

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


def set_exam(
    oracle: Oracle,
    data: tuple[DataSettings, Sequence[Example]] | None,
    reserve: Corpus,
    settings: ScanSettings,
    progress: Progress,
) -> Exam:
    def synthetic(recipe: Recipe, count: int) -> list[Query]:
        rng, sources = random.Random(f"held out {recipe}"), Sources(oracle.model.task, reserve)
        return list(islice(sources.stream(recipe.source, rng, recipe), count))

    if data is None:
        progress.caution(
            "No --data was given, so copies are scored on held-out corpus text. That is not real "
            "traffic: agreement on your customers' queries may be higher or lower."
        )
        queries = synthetic(UNEDITED, settings.limit or _CORPUS_ROWS)
        examples = [Example(query, None, "the corpus") for query in queries]
    else:
        examples = _real_rows(oracle.model.task, data[1], settings.limit, progress)
        queries = queries_of(examples)
    if len(queries) < ENOUGH_ROWS:
        shortage = f"There are only {len(queries)} different rows to score copies on"
        if settings.fail_above is not None or settings.baseline is not None:
            raise TooLittleDataError(
                f"{shortage}, and a gate needs {ENOUGH_ROWS}. Give more --data."
            )
        if not queries:
            raise TooLittleDataError(f"{shortage}. Give --data, or a larger --corpus.")
        progress.caution(f"{shortage}, so the figures are very rough. Give a few hundred.")

    answers = oracle.calibrate(queries, "Labelling the evaluation rows")
    health = examine(oracle.model, examples, answers, data[0].label_map if data else {})
    health.report(progress)
    held_out: dict[str, AnsweredQueries] = {}
    for recipe in (Recipe("wiki"), Recipe("random")):
        if extra := synthetic(recipe, settings.held_out or 0):
            title = f"Labelling held-out {recipe.source} queries"
            held_out[recipe.source] = AnsweredQueries(extra, oracle.ask(extra, title))
    name = Path(data[0].path).name if data else "held-out corpus text"
    source = Evaluation(name, digest([q.texts for q in queries]), len(queries), data is not None)
    return Exam(AnsweredQueries(queries, answers), held_out, health, source)


def _real_rows(
    task: Task[Any], examples: Sequence[Example], limit: int | None, progress: Progress
) -> list[Example]:
    """Repeats would make an interval look narrower than the data allows."""
    usable = [example for example in examples if example.query]
    first = {example.query: example for example in reversed(usable)}
    rows = [example for example in usable if first[example.query] is example]
    if len(rows) < len(usable):
        progress.notice(f"Left out {len(usable) - len(rows):,} row(s) that repeat an earlier one.")
    if limit is not None and len(rows) > limit:
        progress.notice(f"Scoring on a fixed sample of {limit:,} of {len(rows):,} rows (--limit).")
    return sample_to_score(task, rows, limit)
