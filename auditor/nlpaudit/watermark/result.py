"""The results of the `audit watermark` commands."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate
from nlpaudit.watermark.weights_result import Comparison

FOUND, NOT_FOUND, TOO_LITTLE_DATA = "found", "not_found", "too_little_data"


@dataclass(frozen=True)
class Accuracies:
    """The paper's two (table 8). F1 for spans."""

    watermark_label: Rate
    victim_label: Rate


@dataclass(frozen=True, kw_only=True)
class Account:
    account: str
    marks: int
    controls: int
    p_value: float
    exclusive_p_value: float
    power: float
    named: bool


@dataclass(frozen=True, kw_only=True)
class SignatureResult:
    p_value: float
    """Corrected."""
    z: float
    key_id: str
    statistic: str
    probes: int
    """Those that were answered."""
    signed: int
    """About how many distinct queries were signed, under all keys together."""
    enough_data: bool
    scheme: str = "word-votes"
    queries_needed: int | None = None
    """From which `audit protect` traced its copies. None if that is not known for this set-up."""


@dataclass(frozen=True, kw_only=True)
class SignatureCost:
    strength: float
    rows: int
    mean_shift: float
    largest_shift: float
    share_shifted: float
    labels_changed: int
    calibration_error: float | None
    """None without labels."""
    calibration_error_signed: float | None


@dataclass(frozen=True, kw_only=True)
class SignatureStatus:
    strength: float
    signed: int
    mean_shift: float | None
    cost: SignatureCost | None
    """As last measured at this strength."""
    labels_changed: int = 0
    distinct_signed: int = 0
    """The count that `verify` gives. `signed` counts answers, with their repeats."""


@dataclass(frozen=True, kw_only=True)
class Verification(Report):
    view_function = "nlpaudit.watermark.suspect_view:verification_view"
    command: str = "watermark verify"
    verdict: str
    headline: str
    p_value: float
    alpha: float
    power: float
    effect: dict[str, float]
    statistic: str
    suspect: dict[str, Any]
    key_ids: list[str]
    models: list[str]
    commitment: str | None
    marks: Accuracies | None
    controls: Accuracies | None
    unanswered: int
    accounts: list[Account]
    marks_p_value: float
    signature: SignatureResult | None = None
    weights: Comparison | None = None
    """If both folders were at hand. It is no part of the verdict."""
    lead: bool = False
    """Whether nothing was found, though an innocent model would seldom come this close."""
    not_ruled_out: list[str] = field(default_factory=list)
    """If nothing was found, these are the thieves whose copies this test could have missed."""


@dataclass(frozen=True, kw_only=True)
class SavedVerification(Verification):
    """With what the workspace keeps beside it, to repeat the test."""

    settings: dict[str, Any] = field(default_factory=dict)
    suspect_flag: str | None = None


@dataclass(frozen=True, kw_only=True)
class AccountCost:
    answers: int
    changed_labels: int
    mean_shift: float
    largest_move: float
    changed_decisions: dict[str, float]
    """Each threshold maps to the share of answers in which a score crossed it."""


@dataclass(frozen=True, kw_only=True)
class AccountStatus:
    account: str
    distinct_queries: int
    marks: int
    controls: int
    changed_labels: int = 0
    changed_share: float | None = None
    """The share of its answers whose label the signature, a mark or a decoy has changed."""
    served: AccountCost | None = None
    shadow: AccountCost | None = None
    """What it would have been served while the watermark was in shadow mode."""


@dataclass(frozen=True, kw_only=True)
class Status(Report):
    view_function = "nlpaudit.watermark.view:status_view"
    command: str = "watermark status"
    mode: str
    rate: float
    max_changed: float | None
    max_move: float
    keep_thresholds: list[float]
    key_ids: list[str]
    rules: dict[str, Any]
    calls: int
    altered_calls: int
    share_of_calls: float | None
    distinct_queries: int
    marks: int
    controls: int
    forgotten_marks: int
    share_of_distinct: float | None
    exceptions: dict[str, int]
    most_altered: list[dict[str, Any]]
    accounts: list[AccountStatus]
    commitments: list[dict[str, Any]]
    alerts: list[str]
    signature: SignatureStatus | None


@dataclass(frozen=True, kw_only=True)
class Lookup(Report):
    view_function = "nlpaudit.watermark.view:lookup_view"
    command: str = "watermark lookup"
    altered: bool | None
    """None if that cannot be known."""
    matches: list[dict[str, Any]]
    """The marks that it has had."""
    true_scores: dict[str, float] | None = None
    served_scores: dict[str, float] | None = None
    """What the signature makes of them today. Both need the model."""


@dataclass(frozen=True, kw_only=True)
class MarkPlan(Report):
    view_function = "nlpaudit.watermark.view:plan_view"
    command: str = "watermark plan"
    rate: float
    budget: int
    alpha: float
    effect: dict[str, float]
    expected_marks: float
    daily_queries: int
    wrong_answers_a_day: float
    chance_of_verdict: float
    wanted_chance: float
    rate_needed: float | None
    signature: SignatureCost | None = None
    signed_answers_needed: int | None = None
