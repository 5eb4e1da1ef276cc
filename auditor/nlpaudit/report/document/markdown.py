"""This module formats a document's summary as Markdown, for a pull request."""

import re

from nlpaudit.report.blocks import Block, Facts, Table
from nlpaudit.report.document.parts import MARKER, Document
from nlpaudit.report.printable import printable


def render_markdown(document: Document) -> str:
    blocks = [MARKER, f"## {_inert(document.title)}", f"**{_inert(document.conclusion)}**"]
    alarms = [*document.incidents, *document.warnings, *document.findings]
    blocks += [f"> **{_inert(text)}**" for text in alarms]
    rows = [
        {
            "Question": decision.question,
            "Rating": decision.label,
            "Answer": decision.answer,
            "What to do": decision.action,
        }
        for decision in document.decisions
    ]
    blocks.append(_table(Table("", rows)))
    blocks += [f"> {_inert(text)}" for text in document.cautions]
    blocks.append("<details><summary>Rules and figures</summary>")
    for decision in document.decisions:
        risk = decision.risk.capitalize()
        identifiers = ", ".join(map(str, decision.identifiers))
        blocks.append(f"**{risk}.** {_inert(decision.rule)} Filed under {identifiers}.")
    for section in document.details:
        answer = section.answer
        if section.stale:
            answer = f"Stale. {section.stale} {answer}"
        blocks.append(f"### {_inert(section.question)}\n\n{_inert(answer)}")
        for block in section.body:
            blocks += _figures(block)
    blocks += [*map(_inert, document.limits), "</details>", _inert(document.origin)]
    return "\n\n".join(blocks) + "\n"


def _figures(block: Block) -> list[str]:
    """Format facts or a table, under any title. A summary leaves the other blocks out."""
    if isinstance(block, Table):
        body = _table(block)
    elif isinstance(block, Facts):
        body = "\n".join(f"- {_inert(name)}: {_inert(value)}" for name, value in block.rows)
    else:
        return []
    if not block.title:
        return [body]
    return [f"**{_inert(block.title)}**", body]


def _table(table: Table) -> str:
    alignments = ["--:" if table.holds_figures(column) else "---" for column in table.columns]
    lines = [_row(table.columns), _row(alignments)]
    lines += [_row(table.cells(row)) for row in table.rows]
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_inert, cells))} |"


def _inert(text: str) -> str:
    """Escape text so that it makes no markup, mention or link.

    Our own commands, which are plain words between backticks, still show as code.
    """
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text))
    escaped = re.sub(r"\\`(audit [A-Za-z0-9 .-]*)\\`", r"`\1`", escaped)
    # A backslash does not stop GitHub from making a mention or a link. A zero-width space does.
    return re.sub(r"@|#|:(?=//)|www(?=\.)", "\\g<0>\u200b", escaped)
