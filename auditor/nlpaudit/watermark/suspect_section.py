"""These sections of the report page give the verdicts on suspects, and on their weights."""

from collections.abc import Sequence
from typing import TypeVar

from nlpaudit.report.base import Saved
from nlpaudit.report.blocks import Paragraph, Table, View
from nlpaudit.report.cells import p_value
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section
from nlpaudit.report.lists import next_steps
from nlpaudit.watermark.result import FOUND, SavedVerification
from nlpaudit.watermark.suspect_view import comparison_view, verification_view
from nlpaudit.watermark.verification.settings import VerifySettings
from nlpaudit.watermark.weights_result import DERIVED, IDENTICAL, Comparison

S = TypeVar("S", SavedVerification, Comparison)


def worth_showing(history: Sequence[Saved[S]]) -> list[Saved[S]]:
    """Choose the latest result, and each suspect's latest that found a theft, newest first."""
    thefts = {_suspect(saved.report): saved for saved in history if _incidents(saved.report)}
    return [
        saved for saved in reversed(history) if saved is history[-1] or saved in thefts.values()
    ]


def thefts_found(history: Sequence[Saved[SavedVerification | Comparison]]) -> list[str]:
    """Return the sentence that leads the report if any suspect was ever found, or else nothing."""
    names = dict.fromkeys(_suspect(saved.report) for saved in history if _incidents(saved.report))
    if not names:
        return []
    return [f"A stolen copy has been found: {', '.join(names)}."]


def _suspect(report: SavedVerification | Comparison) -> str:
    if isinstance(report, Comparison):
        return report.suspect
    return str(report.suspect.get("name"))


def _incidents(report: SavedVerification | Comparison) -> list[str]:
    """Return a sentence for each theft that the report found."""
    if isinstance(report, Comparison):
        return _leak(report)
    incidents = []
    if report.verdict == FOUND:
        incidents.append(f"The suspect {_suspect(report)} carries your watermark.")
    return incidents + _leak(report.weights)


def _history(every: Sequence[Saved[SavedVerification]]) -> Table:
    rows = []
    for saved in reversed(every):
        report = saved.report
        result = "a lead" if report.lead else report.verdict.replace("_", " ")
        row = {
            "Date": saved.time[:10],
            "Suspect": _suspect(report),
            "Result": result,
            "p": p_value(report.p_value),
        }
        rows.append(row)
    return Table("Every test in this workspace", rows, word_columns=("Suspect", "Result"))


def weights_section(compared: Comparison, _model: str) -> Section:
    """Show one comparison of a suspect's weights with the owner's."""
    return Section(
        question="Were its weights leaked?",
        answer=compared.headline,
        blocks=comparison_view(compared),
        incidents=_leak(compared),
        command=command_line(
            ["compare", compared.model, compared.suspect], {"base": compared.base}, VerifySettings
        ),
    )


def _leak(compared: Comparison | None) -> list[str]:
    if not (compared and compared.relation in (IDENTICAL, DERIVED)):
        return []
    return [f"The weights of {compared.suspect} are yours, or were made from yours."]


def verdict_section(
    verified: SavedVerification, _model: str, every: Sequence[Saved[SavedVerification]]
) -> Section:
    """Show one verdict. The latest also gets a table of `every` verdict in the workspace."""
    suspect = _suspect(verified)
    introduction = "p bounds the chance that an innocent model looks this much like a copy."
    blocks: View = [Paragraph(introduction), *verification_view(verified)]
    if len(every) > 1 and verified is every[-1].report:
        blocks.append(_history(every))
    if verified.verdict == FOUND:
        step = (
            "Keep the ledger and the key, and write a bundle with `verify --evidence` for counsel."
        )
        blocks.append(next_steps([step]))
    else:
        caveat = (
            "This clears nobody: a thief may have sent few queries, or washed the watermark out."
        )
        blocks.append(Paragraph(caveat))
    arguments = ["watermark", "verify"]
    if verified.suspect_flag:
        arguments.append(f"--{verified.suspect_flag}")
    arguments.append(suspect)
    settings = {**verified.settings, "alpha": verified.alpha, "commitment": verified.commitment}
    return Section(
        question="Was the suspect taken from it?",
        answer=" ".join([verified.headline, *_limits_of_the_test(verified)]),
        incidents=_incidents(verified),
        blocks=blocks,
        command=command_line(arguments, settings, VerifySettings),
    )


def _limits_of_the_test(verified: SavedVerification) -> list[str]:
    limits = []
    if accounts := verified.settings.get("accounts"):
        limits.append(f"Only {len(accounts)} account(s) were tested.")
    if scheme := verified.settings.get("scheme"):
        limits.append(f"Only the {scheme} scheme was tested.")
    if verified.unanswered:
        limits.append(f"{verified.unanswered:,} probes went unanswered.")
    return limits
