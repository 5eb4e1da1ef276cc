"""This module lays out the result of a drill, for the terminal and for the page."""

from nlpaudit.protection.drill.result import (
    WINS,
    DefenceResult,
    DrillReport,
)
from nlpaudit.protection.playing_result import Cell
from nlpaudit.report.blocks import Bullets, Headline, Paragraph, Table, View
from nlpaudit.report.cells import p_value, rate, share
from nlpaudit.report.lists import findings, skips

_VERDICT_WORDS = {"found": "found", "not_found": "not found", "too_little_data": "too few"}


def drill_view(drill: DrillReport) -> View:
    """Show how each thief fares against each defence."""
    view: View = [Headline(drill.headline), Paragraph(_setup(drill))]
    for defence in drill.defences:
        rows = [_thief_row(cell) for cell in drill.cells if cell.defence == defence.name]
        view.append(Table(_title(defence), rows, word_columns=("Verdict", "Result")))
    return [
        *view,
        _honest_costs(drill),
        _innocents(drill),
        skips(drill),
        findings(drill.findings),
        Bullets(f"Recommended: {drill.recommended or 'none'}", drill.next_steps),
    ]


def _setup(drill: DrillReport) -> str:
    """Say how many queries each thief sent, and how it trained its copy."""
    sentences = []
    for training in dict.fromkeys(cell.trained for cell in drill.cells):
        student, method, budget = training
        thieves = dict.fromkeys(cell.thief for cell in drill.cells if cell.trained == training)
        sentences.append(f"Queries sent: {budget:,} by {', '.join(thieves)}.")
        sentences.append(f"They trained {student} by {method}.")
    sentences.append(f"Always giving one answer agrees {drill.majority_baseline:.1%}.")
    return " ".join(sentences)


def _title(defence: DefenceResult) -> str:
    name = f"{defence.name} (yours)" if defence.yours else defence.name
    parts = []
    if defence.rate:
        parts.append(f"marks at {defence.rate:.2%}")
    if defence.signature:
        parts.append(f"signature {defence.signature:g}")
    if defence.on_flag != "log":
        scope = "query and account" if defence.scope == "both" else defence.scope
        parts.append(f"{defence.on_flag} by {scope}")
    return f"{name}: {', '.join(parts)}" if parts else name


def _thief_row(cell: Cell) -> dict[str, str]:
    alert_at = f"{cell.alert_after:,}" if cell.alert_after else "-"
    result = "THIEF WINS" if cell.outcome == WINS else cell.outcome
    return {
        "Thief": cell.thief,
        "Agreement": rate(cell.agreement),
        "Alert at": alert_at,
        **_watermark_cells(cell),
        "Result": result,
    }


def _watermark_cells(cell: Cell) -> dict[str, str]:
    return {
        "p, marks": p_value(cell.marks_p_value),
        "p, signature": p_value(cell.signature_p_value),
        "Verdict": _VERDICT_WORDS[cell.verdict],
    }


def _honest_costs(drill: DrillReport) -> Table:
    rows = [
        {
            "Defence": defence.name,
            "Wrong answers": rate(defence.honest.wrong),
            "Mean score shift": f"{defence.honest.score_shift:.3f}",
            "Alert": "yes" if defence.honest.alert else "no",
        }
        for defence in drill.defences
    ]
    return Table("What an honest customer got", rows, word_columns=("Alert",))


def _innocents(drill: DrillReport) -> Table:
    rows = []
    for cell in drill.innocents:
        name = cell.thief
        if cell.trained != drill.innocents[0].trained:
            name += f" ({cell.method})"
        if cell.search:
            name += f" ({cell.search})"
        rows.append(
            {"Model": name, "Agreement": share(cell.agreement.value), **_watermark_cells(cell)}
        )
    return Table("Innocent models, as a check", rows, word_columns=("Verdict",))
