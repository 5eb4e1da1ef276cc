"""The result of `audit drill`."""

from dataclasses import dataclass
from typing import Any

from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.report.base import Report

WEAK, ALERTED, WINS, UNCLEAR = "weak", "alerted", "wins", "unclear"
"""A drill splits the outcomes "useless" and "escapes" further. docs/drill.md says how."""


@dataclass(frozen=True, kw_only=True)
class DefenceResult:
    name: str
    rate: float
    signature: float
    on_flag: str
    scope: str
    configured: bool
    honest: HonestCost
    yours: bool = False
    """It is the configured one, and its marks ran at the workspace's own rate."""


@dataclass(frozen=True, kw_only=True)
class DrillReport(Report):
    view_function = "nlpaudit.protection.drill.view:drill_view"
    command: str = "drill"
    headline: str
    model: dict[str, Any]
    settings: dict[str, Any]
    majority_baseline: float
    inconclusive: bool
    """Even a copy of the unguarded model learnt nothing."""
    defences: list[DefenceResult]
    cells: list[Cell]
    innocents: list[Cell]
    recommended: str | None
    next_steps: list[str]
    findings: list[str]
    setup: str | None = None
    """A digest of the workspace's defences: empty without a watermark, None in an older report."""
