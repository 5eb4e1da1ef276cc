"""This module defines a document. Every string in one is plain text, which a format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nlpaudit.report.blocks import Block, Headline, View, is_empty
from nlpaudit.report.decision import Decision

FORMAT_NAME = "nlpaudit report, format 1"
"""Every document opens with this, so that an earlier one can be told from a file of the user's."""
MARKER = f"<!-- {FORMAT_NAME} -->"


@dataclass(frozen=True, kw_only=True)
class Section:
    """A section shows one result on the page, under the question that it answers."""

    question: str
    answer: str
    """The answer is one or two sentences, so that it also fits a summary."""
    subject: str | None = None
    """This is the fingerprint of the model that was measured."""
    date: str | None = None
    stale: str | None = None
    """This says why the result no longer describes what is deployed, if it does not."""
    incidents: Sequence[str] = ()
    """These are signs of a theft that is under way or done. They name no account."""
    cautions: Sequence[str] = ()
    """These are reasons to doubt the answer."""
    blocks: View = field(default_factory=list)
    """This is the result's view, after any introduction and charts that the page adds."""
    findings: Sequence[str] = ()
    """These are the limits that were crossed, which the page shows at its top."""
    command: str | None = None
    """This command repeats the measurement. It is None if nothing was measured."""

    @property
    def body(self) -> list[Block]:
        """These are the blocks that the page shows below the answer."""
        return [
            block
            for block in self.blocks
            if not (isinstance(block, Headline) or block.is_detail or is_empty(block))
        ]


@dataclass(frozen=True, kw_only=True)
class Document:
    """A document is the whole report, before it is given a format."""

    title: str
    origin: str
    """This sentence says which release wrote the report, and when."""
    model: str
    """This is the model's folder or its Hugging Face id."""
    conclusion: str
    decisions: Sequence[Decision]
    warnings: Sequence[str]
    sections: Sequence[Section]
    limits: Sequence[str]
    """These sentences say what the report does not promise."""

    @property
    def incidents(self) -> list[str]:
        """These are the signs of theft, each once, though two commands may find the same one."""
        incidents = [incident for section in self.sections for incident in section.incidents]
        return list(dict.fromkeys(incidents))

    @property
    def cautions(self) -> list[str]:
        """These are the cautions of all the sections, each once."""
        cautions = [caution for section in self.sections for caution in section.cautions]
        return list(dict.fromkeys(cautions))

    @property
    def details(self) -> list[Section]:
        """These are the sections that have more to show than their answer."""
        return [
            section
            for section in self.sections
            if section.command or section.body or section.cautions
        ]

    @property
    def findings(self) -> list[str]:
        return [finding for section in self.sections for finding in section.findings]
