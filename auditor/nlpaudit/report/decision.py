"""This module defines a decision: the answer, rating and action for one of the five risks."""

from dataclasses import dataclass

from nlpaudit.report.base import Report

HIGH = "high"
MEDIUM = "medium"
LOW = "low"
NOT_MEASURED = "not measured"
STALE = "stale"
NO_TEST = "no test"
"""A risk gets this rating if nlpaudit cannot measure it on this kind of model."""

COPYING = "copying"
SPOTTING = "spotting"
TRACING = "tracing"
FOOLING = "fooling"
LEAKING = "leaking"
RISKS = (COPYING, SPOTTING, TRACING, FOOLING, LEAKING)


@dataclass(frozen=True)
class Identifier:
    """This is an entry of a public catalogue of threats, under which auditors file a finding."""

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
    LEAKING: [
        Identifier("AML.T0024.000", "Infer Training Data Membership", _ATLAS),
        Identifier("LLM02:2025", "Sensitive Information Disclosure", "OWASP"),
    ],
}


@dataclass(frozen=True, kw_only=True)
class Decision:
    """This says how one risk is rated, by which rule, and what to do about it."""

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
    def lacks_a_result(self) -> bool:
        """This is true if a command could rate the risk, but has no current result."""
        return self.rating in (NOT_MEASURED, STALE)

    @property
    def label(self) -> str:
        return f"{self.rating} risk" if self.is_rated else self.rating


@dataclass(frozen=True, kw_only=True)
class CheckReport(Report):
    """This is the result of `audit check`."""

    view_function = "nlpaudit.checking.view:check_view"
    command: str = "check"
    model: str
    headline: str
    decisions: list[Decision]
    findings: list[str]
    report_file: str | None
