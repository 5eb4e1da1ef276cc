"""The result of `audit protect`. It is the one measurement of which thefts are traced."""

from dataclasses import dataclass
from typing import Any

from nlpaudit.report.base import Report, read_report
from nlpaudit.report.rate import Rate
from nlpaudit.storage.watermark_files import Policy
from nlpaudit.storage.workspace import Workspace

TRACED, SOMETIMES, ESCAPES, USELESS = "traced", "sometimes", "escapes", "useless"
"""Under four keys in five, under fewer, under none; or the copy is no better than one answer."""
THEFT_COLUMNS = ("Thief", ">Queries", ">Agreement", ">Traced", "Result")
_RESULTS = {SOMETIMES: "MAY ESCAPE", ESCAPES: "ESCAPES", USELESS: "useless copy"}


@dataclass(frozen=True, kw_only=True)
class Theft:
    thief: str
    description: str
    queries: int
    agreement: Rate
    """The median over the keys."""
    keys: int
    traced: int
    traced_from_labels: int
    """Had the copy shown only its labels."""
    outcome: str

    @property
    def row(self) -> list[str]:
        figures = (
            f"{self.queries:,}",
            f"{self.agreement.value:.1%}",
            f"{self.traced} of {self.keys}",
        )
        return [self.description, *figures, _RESULTS.get(self.outcome, self.outcome)]


@dataclass(frozen=True, kw_only=True)
class CustomerCost:
    """Of the signature, under the workspace's own key. Marks come on top."""

    name: str
    changed: Rate
    mean_shift: float

    @property
    def row(self) -> list[str]:
        return [self.name, str(self.changed), f"{self.mean_shift:.3f}"]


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
    """From which the scan's thief was traced, if its copy shows `scores` and if only `labels`."""
    next_steps: list[str]
    what_changes: str = "labels"

    @property
    def escaping(self) -> list[Theft]:
        return [theft for theft in self.thefts if theft.outcome in (SOMETIMES, ESCAPES)]

    @property
    def customer_columns(self) -> tuple[str, ...]:
        return "Honest customer", f">Change in {self.what_changes}", ">Mean shift"

    @property
    def how_to_read(self) -> str:
        return (
            "Each thief trains a copy on a public encoder, once for each trial key. "
            "Traced means that `audit watermark verify` finds the copy. Always giving one answer "
            f"agrees {self.majority_baseline:.1%}."
        )


def current_measurement(workspace: Workspace, policy: Policy | None) -> ProtectReport | None:
    """None if there is none, or if the defences have changed since."""
    from nlpaudit.storage.signature_files import setup_digest

    saved = read_report(workspace, "protect", ProtectReport)
    current = saved and policy and saved.report.setup == setup_digest(workspace, policy)
    return saved.report if saved and current else None
