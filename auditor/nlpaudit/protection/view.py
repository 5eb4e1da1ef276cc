"""This module lays out the result of `audit protect`, for the terminal and for the page."""

from dataclasses import replace

from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.blocks import Headline, Paragraph, Table, View
from nlpaudit.report.cells import figure, share
from nlpaudit.report.lists import next_steps, skips
from nlpaudit.thieves.outcome import MACRO_F1


def protect_view(report: ProtectReport) -> View:
    """Show which thefts are traced, and what honest customers pay for that."""
    quality = report.thefts[0].quality if report.thefts else None
    measure = "Macro F1" if quality and quality.measure == MACRO_F1 else "Agrees"
    baseline = quality.baseline if quality else report.majority_baseline
    how_to_read = (
        "Each thief trains a copy on a public encoder, under one trial key after another until "
        "the result is settled. Keys counts those under which `audit watermark verify` finds "
        "the copy. A traced thief tries again with fewer queries. Always giving one answer "
        f"scores {baseline:.1%}."
    )
    return [
        Headline(report.headline),
        Paragraph(report.promise),
        _thefts(report, measure),
        Paragraph(how_to_read),
        _costs(report),
        _changed_decisions(report),
        _higher_limits(report),
        skips(report),
        # These steps are for whoever has just switched the defences on.
        replace(next_steps(report.next_steps), is_detail=True),
    ]


def _thefts(report: ProtectReport, measure: str) -> Table:
    rows = []
    for thief, theft in report.largest_thefts.items():
        traced_from = report.traced_from.get(thief)
        score = theft.quality.score if theft.quality else theft.agreement
        result = f"traced from {traced_from:,}" if traced_from else theft.result
        row = {
            "Thief": theft.description,
            "Queries": f"{theft.queries:,}",
            measure: share(score.value),
            "Keys": f"{theft.traced} of {theft.keys}",
            "Result": result,
        }
        rows.append(row)
    return Table("Thefts", rows, word_columns=("Result",))


def _costs(report: ProtectReport) -> Table:
    rows = [
        {
            "Honest customer": customer.name,
            f"Change in {report.what_changes}": share(customer.changed.value),
            "Mean shift": f"{customer.mean_shift:.3f}",
            "Largest": figure(customer.largest_move, ".3f"),
        }
        for customer in report.customers
    ]
    return Table("What the signature costs", rows)


def _changed_decisions(report: ProtectReport) -> Table:
    rows_by_threshold: dict[str, dict[str, str]] = {}
    for customer in report.customers:
        for threshold, changed in customer.changed_decisions.items():
            row = rows_by_threshold.setdefault(threshold, {"Threshold": threshold})
            row[customer.name] = share(changed)
    return Table("Decisions that change", list(rows_by_threshold.values()))


def _higher_limits(report: ProtectReport) -> Table:
    rows = [
        {
            "--max-move": f"{limit.max_move:g}",
            "--max-shift": f"{limit.max_shift:g}",
            "Mean shift": f"{limit.paid.mean_shift:.3f}",
            "Queries": f"{limit.theft.queries:,}",
            "Keys": f"{limit.theft.traced} of {limit.theft.keys}",
        }
        for limit in report.higher_limits
    ]
    thief = report.higher_limits[0].theft.description if rows else ""
    return Table(f"Higher limits, against: {thief}", rows)
