"""A document's summary as Markdown, for a pull request."""

import re

from nlpaudit.report.document.parts import MARKER, Document, Table
from nlpaudit.report.printable import printable


def render_markdown(document: Document) -> str:
    summary = Table("", ["Question", "Answer"], [[s.question, s.answer] for s in document.sections])
    blocks = [MARKER, f"## {_inert(document.title)}"]
    blocks += [f"> **{_inert(text)}**" for text in (*document.warnings, *document.findings)]
    blocks.append(_table(summary))
    cautions = dict.fromkeys(text for section in document.sections for text in section.cautions)
    blocks += [f"> {_inert(text)}" for text in cautions]
    blocks.append("### What to do next")
    blocks.append("\n".join(f"- {_with_commands(step)}" for step in document.next_steps))
    blocks.append("<details><summary>Figures</summary>")
    for table in (table for section in document.sections for table in section.tables):
        blocks += [f"**{_inert(table.title)}**", _table(table)]
    blocks += [*map(_inert, document.limits), "</details>", _inert(document.origin)]
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    head, *rows = (f"| {' | '.join(map(_inert, row))} |" for row in (table.columns, *table.rows))
    return "\n".join([head, "|" + "---|" * len(table.columns), *rows])


def _with_commands(step: str) -> str:
    """Plain words between backticks show as code."""
    return re.sub(r"\\`([a-z][a-z -]*)\\`", r"`\1`", _inert(step))


def _inert(text: str) -> str:
    """No markup, and no mention, issue link or web link, which a backslash does not stop."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text))
    return re.sub(r"@|#|:(?=//)|www(?=\.)", "\\g<0>\u200b", escaped)
