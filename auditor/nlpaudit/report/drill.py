"""The result of `audit drill`."""

from dataclasses import dataclass
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate

TRACED, USELESS, WEAK = "traced", "useless", "weak"
ALERTED, WINS, UNCLEAR = "alerted", "wins", "unclear"
"""docs/drill.md defines these outcomes."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    thief: str
    defence: str
    queries: int
    agreement: Rate
    alert_after: int | None
    """The thief's queries, over all its accounts, until the first alert."""
    verdict: str
    p_value: float
    marks_p_value: float | None
    signature_p_value: float | None
    labels_p_value: float
    """Had the suspect shown only its labels."""
    outcome: str = ""
    signature_z: float | None = None
    student: str = ""
    method: str = ""
    budget: int = 0
    """These three are empty in an older report, where every thief has the drill's settings."""
    search: str = ""
    """The thief's source, if it is a search. It is then held against an unguarded copy of that."""

    @property
    def trained(self) -> tuple[str, str, int]:
        return self.student, self.method, self.budget


@dataclass(frozen=True, kw_only=True)
class HonestCost:
    wrong: Rate
    """Answers that were changed or refused."""
    score_shift: float
    alert: bool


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
