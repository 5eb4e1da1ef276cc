"""What a document is made of. Every string is plain text, which each format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nlpaudit.report.decision import Decision

SIGN = "nlpaudit report, format 1"
MARKER = f"<!-- {SIGN} -->"
"""Opens every document, so that an earlier one can be told from a file of the user's."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Its y axis is a share."""

    caption: str
    x_title: str
    y_title: str
    lines: Sequence[Line]
    log_x: bool = False
    share_x: bool = False
    dots: bool = False
    levels: dict[str, float] = field(default_factory=dict)
    """Named horizontal lines."""
    marks: dict[str, float] = field(default_factory=dict)
    """Named vertical lines."""
    ticks: dict[float, str] = field(default_factory=dict)
    """The x axis's own labels."""


@dataclass(frozen=True)
class Sample:
    title: str
    text: Sequence[tuple[str, bool]]
    """In parts that say whether they are the attacker's."""
    facts: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Section:
    question: str
    answer: str
    """One or two sentences, for the summary."""
    subject: str | None = None
    """The fingerprint of the model that was measured."""
    date: str | None = None
    stale: str | None = None
    """Why the result no longer describes what is deployed."""
    incidents: Sequence[str] = ()
    """Signs of a theft that is under way or done. They name no account."""
    cautions: Sequence[str] = ()
    """Reasons to doubt the answer."""
    paragraphs: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    samples: Sequence[Sample] = ()
    findings: Sequence[str] = ()
    next_steps: Sequence[str] = ()
    command: str | None = None
    """Repeats the measurement. None if there was none."""


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str
    origin: str
    model: str
    """Its folder or its id."""
    conclusion: str
    decisions: Sequence[Decision]
    warnings: Sequence[str]
    sections: Sequence[Section]
    limits: Sequence[str]

    @property
    def incidents(self) -> list[str]:
        return [incident for part in self.sections for incident in part.incidents]

    @property
    def details(self) -> list[Section]:
        """The sections that have more to show than their answer."""
        return [part for part in self.sections if part.command or part.tables or part.cautions]

    @property
    def findings(self) -> list[str]:
        return [finding for part in self.sections for finding in part.findings]
