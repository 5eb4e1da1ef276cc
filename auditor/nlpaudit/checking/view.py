"""This module says what to show of the result of `audit check`."""

from nlpaudit.report.blocks import Bullets, Headline, Paragraph, View
from nlpaudit.report.decision import CheckReport
from nlpaudit.report.lists import findings, skips


def check_view(report: CheckReport) -> View:
    """Show the rating of each risk, and what to do about it."""
    view: View = [Headline(report.headline)]
    for decision in report.decisions:
        title = f"{decision.question} {decision.label.upper()}"
        view.append(Bullets(title, [decision.answer, f"What to do: {decision.action}"]))
    view += [
        Bullets("Also", report.notices),
        Bullets("Cautions", report.cautions),
        skips(report),
        findings(report.findings),
    ]
    if report.report_file:
        view.append(Paragraph(f"The whole report: {report.report_file}"))
    return view
