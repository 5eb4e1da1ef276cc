"""A document's summary as Markdown, for a pull request."""

import re

from nlpaudit.report.document.parts import MARKER, Document, Table
from nlpaudit.report.printable import printable


def render_markdown(document: Document) -> str:
    blocks = [MARKER, f"## {_inert(document.title)}", f"**{_inert(document.conclusion)}**"]
    alarms = *document.incidents, *document.warnings, *document.findings
    blocks += [f"> **{_inert(text)}**" for text in alarms]
    rows = [[own.question, own.label, own.answer, own.action] for own in document.decisions]
    blocks.append(_table(Table("", ["Question", "Rating", "Answer", "What to do"], rows)))
    cautions = dict.fromkeys(text for section in document.sections for text in section.cautions)
    blocks += [f"> {_inert(text)}" for text in cautions]
    blocks.append("<details><summary>Rules and figures</summary>")
    for own in document.decisions:
        filed = ", ".join(map(str, own.identifiers))
        blocks.append(f"**{own.risk.capitalize()}.** {_inert(own.rule)} Filed under {filed}.")
    for section in document.details:
        stale = f"Stale. {section.stale} " if section.stale else ""
        blocks.append(f"### {_inert(section.question)}\n\n{_inert(stale + section.answer)}")
        for table in section.tables:
            blocks += [f"**{_inert(table.title)}**", _table(table)]
    blocks += [*map(_inert, document.limits), "</details>", _inert(document.origin)]
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    head, *rows = (f"| {' | '.join(map(_inert, row))} |" for row in (table.columns, *table.rows))
    return "\n".join([head, "|" + "---|" * len(table.columns), *rows])


def _inert(text: str) -> str:
    """No markup, and no mention, issue link or web link, which a backslash does not stop.

    Our own commands, which are plain words between backticks, show as code.
    """
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text))
    escaped = re.sub(r"\\`(audit [A-Za-z0-9 .-]*)\\`", r"`\1`", escaped)
    return re.sub(r"@|#|:(?=//)|www(?=\.)", "\\g<0>\u200b", escaped)
