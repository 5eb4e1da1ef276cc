"""The result of `audit drill`."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report, ResultTable
from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import Quality

WEAK, ALERTED, WINS, UNCLEAR = "weak", "alerted", "wins", "unclear"
"""A drill splits the outcomes "useless" and "escapes" further. docs/drill.md says how."""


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
    search: str = ""
    """The source of the unguarded copy that it is held against, unless that is WIKI."""
    source: str = ""
    tricks: list[str] = field(default_factory=list)
    quality: Quality | None = None
    """A report of release 0.1 has none."""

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

    @property
    def tables(self) -> list[ResultTable]:
        columns = "Defence", "Thief", ">Queries", ">Agreement", ">p", "Result"
        rows = [
            [c.defence, c.thief, f"{c.queries:,}", str(c.agreement), f"{c.p_value:.2g}", c.outcome]
            for c in self.cells
        ]
        return [ResultTable("Thefts", columns, rows)]
