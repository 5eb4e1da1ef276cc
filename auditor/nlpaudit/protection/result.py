"""The result of `audit protect`. It is the one measurement of which thefts are traced."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import ESCAPES, SOMETIMES, USELESS
from nlpaudit.watermark import tracing

_RESULTS = {SOMETIMES: "MAY ESCAPE", ESCAPES: "ESCAPES", USELESS: "useless copy"}


@dataclass(frozen=True, kw_only=True)
class Theft(tracing.TheftOutcome):
    agreement: Rate
    """The median over the keys."""
    keys: int
    """How many keys it took to settle the outcome."""
    traced: int
    traced_from_labels: int
    """Had the copy shown only its labels."""
    source: str = ""
    method: str = ""
    tricks: list[str] = field(default_factory=list)

    @property
    def result(self) -> str:
        return _RESULTS.get(self.outcome, self.outcome)


@dataclass(frozen=True, kw_only=True)
class CustomerCost:
    """What the signature costs one kind of customer, under a trial key. Marks come on top."""

    name: str
    changed: Rate
    mean_shift: float
    largest_move: float | None = None
    changed_decisions: dict[str, float] = field(default_factory=dict)
    """Each threshold maps to the share of answers in which a score crossed it."""


@dataclass(frozen=True)
class HigherLimit:
    """An untraced theft, played again with larger moves."""

    max_move: float
    max_shift: float
    theft: Theft
    paid: CustomerCost


@dataclass(frozen=True, kw_only=True)
class ProtectReport(Report):
    view_function = "nlpaudit.protection.view:protect_view"
    command: str = "protect"
    headline: str
    model: dict[str, Any]
    settings: dict[str, Any]
    setup: str
    """A digest of the defences that were measured."""
    detector: bool
    signature: bool
    rate: float
    majority_baseline: float
    customers: list[CustomerCost]
    thefts: list[Theft]
    queries_to_trace: dict[str, int]
    """A plain thief's working copies are traced from so many, by `scores` and by `labels`."""
    next_steps: list[str]
    what_changes: str = "labels"
    promise: str = ""
    """What holds for every honest account, whatever it sends."""
    higher_limits: list[HigherLimit] = field(default_factory=list)

    @property
    def judges_copies(self) -> bool:
        return tracing.judges_copies(self.thefts)

    @property
    def working(self) -> list[Theft]:
        return [theft for theft in self.thefts if theft.outcome != USELESS]

    @property
    def traced_from(self) -> dict[str, int]:
        """For each thief whose largest theft is traced, give the smallest from which all are."""
        return tracing.traced_from(self.thefts)

    @property
    def escaping(self) -> list[Theft]:
        return [theft for theft in self.thefts if theft.outcome in (SOMETIMES, ESCAPES)]

    @property
    def worst_escape(self) -> Theft | None:
        """Give the best working copy that is not reliably traced, from a plain thief if any."""

        def gravity(theft: Theft) -> tuple[bool, float]:
            return not theft.tricks, theft.quality.lead if theft.quality else 0.0

        return max(self.escaping, key=gravity, default=None)

    @property
    def largest_thefts(self) -> dict[str, Theft]:
        """Give each thief's theft with the most queries, by the thief's name."""
        return tracing.largest_thefts(self.thefts)
