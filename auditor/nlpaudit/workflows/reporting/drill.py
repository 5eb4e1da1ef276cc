"""The drill's part of the report."""

from nlpaudit.report.document.parts import Section, Table
from nlpaudit.report.drill import ALERTED, TRACED, UNCLEAR, USELESS, WEAK, WINS
from nlpaudit.workflows.drill.settings import DrillSettings
from nlpaudit.workflows.reporting import wording
from nlpaudit.workflows.reporting.wording import Saved, p_value, rate

QUESTION = "Do the defences hold?"
_OUTCOMES = {
    TRACED: "traced",
    USELESS: "useless copy",
    WEAK: "weak copy",
    ALERTED: "alert only",
    WINS: "THIEF WINS",
    UNCLEAR: "unclear",
}
_COLUMNS = ["Thief", "Copy's agreement", "Alert at query", "p, marks", "p, signature", "Result"]


def section(drill: Saved) -> Section:
    if not drill:
        return wording.not_measured(QUESTION, "audit drill")
    model, settings, tables = drill["model"], drill["settings"], []
    for defence in drill["defences"]:
        title = (
            f"{defence['name']}{' (yours)' * defence['configured']}: an honest customer got "
            f"{rate(defence['honest']['wrong'])} wrong answers"
        )
        rows = [_row(cell) for cell in drill["cells"] if cell["defence"] == defence["name"]]
        tables.append(Table(title, _COLUMNS, rows))
    innocents = [[c["thief"], c["verdict"].replace("_", " ")] for c in drill["innocents"]]
    tables.append(Table("Innocent models, as a check", ["Model", "Watermark"], innocents))
    about = (
        f"Each simulated thief sent {settings['budget']:,} queries through a trial copy of the "
        f"defences. Always giving one answer agrees {drill['majority_baseline']:.1%}. The smaller "
        "p is, the stronger the evidence against the copy."
    )
    return Section(
        question=QUESTION,
        answer=drill["headline"],
        subject=(model["name"], model["fingerprint"]),
        date=wording.date(drill),
        cautions=wording.cautions(drill),
        paragraphs=[about, *wording.skipped(drill)],
        tables=tables,
        findings=drill["findings"],
        next_steps=drill["next_steps"],
        command=wording.command_line(
            ["drill", model["name"], "--data", "FILE"], settings, DrillSettings
        ),
    )


def _row(cell: Saved) -> list[str]:
    return [
        cell["thief"],
        rate(cell["agreement"]),
        f"{cell['alert_after']:,}" if cell["alert_after"] else "none",
        p_value(cell["marks_p_value"]),
        p_value(cell["signature_p_value"]),
        _OUTCOMES[cell["outcome"]],
    ]
