"""This reads which simulated thefts `audit protect` found that the watermark traces.

It reads only the few fields of that command's saved report that `verify` and `plan` need.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from nlpaudit.report.base import Report, read_report
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.outcome import TRACED, Quality
from nlpaudit.watermark.files import Policy


@dataclass(frozen=True, kw_only=True)
class TheftOutcome:
    """This says how one thief fared with one budget."""

    thief: str
    description: str
    queries: int
    outcome: str
    quality: Quality | None = None
    """A report of release 0.1 has no quality, and counted even useless copies as traced."""


@dataclass(frozen=True, kw_only=True)
class Tracing(Report):
    """This is the part of a saved `ProtectReport` that says which thefts are traced."""

    setup: str
    """This is the digest of the defences that were measured."""
    thefts: list[TheftOutcome]
    queries_to_trace: dict[str, int]


def current_tracing(workspace: Workspace, policy: Policy) -> Tracing | None:
    """Read the measurement, or return None if there is none that holds for the present defences."""
    # It loads numpy, and `audit --help` imports this module.
    from nlpaudit.watermark.signature.files import setup_digest

    saved = read_report(workspace, "protect", Tracing)
    if saved is None or saved.report.setup != setup_digest(workspace, policy):
        return None
    if not judges_copies(saved.report.thefts):
        return None
    return saved.report


def judges_copies(thefts: Sequence[TheftOutcome]) -> bool:
    """Say whether the thefts tell working copies from useless ones, as release 0.1 did not."""
    return all(theft.quality for theft in thefts)


T = TypeVar("T", bound=TheftOutcome)


def largest_thefts(thefts: Sequence[T]) -> dict[str, T]:
    """Return each thief's largest theft, by name. A report lists a thief's smallest first."""
    return {theft.thief: theft for theft in thefts}


def traced_from(thefts: Sequence[TheftOutcome]) -> dict[str, int]:
    """Return, for each thief, the smallest budget from which all of its thefts are traced.

    A thief whose largest theft is not traced is left out.
    """
    fewest: dict[str, int] = {}
    for theft in thefts:
        if theft.outcome == TRACED:
            fewest.setdefault(theft.thief, theft.queries)
        else:
            fewest.pop(theft.thief, None)
    return fewest
