"""Lines and JSON, for commands that draw nothing."""

import json
from typing import Any

import click

from nlpaudit.report.printable import printable


def say(line: str, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_gated(report: Any) -> None:
    """A report as JSON. What crossed a gate is said too, since the JSON often goes to a file."""
    print_json(report.to_json())
    for finding in report.findings:
        say(finding, err=True)


def print_json(document: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(document, indent=indent, allow_nan=False))
