"""Shows a report in a notebook. Every name and text in it is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from nlpaudit.report.printable import printable

_LISTS = {"findings": "Findings", "cautions": "Cautions", "next_steps": "What to do next"}
_NOT_SHOWN = ("schema_version", "command", "headline")


def notebook_html(
    report: Mapping[str, Any], tables: Sequence[tuple[str, Sequence[str], list[list[str]]]]
) -> str:
    """Give the headline and the `tables`. A report without any shows its plain fields."""
    parts = [_tag("h4", report.get("headline") or f"audit {report['command']}")]
    fields = [
        [name, str(value)]
        for name, value in report.items()
        if isinstance(value, str | int | float) and name not in _NOT_SHOWN
    ]
    for title, columns, rows in tables or [("", ("Field", "Value"), fields)]:
        header = _row("th", (name.lstrip(">") for name in columns))
        body = "".join(_row("td", row) for row in rows)
        parts.append(f"<table>{_tag('caption', title)}{header}{body}</table>")
    for field, title in _LISTS.items():
        if lines := report.get(field):
            items = "".join(_tag("li", line) for line in lines)
            parts.append(f"{_tag('b', title)}<ul>{items}</ul>")
    # The classes keep a notebook from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(_tag(tag, cell) for cell in cells)}</tr>"


def _tag(tag: str, text: str) -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"
