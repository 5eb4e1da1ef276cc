"""The result of `audit doctor`."""

from dataclasses import dataclass, field

from nlpaudit.report.base import Report


@dataclass(frozen=True)
class Trial:
    device: str
    precision: str
    runtime: str
    queries_a_second: float | None = None
    error: float | None = None
    """Of the logits, against how much fp32's differ from row to row."""
    on_the_cpu: dict[str, int] = field(default_factory=dict)
    """The operators that a GPU leaves there."""
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Report):
    view_function = "nlpaudit.model.view:diagnosis_view"
    command: str = "doctor"
    system: str
    processor: str
    gpu: str | None
    versions: dict[str, str]
    providers: list[str]
    trials: list[Trial]
    findings: list[str]
