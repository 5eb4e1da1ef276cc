"""This module holds the results of `audit inspect` and `audit doctor`."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate


@dataclass(frozen=True)
class Sample:
    """This is a built-in query, and the model's answer to it."""

    query: list[str]
    answer: dict[str, Any]
    summary: str
    """This gives the answer in a few words."""


@dataclass(frozen=True, kw_only=True)
class Inspection(Report):
    """This says what a model is, how it runs and what seems wrong with it."""

    view_function = "nlpaudit.model.commands.view:inspection_view"
    command: str = "inspect"
    model: str
    fingerprint: str
    revision: str | None = None
    """This is the commit, for a model from the Hub."""
    architecture: str | None
    task: str
    head: str
    labels: list[str]
    no_answer: bool
    """This says whether the model may reply that a passage holds no answer."""
    max_tokens: int | None
    runtime: str
    fused_attention: bool
    features: bool
    """This says whether the model gives its last layer as well as its scores."""
    samples: list[Sample]
    accuracy: Rate | None
    """This is measured by `metric`, on a sample of the labelled rows, if there are any."""
    metric: str
    problems: list[str]


@dataclass(frozen=True)
class Trial:
    """This is how the trial model did on one device, at one precision."""

    device: str
    precision: str
    runtime: str
    queries_a_second: float | None = None
    error: float | None = None
    """This is the error of the logits, as a share of how much fp32's differ from row to row."""
    on_the_cpu: dict[str, int] = field(default_factory=dict)
    """This counts the operators of each kind that a GPU leaves to the CPU."""
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Report):
    """This describes the machine and its libraries, and how each way of running a model does."""

    view_function = "nlpaudit.model.commands.view:diagnosis_view"
    command: str = "doctor"
    system: str
    processor: str
    gpu: str | None
    versions: dict[str, str]
    providers: list[str]
    """ONNX Runtime was built with these. That does not mean that it can load them here."""
    trials: list[Trial]
    findings: list[str]
