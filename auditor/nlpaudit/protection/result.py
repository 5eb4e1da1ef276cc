"""The result of `audit protect`. It is the one measurement of which thefts are traced."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report, ResultTable
from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import ESCAPES, MACRO_F1, SOMETIMES, USELESS, Quality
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

    @property
    def tables(self) -> list[ResultTable]:
        found = [self._needs(), self._costs(), self._decisions(), self._higher_limits()]
        return [table for table in found if table.rows]

    def _needs(self) -> ResultTable:
        rows = []
        for name, largest in self.largest_thefts.items():
            needed = self.traced_from.get(name)
            score = largest.quality.score if largest.quality else largest.agreement
            rows.append(
                [
                    largest.description,
                    f"{largest.queries:,}",
                    f"{score.value:.1%}",
                    f"{largest.traced} of {largest.keys}",
                    f"traced from {needed:,}" if needed else largest.result,
                ]
            )
        measure = ">Macro F1" if self._quality and self._quality.measure == MACRO_F1 else ">Agrees"
        return ResultTable("Thefts", ("Thief", ">Queries", measure, ">Keys", "Result"), rows)

    @property
    def _quality(self) -> Quality | None:
        return self.thefts[0].quality if self.thefts else None

    def _costs(self) -> ResultTable:
        columns = "Honest customer", f">Change in {self.what_changes}", ">Mean shift", ">Largest"
        rows = [
            [own.name, f"{own.changed.value:.1%}", f"{own.mean_shift:.3f}", _move(own.largest_move)]
            for own in self.customers
        ]
        return ResultTable("What the signature costs", columns, rows)

    def _decisions(self) -> ResultTable:
        customers = [own for own in self.customers if own.changed_decisions]
        rows = [
            [threshold, *(f"{own.changed_decisions[threshold]:.1%}" for own in customers)]
            for threshold in (customers[0].changed_decisions if customers else ())
        ]
        columns = "Threshold", *(f">{own.name}" for own in customers)
        return ResultTable("Decisions that change", columns, rows)

    def _higher_limits(self) -> ResultTable:
        columns = ">--max-move", ">--max-shift", ">Mean shift", ">Queries", ">Keys"
        rows = [
            [
                f"{own.max_move:g}",
                f"{own.max_shift:g}",
                f"{own.paid.mean_shift:.3f}",
                f"{own.theft.queries:,}",
                f"{own.theft.traced} of {own.theft.keys}",
            ]
            for own in self.higher_limits
        ]
        thief = self.higher_limits[0].theft.description if rows else ""
        return ResultTable(f"Higher limits, against: {thief}", columns, rows)

    @property
    def how_to_read(self) -> str:
        baseline = self._quality.baseline if self._quality else self.majority_baseline
        return (
            "Each thief trains a copy on a public encoder, under one trial key after another until "
            "the result is settled. Keys counts those under which `audit watermark verify` finds "
            "the copy. A traced thief tries again with fewer queries. Always giving one answer "
            f"scores {baseline:.1%}."
        )


def _move(move: float | None) -> str:
    return "-" if move is None else f"{move:.3f}"
