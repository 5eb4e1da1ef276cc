"""This module defines the blocks that a view is made of.

A view says what to show of one result, and nothing of how it looks. Each subject makes its views
in its own folder. The terminal, the page, Markdown and a notebook each format the same blocks.
Every string here is plain text, which each format escapes.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Block:
    """A block is one part of a view."""

    is_detail: bool = False
    """The report page leaves a detail out, to stay short."""
    has_customer_text: bool = False
    """A block that quotes the data stays out of anything that may be passed on."""


View = list[Block]


@dataclass(frozen=True)
class Headline(Block):
    """This gives the result in a sentence or two. On the page, the section's answer replaces it."""

    text: str


@dataclass(frozen=True)
class Paragraph(Block):
    """A paragraph is prose, in which a command may stand between backticks."""

    text: str


@dataclass(frozen=True)
class Facts(Block):
    """Facts are named values, shown one to a line."""

    rows: Sequence[tuple[str, str]]
    title: str = ""


@dataclass(frozen=True)
class Table(Block):
    """In a table, each row maps the names of the columns to its cells."""

    title: str
    rows: Sequence[Mapping[str, str]]
    word_columns: Collection[str] = ()
    """The first column and these hold words. The others hold figures."""
    id_column: str | None = None
    """The cells of this column get copied into commands, and so must stay on one line."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def cells(self, row: Mapping[str, str]) -> list[str]:
        """List a row's cells in the order of the columns, with a dash for one that it lacks."""
        return [row.get(column, "-") for column in self.columns]

    def holds_figures(self, column: str) -> bool:
        return column != self.columns[0] and column not in self.word_columns


@dataclass(frozen=True)
class Bullets(Block):
    """Bullets are a list under a title."""

    title: str
    lines: Sequence[str]
    is_alarming: bool = False


@dataclass(frozen=True)
class Line:
    """This is one line of a chart. `low` and `high` bound its interval, if it has one."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class Chart(Block):
    """This is a line chart whose y axis is a share. Only the page draws it."""

    caption: str
    x_title: str
    y_title: str
    lines: Sequence[Line]
    log_x: bool = False
    share_x: bool = False
    dots: bool = False
    levels: dict[str, float] = field(default_factory=dict)
    """Each of these is a named horizontal line."""
    marks: dict[str, float] = field(default_factory=dict)
    """Each of these is a named vertical line."""
    ticks: dict[float, str] = field(default_factory=dict)
    """These labels replace the numbers on the x axis."""


@dataclass(frozen=True)
class Sample(Block):
    """A sample is a text from the data, with an attacker's changes picked out."""

    title: str
    text: Sequence[tuple[str, bool]]
    """This holds each part of the text, and whether the attacker wrote it."""
    facts: Mapping[str, str]
    facts_without_text: Collection[str] = ()
    """The facts with these names cannot quote the data, and so are shown even when it is hidden."""
    is_made_up: bool = False
    """A made-up sample holds none of the data, and so is never masked."""

    def masked(self) -> "Sample":
        """Hide every word. An attacker's words are made from the row's, so they go too."""
        text = [(re.sub(r"\S+", "░░░", part), changed) for part, changed in self.text]
        facts = {name: self.facts[name] for name in self.facts_without_text}
        return replace(self, text=text, facts=facts)


def without_customer_text(view: View) -> View:
    """Mask a view's samples, and leave out its other blocks that quote the data."""
    safe_blocks: View = []
    for block in view:
        if isinstance(block, Sample) and not block.is_made_up:
            safe_blocks.append(block.masked())
        elif not block.has_customer_text:
            safe_blocks.append(block)
    return safe_blocks


def is_empty(block: Block) -> bool:
    """Say whether a block has nothing to show. Formats skip those, so views need not."""
    match block:
        case Headline() | Paragraph():
            return not block.text
        case Facts() | Table():
            return not block.rows
        case Bullets():
            return not block.lines
    return False
