"""These are the results of the `audit watermark` commands. Their fields are those of `--json`."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate
from nlpaudit.watermark.weights_result import Comparison

FOUND = "found"
NOT_FOUND = "not_found"
TOO_LITTLE_DATA = "too_little_data"


@dataclass(frozen=True)
class Accuracies:
    """These say how often a suspect gives the mark's answer, and how often the owner's model's.

    They are the two measures in table 8 of the paper (see docs/paper.md). For spans they are F1.
    """

    watermark_label: Rate
    victim_label: Rate


@dataclass(frozen=True, kw_only=True)
class Account:
    """This is the test of the marks and controls that one account was given."""

    account: str
    marks: int
    controls: int
    p_value: float
    """This comes from the queries that the account was the first to send."""
    exclusive_p_value: float
    """This comes from the queries that no other account sent."""
    power: float
    named: bool
    """The verdict names an account only if both of its p-values are below alpha."""


@dataclass(frozen=True, kw_only=True)
class SignatureResult:
    """This is the test of a suspect for the score signature, under the key that fits it best."""

    p_value: float
    """This is corrected for the test's share of alpha, so it can be compared with alpha itself."""
    z: float
    key_id: str
    statistic: str
    probes: int
    """This counts the probes that got a usable reply."""
    signed: int
    """This estimates how many distinct queries were signed, under all keys together."""
    enough_data: bool
    scheme: str = "word-votes"
    queries_needed: int | None = None
    """`audit protect` traced its simulated copies from this many queries on.

    It is None if that is not known for the present defences.
    """


@dataclass(frozen=True, kw_only=True)
class SignatureCost:
    """This says how much the signature changes the answers to a sample of real queries."""

    strength: float
    rows: int
    mean_shift: float
    largest_shift: float
    share_shifted: float
    labels_changed: int
    calibration_error: float | None
    """This is None if the rows have no labels."""
    calibration_error_signed: float | None


@dataclass(frozen=True, kw_only=True)
class SignatureStatus:
    """This says what the signature has done in service."""

    strength: float
    signed: int
    mean_shift: float | None
    cost: SignatureCost | None
    """This is the cost as it was last measured at this strength."""
    labels_changed: int = 0
    distinct_signed: int = 0
    """This estimates distinct queries, as `verify` does. `signed` counts their repeats too."""


@dataclass(frozen=True, kw_only=True)
class Verification(Report):
    """This is the verdict of `audit watermark verify` on one suspect, with its evidence."""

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
    """The weights are compared if both model folders are at hand. The verdict does not use this."""
    lead: bool = False
    """This is set if nothing was found, though an innocent model would seldom come this close."""
    not_ruled_out: list[str] = field(default_factory=list)
    """If nothing was found, these are the thieves whose copies this test could have missed."""


@dataclass(frozen=True, kw_only=True)
class SavedVerification(Verification):
    """This is a verdict as the workspace saves it, with what is needed to repeat the test."""

    settings: dict[str, Any] = field(default_factory=dict)
    suspect_flag: str | None = None


@dataclass(frozen=True, kw_only=True)
class AccountCost:
    """This says how much one account's answers were changed."""

    answers: int
    changed_labels: int
    mean_shift: float
    largest_move: float
    changed_decisions: dict[str, float]
    """Each threshold maps to the share of answers in which a score crossed it."""


@dataclass(frozen=True, kw_only=True)
class AccountStatus:
    """This says what one account has sent, and what the watermark did to its answers."""

    account: str
    distinct_queries: int
    marks: int
    controls: int
    changed_labels: int = 0
    changed_share: float | None = None
    """The signature, a mark or a decoy has changed the label of this share of its answers."""
    served: AccountCost | None = None
    shadow: AccountCost | None = None
    """This is what the account would have been served while the watermark was in shadow mode."""


@dataclass(frozen=True, kw_only=True)
class Status(Report):
    """This is the result of `audit watermark status`: the policy, and what it has done so far."""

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
    """This is the result of `audit watermark lookup`: what was done to one query or request."""

    view_function = "nlpaudit.watermark.view:lookup_view"
    command: str = "watermark lookup"
    altered: bool | None
    """This is None if it cannot be known whether the answer was altered."""
    matches: list[dict[str, Any]]
    """These are the marks that the query or the request was given."""
    true_scores: dict[str, float] | None = None
    served_scores: dict[str, float] | None = None
    """These are the scores as they are signed today. Both sets of scores need the model."""


@dataclass(frozen=True, kw_only=True)
class MarkPlan(Report):
    """This is the result of `audit watermark plan`: a rate's cost, and its chance of a verdict."""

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
