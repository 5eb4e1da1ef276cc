"""The drill's part of the report."""

from nlpaudit.protection.drill_result import ALERTED, UNCLEAR, WEAK, WINS, Cell, DrillReport
from nlpaudit.report.document.parts import Section, Table
from nlpaudit.report.wording import command_line, p_value, rate
from nlpaudit.thieves.outcome import TRACED, USELESS

QUESTION = "Do the defences hold?"
DEFAULTS = {"preset": "quick", "epochs": 3, "limit": 1000, "seed": 0}
_OUTCOMES = {
    TRACED: "traced",
    USELESS: "useless copy",
    WEAK: "weak copy",
    ALERTED: "alert only",
    WINS: "THIEF WINS",
    UNCLEAR: "unclear",
}
_COLUMNS = ["Thief", "Copy's agreement", "Alert at query", "p, marks", "p, signature", "Result"]


def section(drill: DrillReport, name: str) -> Section:
    model, settings, tables = drill.model, drill.settings, []
    for defence in drill.defences:
        title = (
            f"{defence.name}{' (yours)' * defence.yours}: an honest customer got "
            f"{rate(defence.honest.wrong)} wrong answers"
        )
        rows = [_row(cell) for cell in drill.cells if cell.defence == defence.name]
        tables.append(Table(title, _COLUMNS, rows))
    innocents = [[c.thief, c.verdict.replace("_", " ")] for c in drill.innocents]
    tables.append(Table("Innocent models, as a check", ["Model", "Watermark"], innocents))
    budgets = {cell.thief: cell.budget for cell in drill.cells}
    sent = "; ".join(
        f"{size:,} by {', '.join(own for own in budgets if budgets[own] == size)}"
        for size in dict.fromkeys(budgets.values())
    )
    about = (
        f"Simulated thieves queried a trial copy of the defences. Queries sent: {sent}. Always "
        f"giving one answer agrees {drill.majority_baseline:.1%}. The smaller p is, the stronger "
        "the evidence against the copy."
    )
    return Section(
        question=QUESTION,
        answer=drill.headline,
        subject=model["fingerprint"],
        paragraphs=[about],
        tables=tables,
        findings=drill.findings,
        next_steps=drill.next_steps,
        command=command_line(["drill", name, "--data", "FILE"], settings, DEFAULTS),
    )


def _row(cell: Cell) -> list[str]:
    return [
        cell.thief,
        rate(cell.agreement),
        f"{cell.alert_after:,}" if cell.alert_after else "none",
        p_value(cell.marks_p_value),
        p_value(cell.signature_p_value),
        _OUTCOMES[cell.outcome],
    ]
