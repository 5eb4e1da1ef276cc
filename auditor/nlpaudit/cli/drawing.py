"""This module formats a view for the terminal."""

from rich import box
from rich import table as rich_table
from rich.console import Console, Group, RenderableType
from rich.text import Text

from nlpaudit.report.blocks import (
    Block,
    Bullets,
    Facts,
    Headline,
    Paragraph,
    Sample,
    Table,
    View,
    is_empty,
)
from nlpaudit.report.printable import printable

_GAP = 2
"""This many characters stand between two columns of a table."""
_NARROWEST_WORD_COLUMN = 8
"""Words in a narrower column are harder to read than a figure that is broken over two lines."""


def console(stderr: bool = False) -> Console:
    """Make a console that reads no markup in what it prints."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """Make text that cannot act on the terminal."""
    return Text(printable(text), style)


def draw(view: View, stderr: bool) -> None:
    """Print a view's blocks, with a blank line between them."""
    terminal = console(stderr)
    blocks = [block for block in view if not is_empty(block)]
    for number, block in enumerate(blocks):
        if number > 0:
            terminal.print()
        terminal.print(_format(block, terminal.width))


def _format(block: Block, width: int) -> RenderableType:
    match block:
        case Headline():
            return plain(block.text, "bold")
        case Paragraph():
            return plain(block.text)
        case Facts():
            rows = [(name, plain(value)) for name, value in block.rows]
            return _under_title(block.title, _two_columns(rows))
        case Table():
            return _under_title(block.title, _table(block, width))
        case Bullets():
            rows = [("-", plain(line)) for line in block.lines]
            style = "bold red" if block.is_alarming else "bold"
            return _under_title(block.title, _two_columns(rows), style)
        case Sample():
            return _sample(block)
    raise TypeError(f"The terminal cannot draw a {type(block).__name__}.")


def _under_title(title: str, body: RenderableType, style: str = "bold") -> RenderableType:
    if not title:
        return body
    return Group(plain(title, style), body)


def _two_columns(rows: list[tuple[str, Text]]) -> rich_table.Table:
    grid = rich_table.Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in rows:
        grid.add_row(plain(name), value)
    return grid


def _table(table: Table, width: int) -> rich_table.Table:
    fixed_widths = _figure_widths(table, width)
    formatted = rich_table.Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1)
    )
    for column in table.columns:
        holds_figures = table.holds_figures(column)
        formatted.add_column(
            plain(column),
            justify="right" if holds_figures else "left",
            width=fixed_widths.get(column),
            overflow="fold",
            no_wrap=column == table.id_column,
        )
    for row in table.rows:
        formatted.add_row(*(plain(cell) for cell in table.cells(row)))
    return formatted


def _figure_widths(table: Table, width: int) -> dict[str, int]:
    """Fix the widths of a wide table's figures, so that its headings and words wrap instead.

    Left to itself, rich narrows the widest columns, and would break an interval in the middle.
    """
    room = width - _GAP * (len(table.columns) - 1)
    unwrapped_width = 0
    figure_widths = {}
    for number, column in enumerate(table.columns):
        widest_cell = max(len(table.cells(row)[number]) for row in table.rows)
        unwrapped_width += max(widest_cell, len(column))
        if table.holds_figures(column):
            figure_widths[column] = max([widest_cell, *map(len, column.split())])
    word_columns = len(table.columns) - len(figure_widths)
    least_width = sum(figure_widths.values()) + _NARROWEST_WORD_COLUMN * word_columns
    if least_width <= room < unwrapped_width:
        return figure_widths
    # The table either fits as it is, or cannot fit whatever is fixed.
    return {}


def _sample(sample: Sample) -> RenderableType:
    text = Text()
    for part, changed in sample.text:
        if changed:
            # A change gets brackets as well as colour, so that it also shows in a log.
            text += plain(f"[[{part}]]", "bold red")
        else:
            text += plain(part)
    facts = [(name, plain(value)) for name, value in sample.facts.items()]
    return _under_title(sample.title, _two_columns([("Input", text), *facts]), "dim")
