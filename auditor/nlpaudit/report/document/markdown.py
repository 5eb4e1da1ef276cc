"""A document's summary as Markdown, for a pull request."""

import re

from nlpaudit.report.blocks import Block, Facts, Table
from nlpaudit.report.document.parts import MARKER, Document
from nlpaudit.report.printable import printable


def render_markdown(document: Document) -> str:
    blocks = [MARKER, f"## {_inert(document.title)}", f"**{_inert(document.conclusion)}**"]
    alarms = *document.incidents, *document.warnings, *document.findings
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
    cautions = dict.fromkeys(text for section in document.sections for text in section.cautions)
    blocks += [f"> {_inert(text)}" for text in cautions]
    blocks.append("<details><summary>Rules and figures</summary>")
    for own in document.decisions:
        filed = ", ".join(map(str, own.identifiers))
        blocks.append(f"**{own.risk.capitalize()}.** {_inert(own.rule)} Filed under {filed}.")
    for section in document.details:
        stale = f"Stale. {section.stale} " if section.stale else ""
        blocks.append(f"### {_inert(section.question)}\n\n{_inert(stale + section.answer)}")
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
    return [f"**{_inert(block.title)}**", body] if block.title else [body]


def _table(table: Table) -> str:
    alignments = ["--:" if table.holds_figures(column) else "---" for column in table.columns]
    lines = [_row(table.columns), _row(alignments)]
    lines += [_row(table.cells(row)) for row in table.rows]
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_inert, cells))} |"


def _inert(text: str) -> str:
    """No markup, and no mention, issue link or web link, which a backslash does not stop.

    Our own commands, which are plain words between backticks, show as code.
    """
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text))
    escaped = re.sub(r"\\`(audit [A-Za-z0-9 .-]*)\\`", r"`\1`", escaped)
    return re.sub(r"@|#|:(?=//)|www(?=\.)", "\\g<0>\u200b", escaped)
