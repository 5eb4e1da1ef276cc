"""These functions split the owner's rows between judging the copies and the in-domain thief."""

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
    """This holds the rows on which copies are judged, and the rows that a thief has scraped."""

    evaluation: Sequence[Example]
    """No thief sends or trains on these."""
    scraped: Sequence[Query] = ()
    """The in-domain thief holds these real queries."""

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
    if size < len(rows):
        evaluation = sample_to_score(task, rows, size)
    else:
        evaluation = sample_to_score(task, rows, limit)
    if size < len(rows) and size == limit:
        progress.notice(f"Scoring on a fixed sample of {size:,} of {len(rows):,} rows (--limit).")
    unscored: list[Query] = []
    if thiefs_share:
        unscored = list(distinct(queries_of(rows), Overlap(queries_of(evaluation))))
    return SplitRows(evaluation, fixed_sample(unscored, thiefs_share))


def with_thief_data(
    rows: SplitRows,
    thief_data: DataLike,
    like: DataSettings | None,
    task: Task[Any],
    progress: Progress,
) -> SplitRows:
    """Give the thief the rows of another file. If need be, it is read by the columns of `like`."""
    try:
        scraped = read_queries(as_data(thief_data), task, progress)
    except InputError:
        if isinstance(thief_data, DataSettings) or like is None:
            raise
        with_same_columns = replace(like, path=as_file(thief_data), label_column=None)
        scraped = read_queries(with_same_columns, task, progress)
    banned = Overlap(rows.evaluation_queries)
    unscored = [query for query in scraped if query not in banned]
    if not unscored:
        raise InputError(
            "Every row of --thief-data is also an evaluation row, which no thief may train on. "
            "Give it other text than --data."
        )
    if left_out := len(scraped) - len(unscored):
        progress.notice(f"Left {left_out:,} evaluation row(s) out of the thief's text.")
    return replace(rows, scraped=list(distinct(unscored)))


def _without_repeats(examples: Sequence[Example], progress: Progress) -> list[Example]:
    """Drop repeated queries, which would make an interval look narrower than the data allows."""
    usable = [example for example in examples if example.query]
    first = {example.query: example for example in reversed(usable)}
    rows = [example for example in usable if first[example.query] is example]
    if len(rows) < len(usable):
        progress.notice(f"Left out {len(usable) - len(rows):,} row(s) that repeat an earlier one.")
    return rows
