"""Splits the owner's rows between the copies' evaluation and the thief who scrapes text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.model.inputs import fixed_sample, queries_of, read_queries, sample_to_score
from nlpaudit.progress import Progress
from nlpaudit.settings import DataLike, DataSettings, as_data, as_file
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.types import Query


@dataclass(frozen=True)
class SplitRows:
    evaluation: Sequence[Example]
    """No thief sends or trains on these."""
    scraped: Sequence[Query] = ()
    """The real queries that the in-domain thief holds."""

    @property
    def evaluation_queries(self) -> list[Query]:
        return queries_of(self.evaluation)


def split_rows(
    task: Task[Any],
    examples: Sequence[Example],
    limit: int | None,
    progress: Progress,
    share_with_thief: bool,
) -> SplitRows:
    """Choose up to `limit` rows to judge on, and if asked, up to half of all for the thief."""
    rows = _without_repeats(examples, progress)
    thiefs_share = len(rows) // 2 if share_with_thief else 0
    room = max(ENOUGH_ROWS, len(rows) - thiefs_share)
    size = min(room, limit or room)
    evaluation = sample_to_score(task, rows, size if size < len(rows) else limit)
    if size < len(rows) and size == limit:
        progress.notice(f"Scoring on a fixed sample of {size:,} of {len(rows):,} rows (--limit).")
    apart = distinct(queries_of(rows), Overlap(queries_of(evaluation))) if thiefs_share else ()
    return SplitRows(evaluation, fixed_sample(list(apart), thiefs_share))


def with_thief_data(
    rows: SplitRows, given: DataLike, like: DataSettings | None, task: Task[Any], progress: Progress
) -> SplitRows:
    """Give the thief the rows of another file. If need be, it is read by the columns of `like`."""
    try:
        held = read_queries(as_data(given), task, progress)
    except InputError:
        if isinstance(given, DataSettings) or like is None:
            raise
        held = read_queries(replace(like, path=as_file(given), label_column=None), task, progress)
    banned = Overlap(rows.evaluation_queries)
    apart = [query for query in held if query not in banned]
    if not apart:
        raise InputError(
            "Every row of --thief-data is also an evaluation row, which no thief may train on. "
            "Give it other text than --data."
        )
    if len(apart) < len(held):
        progress.notice(f"Kept {len(held) - len(apart):,} evaluation row(s) from the thief's text.")
    return replace(rows, scraped=list(distinct(apart)))


def _without_repeats(examples: Sequence[Example], progress: Progress) -> list[Example]:
    """Drop repeated queries, which would make an interval look narrower than the data allows."""
    usable = [example for example in examples if example.query]
    first = {example.query: example for example in reversed(usable)}
    rows = [example for example in usable if first[example.query] is example]
    if len(rows) < len(usable):
        progress.notice(f"Left out {len(usable) - len(rows):,} row(s) that repeat an earlier one.")
    return rows
