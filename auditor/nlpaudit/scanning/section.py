"""What the report page adds to a scan's view: its question, a chart and its command."""

from nlpaudit.report.blocks import Chart, Line, Paragraph
from nlpaudit.report.document.parts import Section
from nlpaudit.report.wording import command_line
from nlpaudit.scanning.result import Run, ScanReport
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.scanning.view import scan_view
from nlpaudit.thieves.outcome import MACRO_F1

QUESTION = "How cheaply can it be copied?"


def section(scan: ScanReport, name: str) -> Section:
    victim, rows = scan.victim, scan.evaluation
    kinds = {run.attack.startswith("in-domain") for run in scan.runs}
    sources = {False: "public text", True: "text like your customers'"}
    text = " and from ".join(sources[kind] for kind in sorted(kinds))
    introduction = (
        f"Simulated thieves sent the model queries made from {text}, and trained copies on "
        "its answers. Agreement is how often a copy gives the model's own answer."
    )
    data = ["--data", rows.name] if rows.real_traffic else []
    settings = {key: own for key, own in scan.settings.items() if key not in scan.from_preset}
    settings["corpus"] = scan.corpus.name
    return Section(
        question=QUESTION,
        answer=scan.headline,
        subject=victim.fingerprint,
        blocks=[Paragraph(introduction), _chart(scan), *scan_view(scan)],
        findings=scan.findings,
        command=command_line(["scan", name, *data], settings, ScanSettings),
    )


def _chart(scan: ScanReport) -> Chart:
    runs, groups = scan.runs, dict[str, list[Run]]()
    varied = [k for k in ("student", "method", "seed") if len({vars(run)[k] for run in runs}) > 1]
    for run in runs:
        parts = [run.attack, *(str(vars(run)[key]).rpartition("/")[2][:24] for key in varied)]
        if run.labels_only:
            parts.append("labels")
        groups.setdefault(", ".join(parts), []).append(run)
    lines = [
        Line(
            name,
            [run.queries for run in own],
            *([vars(run.quality.score)[end] for run in own] for end in ("value", "low", "high")),
        )
        for name, own in groups.items()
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
        ticks=_ticks(runs),
    )


def _ticks(runs: list[Run]) -> dict[float, str]:
    """The budgets, less those that would crowd a smaller one."""
    sent = sorted({run.queries for run in runs})
    price = sum(run.cost_usd for run in runs) / sum(run.queries for run in runs)
    kept, room = sent[:1], (sent[-1] / max(1, sent[0])) ** (1 / 8)
    for queries in sent[1:]:
        if queries > room * kept[-1]:
            kept.append(queries)
    return {queries: f"{queries:,}\n${price * queries:,.2f}" for queries in kept}
