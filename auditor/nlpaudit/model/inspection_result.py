"""The result of `audit inspect`."""

from dataclasses import dataclass
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate


@dataclass(frozen=True)
class Sample:
    query: list[str]
    answer: dict[str, Any]
    summary: str


@dataclass(frozen=True, kw_only=True)
class Inspection(Report):
    view_function = "nlpaudit.model.view:inspection_view"
    command: str = "inspect"
    model: str
    fingerprint: str
    revision: str | None = None
    architecture: str | None
    task: str
    head: str
    labels: list[str]
    no_answer: bool
    max_tokens: int | None
    runtime: str
    fused_attention: bool
    features: bool
    samples: list[Sample]
    accuracy: Rate | None
    metric: str
    problems: list[str]
