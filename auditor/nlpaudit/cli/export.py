"""This module defines `audit export`."""

from pathlib import Path
from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import say
from nlpaudit.storage.workspace import Workspace


@click.command("export")
@click.argument("model", required=False)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="The folder to write. It must be new.",
)
@options.model_options
@options.precision_option
@options.workspace_option
def command(model: str | None, out: Path, workspace_dir: str | None, **flags: Any) -> None:
    """Write a model as a folder that can be served with no network and without torch.

    The export has the fingerprint that the model has at that precision, so defences that were set
    up on the one fit the other. The folder holds no keys.

    \b
    Example:  audit export model/ --out bundle/ && audit serve bundle/
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.commands.export import export

    progress = TerminalProgress()
    workspace = Workspace.at(workspace_dir)
    model_settings = recall.remembered_model(model, flags, workspace, progress)
    fingerprint = export(model_settings, out, progress)
    say(f"Wrote {out}, with the fingerprint {fingerprint}.")
    say("Copy it and the workspace to the host, and there run `audit serve` on it.")
