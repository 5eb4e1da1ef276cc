"""These functions make the lists that close most views."""

from collections.abc import Sequence

from nlpaudit.report.base import Report
from nlpaudit.report.blocks import Bullets


def findings(lines: Sequence[str]) -> Bullets:
    """List the limits that were crossed. The page gathers these at its top instead."""
    return Bullets("Findings", lines, is_alarming=True, is_detail=True)


def skips(report: Report) -> Bullets:
    return Bullets("Not measured", [f"{skip.what}: {skip.reason}" for skip in report.skips])


def next_steps(lines: Sequence[str]) -> Bullets:
    return Bullets("What to do next", lines)
