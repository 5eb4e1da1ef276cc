"""These functions write a figure for a view, or a dash if the figure is missing."""

from nlpaudit.report.rate import Rate


def figure(value: float | None, format_spec: str) -> str:
    """Write a number as `format` would."""
    return "-" if value is None else format(value, format_spec)


def share(value: float | None) -> str:
    return figure(value, ".1%")


def p_value(value: float | None) -> str:
    return figure(value, ".2g")


def rate(value: Rate | None) -> str:
    """Write a share with its interval."""
    return "-" if value is None else str(value)
