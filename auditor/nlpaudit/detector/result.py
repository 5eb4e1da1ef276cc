"""These are the results of training, replaying and running the detector."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import Quality


@dataclass(frozen=True, kw_only=True)
class GeneratorResult:
    """This says how well the detector tells one kind of thief's queries from real ones."""

    generator: str
    trained_on: bool
    balanced_accuracy: Rate
    """This is measured at the classifier's own boundary, as in the paper's table 6."""
    auroc: float
    detection: Rate
    """This share of the queries is flagged at the calibrated threshold."""
    nonsense: Rate
    """This share would count toward an account's alert."""
    detection_if_left_out: Rate | None
    """This share is flagged by a detector that was trained without this kind of query."""
    length_only_accuracy: Rate
    """This is the balanced accuracy of a classifier that sees only token counts."""


@dataclass(frozen=True, kw_only=True)
class DetectorReport(Report):
    """This is the result of `audit train-detector`."""

    view_function = "nlpaudit.detector.view:training_view"
    command: str = "train-detector"
    headline: str
    model: dict[str, Any]
    settings: dict[str, Any]
    real_queries: dict[str, int]
    calibration: dict[str, Any]
    false_alarms: Rate | None
    """This is measured on real queries that took no part in training or calibration."""
    generators: list[GeneratorResult] = field(default_factory=list)
    score_quantiles: dict[str, list[float]] = field(default_factory=dict)
    """This holds each percentile of the test scores, for real queries and for each generator."""
    most_flagged: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class WatchedAccount:
    """This is what the detector knows of one account."""

    account: str
    queries: int
    """This counts distinct queries."""
    flagged: int
    nonsense: int
    alert_at: int | None
    """The alert was raised when the account had sent this many queries."""
    alert_time: str | None = None
    watch: list[str] = field(default_factory=list)
    """These are the reasons why it is on watch, if it is."""
    watch_at: int | None = None
    restriction: str | None = None
    could_hold: Quality | None = None
    """This is the best working copy that a simulated thief made from as many queries, or fewer."""
    alerted_by: list[str] = field(default_factory=list)
    """These other models of the fleet have raised an alert on the account."""

    @property
    def under_alert(self) -> bool:
        return bool(self.alert_at or self.alerted_by)

    @property
    def is_suspect(self) -> bool:
        return self.under_alert or bool(self.watch)

    @property
    def state(self) -> str:
        """This names the account's alert, watch and restriction. It is empty if there are none."""
        parts = []
        if self.alert_at:
            parts.append(f"alert at query {self.alert_at:,}")
        if self.alerted_by:
            parts.append(f"alert from {', '.join(self.alerted_by)}")
        if self.watch:
            parts.append(f"on watch: {', '.join(self.watch)}")
        if self.restriction:
            parts.append(self.restriction)
        return "; ".join(parts)


@dataclass(frozen=True)
class Detection:
    """This is what the guard would have made of one row of a log."""

    flagged: bool
    score: float
    nonsense: bool
    account: str | None
    alert: bool
    """This says whether its account is under alert once this row is counted."""
    watch: bool = False
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Replay(Report):
    """This is the result of `audit detect`."""

    view_function = "nlpaudit.detector.view:replay_view"
    command: str = "detect"
    rows: list[Detection | None]
    """A row with no text has None."""
    flagged: Rate
    accounts: list[WatchedAccount]
    affected: dict[str, int]
    """For each scope, this counts the rows that would have been rejected or given a decoy."""
    group: list[str] = field(default_factory=list)
    """These small accounts are on watch together."""
    drifted: bool = False


@dataclass(frozen=True, kw_only=True)
class DetectorStatus(Report):
    """This is the result of `audit detector status`."""

    view_function = "nlpaudit.detector.view:status_view"
    command: str = "detector status"
    model: str
    calibration: dict[str, Any]
    policy: dict[str, Any]
    accounts: list[WatchedAccount]
    group: list[str] = field(default_factory=list)
    drifted: bool = False
    fleet: str | None = None
    """This is the place of the workspace's fleet, if it has joined one."""


@dataclass(frozen=True)
class Sign:
    """A sign is one reason for suspicion, with the share of an account's queries that show it."""

    name: str
    meaning: str
    share: float
    typical: float
    tolerated: float
    fired_at: int | None
    """The sign's test fired when the account had sent this many queries."""


@dataclass(frozen=True, kw_only=True)
class AccountReport(Report):
    """This is the result of `audit detector show`."""

    view_function = "nlpaudit.detector.view:account_view"
    command: str = "detector show"
    headline: str
    account: WatchedAccount
    signs: list[Sign]
    topics: int
    timeline: list[dict[str, Any]]
    copy: str
    """This says in words how good a copy the account could hold."""
    samples: list[dict[str, str]]
    next_steps: list[str]
