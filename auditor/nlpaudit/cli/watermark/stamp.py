"""This module defines `audit watermark stamp`."""

from pathlib import Path

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import say
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace


@click.command()
@click.argument("model")
@click.option(
    "--recipient", required=True, metavar="NAME", help="The name of whoever will get these weights."
)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="The folder to write the copy to. It must be new.",
)
@options.workspace_option
def stamp(model: str, recipient: str, out: Path, workspace_dir: str | None) -> None:
    """Write a copy of the weights that is stamped for one recipient.

    The stamp is a faint secret pattern in the weights. If that copy leaks, `audit compare` can
    name the recipient.

    \b
    Example:  audit watermark stamp model/ --recipient acme --out for-acme/
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.weights import run as weights

    workspace = Workspace.at(workspace_dir)
    weights.stamp(ModelSettings(model), recipient, out.expanduser(), workspace, TerminalProgress())
    stamps_file = workspace.root / "stamps.json"
    say(f"Wrote {out}. Keep {model} and {stamps_file}: the test needs both.")
