"""This module makes the report page's section on `audit protect`, from its view and its command."""

from nlpaudit.protection.result import ProtectReport
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.protection.view import protect_view
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section
from nlpaudit.watermark.section import QUESTION


def section(measured: ProtectReport, model: str, marks: Section | None) -> Section:
    """Show the thefts that were measured, and then what `marks` says that marks could do."""
    blocks = protect_view(measured)
    if marks:
        blocks += marks.blocks
    limits = {
        name: measured.settings.get(name) for name in ("max_changed", "max_move", "max_shift")
    }
    return Section(
        question=QUESTION,
        answer=measured.headline,
        subject=measured.model["fingerprint"],
        blocks=blocks,
        command=command_line(["protect", model, "--data", "FILE"], limits, ProtectSettings),
    )
