"""This module makes the report page's section on a drill, from its view and its command."""

from nlpaudit.protection.drill.result import DrillReport
from nlpaudit.protection.drill.settings import DrillSettings
from nlpaudit.protection.drill.view import drill_view
from nlpaudit.report.blocks import Paragraph
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section

QUESTION = "Do the defences hold?"
_INTRODUCTION = (
    "Simulated thieves queried a trial copy of the defences. The smaller p is, the stronger the "
    "evidence against the copy."
)


def section(drill: DrillReport, name: str) -> Section:
    return Section(
        question=QUESTION,
        answer=drill.headline,
        subject=drill.model["fingerprint"],
        blocks=[Paragraph(_INTRODUCTION), *drill_view(drill)],
        findings=drill.findings,
        command=command_line(["drill", name, "--data", "FILE"], drill.settings, DrillSettings),
    )
