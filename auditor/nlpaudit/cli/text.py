"""Keeps text from users' files and models from acting on the terminal."""

import json
import unicodedata

import click

_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE or char in _REORDERING else char
        for char in text
    )


def say(line: str, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_json(document: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(document, indent=indent, allow_nan=False))
