"""These records hold the result of `audit drill`."""

from dataclasses import dataclass
from typing import Any

from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.report.base import Report

# A drill splits the outcomes "useless" and "escapes" further.
WEAK = "weak"
"""The copy does not work, and this thief also fails against a defence that never acts on a flag."""
UNCLEAR = "unclear"
"""The copy does not work, and neither does one of the unguarded model."""
ALERTED = "alerted"
"""The copy works and is not traced, but the thief raised an alert."""
WINS = "wins"
"""The copy works and is not traced, and the thief raised no alert."""


@dataclass(frozen=True, kw_only=True)
class DefenceResult:
    """This is a defence that the drill tried, with what it cost the honest customer."""

    name: str
    rate: float
    signature: float
    on_flag: str
    scope: str
    configured: bool
    honest: HonestCost
    yours: bool = False
    """This is true for the configured defence, if its marks ran at the workspace's own rate."""


@dataclass(frozen=True, kw_only=True)
class DrillReport(Report):
    """This says how each thief fared against each defence, and which defence did best."""

    view_function = "nlpaudit.protection.drill.view:drill_view"
    command: str = "drill"
    headline: str
    model: dict[str, Any]
    settings: dict[str, Any]
    majority_baseline: float
    inconclusive: bool
    """This is true if no copy works, not even one of the unguarded model."""
    defences: list[DefenceResult]
    cells: list[Cell]
    innocents: list[Cell]
    recommended: str | None
    next_steps: list[str]
    findings: list[str]
    setup: str | None = None
    """This is a digest of the workspace's defences.

    It is empty if there is no watermark, and None in an older report.
    """
