"""What a security lead decides on: an answer, a rating and an action for each of four risks."""

from dataclasses import dataclass

from nlpaudit.report.base import Report

HIGH, MEDIUM, LOW = "high", "medium", "low"
NOT_MEASURED, STALE, NO_TEST = "not measured", "stale", "no test"
"""The last is for a risk that nlpaudit cannot measure on this kind of model."""
RISKS = COPYING, SPOTTING, TRACING, FOOLING = "copying", "spotting", "tracing", "fooling"


@dataclass(frozen=True)
class Identifier:
    """Where auditors file a finding."""

    id: str
    name: str
    catalogue: str

    def __str__(self) -> str:
        return f"{self.catalogue} {self.id} ({self.name})"


_ATLAS = "MITRE ATLAS"
_EXTRACT = Identifier("AML.T0024.002", "Extract AI Model", _ATLAS)
_CONSUMPTION = Identifier("LLM10:2025", "Unbounded Consumption", "OWASP")
_THEFT = Identifier("ML05:2023", "Model Theft", "OWASP")
IDENTIFIERS = {
    COPYING: [_EXTRACT, _CONSUMPTION, _THEFT],
    SPOTTING: [Identifier("AML.T0024", "Exfiltration via AI Inference API", _ATLAS), _CONSUMPTION],
    TRACING: [_EXTRACT, _THEFT],
    FOOLING: [
        Identifier("AML.T0043", "Craft Adversarial Data", _ATLAS),
        Identifier("AML.T0015", "Evade AI Model", _ATLAS),
        Identifier("ML01:2023", "Input Manipulation Attack", "OWASP"),
    ],
}


@dataclass(frozen=True, kw_only=True)
class Decision:
    risk: str
    question: str
    rating: str
    answer: str
    action: str
    rule: str
    identifiers: list[Identifier]

    @property
    def is_rated(self) -> bool:
        return self.rating in (HIGH, MEDIUM, LOW)

    @property
    def label(self) -> str:
        return f"{self.rating} risk" if self.is_rated else self.rating


@dataclass(frozen=True, kw_only=True)
class CheckReport(Report):
    view_function = "nlpaudit.checking.view:check_view"
    command: str = "check"
    model: str
    headline: str
    decisions: list[Decision]
    findings: list[str]
    report_file: str | None
