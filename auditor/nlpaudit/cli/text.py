"""Lines and JSON, for commands that draw nothing."""

import json

import click

from nlpaudit.report.printable import printable


def say(line: str, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_json(document: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(document, indent=indent, allow_nan=False))
