"""This is the scan's section of the report page. It adds a chart and a command to the view."""

from nlpaudit.report.blocks import Chart, Line, Paragraph
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section
from nlpaudit.scanning.result import Run, ScanReport
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.scanning.view import scan_view
from nlpaudit.thieves.outcome import MACRO_F1

QUESTION = "How cheaply can it be copied?"
_LONGEST_NAME_IN_LEGEND = 24
_TICKS_THAT_FIT = 8


def section(scan: ScanReport, name: str) -> Section:
    """Describe a scan. `name` is the model's, as a command would give it."""
    is_in_domain = [run.attack.startswith("in-domain") for run in scan.runs]
    sources = []
    if not all(is_in_domain):
        sources.append("public text")
    if any(is_in_domain):
        sources.append("text like your customers'")
    text = " and from ".join(sources)
    introduction = (
        f"Simulated thieves sent the model queries made from {text}, and trained copies on "
        "its answers. Agreement is how often a copy gives the model's own answer."
    )
    data = ["--data", scan.evaluation.name] if scan.evaluation.real_traffic else []
    settings = {key: value for key, value in scan.settings.items() if key not in scan.from_preset}
    settings["corpus"] = scan.corpus.name
    return Section(
        question=QUESTION,
        answer=scan.headline,
        subject=scan.victim.fingerprint,
        blocks=[Paragraph(introduction), _chart(scan), *scan_view(scan)],
        findings=scan.findings,
        command=command_line(["scan", name, *data], settings, ScanSettings),
    )


def _chart(scan: ScanReport) -> Chart:
    lines = [
        Line(
            name,
            x=[run.queries for run in runs],
            y=[run.quality.score.value for run in runs],
            low=[run.quality.score.low for run in runs],
            high=[run.quality.score.high for run in runs],
        )
        for name, runs in _runs_by_thief(scan.runs).items()
    ]
    quality = scan.best.quality
    return Chart(
        caption="Each line is a kind of thief, with its 95% interval. The bill is at the mean "
        "price of a query.",
        x_title="Queries sent, and the thief's bill",
        y_title="Macro F1" if quality.measure == MACRO_F1 else "Agreement with the model",
        lines=lines,
        log_x=True,
        dots=True,
        levels={"always one answer": quality.baseline},
        ticks=_ticks(scan.runs),
    )


def _runs_by_thief(runs: list[Run]) -> dict[str, list[Run]]:
    """Group the runs under names for a legend, which leave out what all runs have in common."""
    varying_fields = []
    for field in ("student", "method", "seed"):
        if len({getattr(run, field) for run in runs}) > 1:
            varying_fields.append(field)
    groups: dict[str, list[Run]] = {}
    for run in runs:
        parts = [run.attack]
        for field in varying_fields:
            short_value = str(getattr(run, field)).rpartition("/")[2]
            parts.append(short_value[:_LONGEST_NAME_IN_LEGEND])
        if run.labels_only:
            parts.append("labels")
        groups.setdefault(", ".join(parts), []).append(run)
    return groups


def _ticks(runs: list[Run]) -> dict[float, str]:
    """Label each budget with its bill, unless it would crowd a smaller one on the log axis."""
    budgets = sorted({run.queries for run in runs})
    mean_price = sum(run.cost_usd for run in runs) / sum(run.queries for run in runs)
    least_ratio = (budgets[-1] / max(1, budgets[0])) ** (1 / _TICKS_THAT_FIT)
    ticks = budgets[:1]
    for queries in budgets[1:]:
        if queries > least_ratio * ticks[-1]:
            ticks.append(queries)
    return {queries: f"{queries:,}\n${mean_price * queries:,.2f}" for queries in ticks}
