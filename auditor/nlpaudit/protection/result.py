"""This is the result of `audit protect`, which alone measures which thefts are traced."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import ESCAPES, SOMETIMES, USELESS
from nlpaudit.watermark import tracing

_RESULTS = {SOMETIMES: "MAY ESCAPE", ESCAPES: "ESCAPES", USELESS: "useless copy"}


@dataclass(frozen=True, kw_only=True)
class TheftResult(tracing.TheftOutcome):
    """This is the result of one thief at one budget, over all the trial keys."""

    agreement: Rate
    """This is the agreement of the median copy, over the keys."""
    keys: int
    """It took this many keys to settle the outcome."""
    traced: int
    """The copy was found under this many of those keys."""
    traced_from_labels: int
    """The copy would have been found under this many, had it shown only its labels."""
    source: str = ""
    method: str = ""
    tricks: list[str] = field(default_factory=list)

    @property
    def result(self) -> str:
        """This is the outcome as a table shows it."""
        return _RESULTS.get(self.outcome, self.outcome)


@dataclass(frozen=True, kw_only=True)
class CustomerCost:
    """This is what the signature alone costs one kind of customer, under a trial key."""

    name: str
    changed: Rate
    mean_shift: float
    largest_move: float | None = None
    changed_decisions: dict[str, float] = field(default_factory=dict)
    """Each threshold maps to the share of answers in which a score crossed it."""


@dataclass(frozen=True)
class HigherLimit:
    """This is the result of playing an untraced theft again with larger moves."""

    max_move: float
    max_shift: float
    theft: TheftResult
    paid: CustomerCost


@dataclass(frozen=True, kw_only=True)
class ProtectReport(Report):
    """This says which thefts the defences trace, and what they cost honest customers."""

    view_function = "nlpaudit.protection.view:protect_view"
    command: str = "protect"
    headline: str
    model: dict[str, Any]
    settings: dict[str, Any]
    setup: str
    """This is a digest of the defences that were measured."""
    detector: bool
    signature: bool
    rate: float
    majority_baseline: float
    customers: list[CustomerCost]
    thefts: list[TheftResult]
    queries_to_trace: dict[str, int]
    """A plain thief's copy is traced from this many queries, by its `scores` and its `labels`."""
    next_steps: list[str]
    what_changes: str = "labels"
    promise: str = ""
    """This says what holds for every honest account, whatever it sends."""
    higher_limits: list[HigherLimit] = field(default_factory=list)

    @property
    def judges_copies(self) -> bool:
        return tracing.judges_copies(self.thefts)

    @property
    def working(self) -> list[TheftResult]:
        return [theft for theft in self.thefts if theft.outcome != USELESS]

    @property
    def traced_from(self) -> dict[str, int]:
        """This maps each traced thief to the budget from which all its thefts are traced."""
        return tracing.traced_from(self.thefts)

    @property
    def escaping(self) -> list[TheftResult]:
        return [theft for theft in self.thefts if theft.outcome in (SOMETIMES, ESCAPES)]

    @property
    def worst_escape(self) -> TheftResult | None:
        """This is the best working copy that is not reliably traced, from a plain thief if any."""

        def severity(theft: TheftResult) -> tuple[bool, float]:
            lead = theft.quality.lead if theft.quality else 0.0
            return not theft.tricks, lead

        return max(self.escaping, key=severity, default=None)

    @property
    def largest_thefts(self) -> dict[str, TheftResult]:
        """This maps each thief's name to its theft with the most queries."""
        return tracing.largest_thefts(self.thefts)
