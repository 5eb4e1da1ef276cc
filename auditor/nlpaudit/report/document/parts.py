"""What a document is made of. Every string is plain text, which each format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nlpaudit.report.blocks import Block, Headline, View, is_empty
from nlpaudit.report.decision import Decision

SIGN = "nlpaudit report, format 1"
MARKER = f"<!-- {SIGN} -->"
"""Opens every document, so that an earlier one can be told from a file of the user's."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """One result on the page: its view, under the question that it answers."""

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
    blocks: View = field(default_factory=list)
    """The result's view, after any introduction and charts that the page adds."""
    findings: Sequence[str] = ()
    """The limits that were crossed, which the page shows at its top."""
    command: str | None = None
    """Repeats the measurement. None if there was none."""

    @property
    def body(self) -> list[Block]:
        """The blocks that the page shows below the answer."""
        return [
            block
            for block in self.blocks
            if not (isinstance(block, Headline) or block.is_detail or is_empty(block))
        ]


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
        return [part for part in self.sections if part.command or part.body or part.cautions]

    @property
    def findings(self) -> list[str]:
        return [finding for part in self.sections for finding in part.findings]
