"""This module prints what a command has to say: a line, JSON, or the view of its result."""

import json
from typing import TYPE_CHECKING

import click

from nlpaudit.report.printable import printable

if TYPE_CHECKING:
    from nlpaudit.report.base import Report
    from nlpaudit.report.blocks import View


def say(line: str, err: bool = False) -> None:
    """Print one line, with its control characters spelled out. `err` picks standard error."""
    click.echo(printable(line), err=err)


def show(report: "Report", as_json: bool) -> None:
    """Print a command's result, as its view or as JSON."""
    if not as_json:
        draw(report.view())
        return
    document = report.to_json()
    print_json(document)
    # The JSON often goes to a file, so a crossed limit is also said where it will be seen.
    for finding in document.get("findings", ()):
        say(finding, err=True)


def draw(view: "View", err: bool = False) -> None:
    """Draw a view on standard output, or on standard error."""
    from nlpaudit.cli import drawing  # It loads rich, which `audit --help` does without.

    drawing.draw(view, stderr=err)


def print_json(document: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(document, indent=indent, allow_nan=False))
