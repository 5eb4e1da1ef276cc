"""The results of training, replaying and running the detector."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import Quality


@dataclass(frozen=True, kw_only=True)
class GeneratorResult:
    generator: str
    trained_on: bool
    balanced_accuracy: Rate
    """At the classifier's own boundary, as in the paper's table 6."""
    auroc: float
    detection: Rate
    """At the calibrated threshold."""
    nonsense: Rate
    """The share that would count against an account."""
    detection_if_left_out: Rate | None
    """For a detector that never saw this generator."""
    length_only_accuracy: Rate


@dataclass(frozen=True, kw_only=True)
class DetectorReport(Report):
    view_function = "nlpaudit.detector.view:training_view"
    command: str = "train-detector"
    headline: str
    model: dict[str, Any]
    settings: dict[str, Any]
    real_queries: dict[str, int]
    calibration: dict[str, Any]
    false_alarms: Rate | None
    """Measured on real queries that took no part in training or calibration."""
    generators: list[GeneratorResult] = field(default_factory=list)
    score_quantiles: dict[str, list[float]] = field(default_factory=dict)
    """Each percentile of the test scores, for real queries and for each generator."""
    most_flagged: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class WatchedAccount:
    account: str
    queries: int
    """Distinct ones."""
    flagged: int
    nonsense: int
    alert_at: int | None
    alert_time: str | None = None
    watch: list[str] = field(default_factory=list)
    """Why it is on watch, if it is."""
    watch_at: int | None = None
    restriction: str | None = None
    could_hold: Quality | None = None
    """The best working copy that a simulated thief made from no more queries than it has sent."""

    @property
    def is_suspect(self) -> bool:
        return bool(self.alert_at or self.watch)

    @property
    def state(self) -> str:
        alert = f"alert at query {self.alert_at:,}" if self.alert_at else None
        watch = f"on watch: {', '.join(self.watch)}" if self.watch else None
        return "; ".join(filter(None, (alert, watch, self.restriction)))


@dataclass(frozen=True)
class Detection:
    """What the guard would have made of one row of a log."""

    flagged: bool
    score: float
    nonsense: bool
    account: str | None
    alert: bool
    """Whether its account is under alert once this row is counted."""
    watch: bool = False
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Replay(Report):
    view_function = "nlpaudit.detector.view:replay_view"
    command: str = "detect"
    rows: list[Detection | None]
    """None for a row with no text."""
    flagged: Rate
    accounts: list[WatchedAccount]
    affected: dict[str, int]
    """For each scope, how many rows would have been rejected or given a decoy."""
    group: list[str] = field(default_factory=list)
    """The small accounts that are on watch together."""
    drifted: bool = False


@dataclass(frozen=True, kw_only=True)
class DetectorStatus(Report):
    view_function = "nlpaudit.detector.view:status_view"
    command: str = "detector status"
    model: str
    calibration: dict[str, Any]
    policy: dict[str, Any]
    accounts: list[WatchedAccount]
    group: list[str] = field(default_factory=list)
    drifted: bool = False


@dataclass(frozen=True)
class Sign:
    """One reason for suspicion: the share of the account's queries that show it."""

    name: str
    meaning: str
    share: float
    typical: float
    tolerated: float
    fired_at: int | None


@dataclass(frozen=True, kw_only=True)
class AccountReport(Report):
    view_function = "nlpaudit.detector.view:account_view"
    command: str = "detector show"
    headline: str
    account: WatchedAccount
    signs: list[Sign]
    topics: int
    timeline: list[dict[str, Any]]
    copy: str
    """How much of a copy it could hold, in words."""
    samples: list[dict[str, str]]
    next_steps: list[str]
