"""This module formats blocks as HTML, for the report page and for a notebook."""

import re
from html import escape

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
    without_customer_text,
)
from nlpaudit.report.printable import printable


def notebook_html(view: View) -> str:
    """Format a view for a notebook, whose output is often saved and passed on."""
    blocks = [block for block in without_customer_text(view) if not is_empty(block)]
    body = "".join(block_html(block) for block in blocks)
    # The classes keep a notebook from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def block_html(block: Block) -> str:
    """Format any block but a chart, which the page draws itself."""
    match block:
        case Headline():
            return f"<h4>{prose_html(block.text)}</h4>"
        case Paragraph():
            return f"<p>{prose_html(block.text)}</p>"
        case Facts():
            return _facts(block)
        case Table():
            return _table(block)
        case Bullets():
            items = "".join(f"<li>{prose_html(line)}</li>" for line in block.lines)
            return f"{_title(block.title)}<ul>{items}</ul>"
        case Sample():
            return _sample(block)
    raise TypeError(f"There is no HTML for a {type(block).__name__}.")


def prose_html(text: str) -> str:
    """Escape a sentence, and set what stands between backticks as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _escaped(text))


def _facts(facts: Facts) -> str:
    entries = [f"<dt>{_escaped(name)}</dt><dd>{_escaped(value)}</dd>" for name, value in facts.rows]
    return f"{_title(facts.title)}<dl>{''.join(entries)}</dl>"


def _table(table: Table) -> str:
    def row_html(tag: str, cells: list[str]) -> str:
        parts = []
        for column, cell in zip(table.columns, cells, strict=True):
            attributes = ' scope="col"' if tag == "th" else ""
            if table.holds_figures(column):
                attributes += ' class="figure"'
            parts.append(f"<{tag}{attributes}>{_escaped(cell)}</{tag}>")
        return f"<tr>{''.join(parts)}</tr>"

    lines = [
        '<div class="wide"><table>',
        f"<caption>{_escaped(table.title)}</caption>",
        f"<thead>{row_html('th', table.columns)}</thead>",
        "<tbody>",
        *(row_html("td", table.cells(row)) for row in table.rows),
        "</tbody>",
        "</table></div>",
    ]
    return "\n".join(lines)


def _sample(sample: Sample) -> str:
    text = ""
    for part, changed in sample.text:
        if changed:
            text += f"<mark>{_escaped(part)}</mark>"
        else:
            text += _escaped(part)
    lines = [f'<p class="quiet">{_escaped(sample.title)}</p>', f"<p>{text}</p>"]
    for name, value in sample.facts.items():
        lines.append(f"<p><b>{_escaped(name)}:</b> {_escaped(value)}</p>")
    return f'<div class="sample">{"".join(lines)}</div>'


def _title(title: str) -> str:
    return f'<p class="title"><b>{_escaped(title)}</b></p>' if title else ""


def _escaped(text: str) -> str:
    return escape(printable(text))
