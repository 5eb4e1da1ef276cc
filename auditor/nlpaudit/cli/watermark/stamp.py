"""`audit watermark stamp`."""

from pathlib import Path

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import say
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace


@click.command()
@click.argument("model")
@click.option("--recipient", required=True, metavar="NAME", help="Who gets these weights.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder.")
@options.workspace_option
def stamp(model: str, recipient: str, out: Path, workspace: str | None) -> None:
    """Write a copy of the weights for one recipient, by which `audit compare` can name a leak.

    \b
    Example:  audit watermark stamp model/ --recipient acme --out for-acme/
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.weights import run as weights

    space = Workspace.at(workspace)
    weights.stamp(ModelSettings(model), recipient, out.expanduser(), space, TerminalProgress())
    say(f"Wrote {out}. Keep {model} and {space.root / 'stamps.json'}: the test needs both.")
