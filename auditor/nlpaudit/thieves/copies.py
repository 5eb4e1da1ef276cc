"""Every copy that a simulated thief has made, whichever command played it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nlpaudit.report.base import Report, read_report
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.outcome import Quality

IN_DOMAIN = "in-domain"
NO_TEXT, WRITTEN_TEXT, SCRAPED_TEXT = "none", "written", "scraped"
NEEDS = {
    NO_TEXT: "no text of your domain",
    WRITTEN_TEXT: "a language model's text",
    SCRAPED_TEXT: "scraped text like yours",
}
"""What a thief must have before it starts, from the easiest to get to the hardest."""
_SENDS = {
    IN_DOMAIN: "text like yours",
    "wiki": "garbled prose",
    "random": "word salad",
    "fluent": "fluent prose",
    "active": "picked prose",
    "search": "searched phrases",
    "written": "a language model's text",
}
_TRAINS = {
    "probe": "a probe",
    "logistic": "logistic regression",
    "finetune": "fine-tuning",
    "partial": "partial fine-tuning",
    "distill": "distilling",
    "adapt": "adapting a public model",
}


def text_needed(source: str) -> str:
    return {IN_DOMAIN: SCRAPED_TEXT, "written": WRITTEN_TEXT}.get(source, NO_TEXT)


class Approach(NamedTuple):
    """A way of stealing, whatever its budget."""

    source: str
    method: str
    student: str
    labels_only: bool = False
    tricks: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [_SENDS.get(self.source, self.source), _TRAINS.get(self.method, self.method)]
        if self.labels_only:
            parts.append("only the labels")
        return ", ".join([*parts, *self.tricks])


@dataclass(frozen=True, kw_only=True)
class KnownCopy:
    command: str
    model: str
    """The fingerprint of the model that was copied."""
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
        for copy in sorted([*read_copies(workspace), *new], key=standing):
            best[copy.model, copy.approach, copy.queries] = copy
        ordered = sorted(best.values(), key=lambda copy: copy.model == new[-1].model)
        workspace.save_report("copies", Copies(copies=ordered).to_json())


def standing(copy: KnownCopy) -> tuple[bool, float, int]:
    """Rank the better copy higher, and the cheaper of two equal ones."""
    return copy.quality.works, copy.quality.lead, -copy.queries


def cheapest_working(copies: Iterable[KnownCopy]) -> KnownCopy | None:
    """Give the working copy from the fewest queries. Of equals, it is the hardest to notice."""
    working = [copy for copy in copies if copy.quality.works]
    return min(
        working,
        key=lambda copy: (copy.queries, copy.source != IN_DOMAIN, -copy.quality.lead),
        default=None,
    )


def queries_for_the_best(working: Sequence[KnownCopy]) -> int | None:
    """Give the fewest queries that bought a copy about as good as the best."""
    if not working:
        return None
    least = max(working, key=standing).quality.score.low
    return min(copy.queries for copy in working if copy.quality.score.value >= least)
