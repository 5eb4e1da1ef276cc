"""This module keeps the workspace's list of the copies that simulated thieves have made.

Every command that plays thieves adds to the list, so that a report counts them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nlpaudit.report.base import Report, read_report
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.outcome import Quality
from nlpaudit.thieves.tables import (
    NO_TEXT,
    QUERY_SOURCES,
    SCRAPED_TEXT,
    TRAINING_METHODS,
    WRITTEN_TEXT,
)

IN_DOMAIN = "in-domain"
NEEDS = {
    NO_TEXT: "no text of your domain",
    WRITTEN_TEXT: "a language model's text",
    SCRAPED_TEXT: "scraped text like yours",
}
"""This describes the text that a thief may need, from the easiest to get to the hardest."""


def text_needed(source: str) -> str:
    """Give the key of `NEEDS` for a source. A saved report may name one that has no row."""
    if source in QUERY_SOURCES:
        return QUERY_SOURCES[source].needs
    return NO_TEXT


class Approach(NamedTuple):
    """This is a way of stealing, whatever its budget."""

    source: str
    method: str
    student: str
    labels_only: bool = False
    tricks: tuple[str, ...] = ()

    def __str__(self) -> str:
        # A saved report may name a source or a method that has no row.
        source = self.source
        if source in QUERY_SOURCES:
            source = QUERY_SOURCES[source].description
        method = self.method
        if method in TRAINING_METHODS:
            method = TRAINING_METHODS[method].description
        parts = [source, method]
        if self.labels_only:
            parts.append("only the labels")
        return ", ".join([*parts, *self.tricks])


@dataclass(frozen=True, kw_only=True)
class KnownCopy:
    """This records how a copy was made, by which command, and how good it was."""

    command: str
    model: str
    """This is the fingerprint of the model that was copied."""
    source: str
    method: str
    student: str
    labels_only: bool = False
    tricks: tuple[str, ...] = ()
    queries: int
    quality: Quality

    @property
    def approach(self) -> Approach:
        return Approach(self.source, self.method, self.student, self.labels_only, self.tricks)

    @property
    def needs(self) -> str:
        return text_needed(self.source)


@dataclass(frozen=True, kw_only=True)
class Copies(Report):
    """This is the list of copies as the workspace stores it."""

    command: str = "copies"
    copies: list[KnownCopy]
    """The copies of the most recently copied model are at the end."""


def read_copies(workspace: Workspace) -> list[KnownCopy]:
    saved = read_report(workspace, "copies", Copies)
    return saved.report.copies if saved else []


def keep_copies(workspace: Workspace, new: Sequence[KnownCopy]) -> None:
    """Add copies to the workspace's list, which holds the best for each approach and budget."""
    if not new:
        return
    with workspace.locked("copies.lock"):
        best = {}
        for copy in sorted([*read_copies(workspace), *new], key=copy_rank):
            best[copy.model, copy.approach, copy.queries] = copy
        newest_model = new[-1].model
        ordered = sorted(best.values(), key=lambda copy: copy.model == newest_model)
        workspace.save_report("copies", Copies(copies=ordered).to_json())


def copy_rank(copy: KnownCopy) -> tuple[bool, float, int]:
    """Rank the better copy higher, and the cheaper of two equal ones."""
    return copy.quality.works, copy.quality.lead, -copy.queries


def cheapest_working(copies: Iterable[KnownCopy]) -> KnownCopy | None:
    """Return the working copy that took the fewest queries.

    Among equals, the in-domain thief's comes first, as it is the hardest to notice.
    """
    working = [copy for copy in copies if copy.quality.works]
    return min(
        working,
        key=lambda copy: (copy.queries, copy.source != IN_DOMAIN, -copy.quality.lead),
        default=None,
    )


def queries_for_the_best(working: Sequence[KnownCopy]) -> int | None:
    """Return the fewest queries that bought a copy within the best one's interval."""
    if not working:
        return None
    lowest_score = max(working, key=copy_rank).quality.score.low
    return min(copy.queries for copy in working if copy.quality.score.value >= lowest_score)
