"""This module defines `audit protect`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.storage.workspace import Workspace


@click.command("protect")
@click.argument("model", required=False)
@options.data_option("Your customers' real queries, ideally from a log. They need no labels.")
@options.from_settings(ProtectSettings)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace_dir: str | None, as_json: bool, **flags: Any
) -> None:
    """Set up a detector and a watermark, test them on simulated thefts, and switch them on.

    The workspace keeps any keys, records and rules that it already has. The command takes some
    minutes. If you stop it, nothing has changed, and the same command resumes it.

    \b
    Examples:
      audit protect model/ --data last-week.jsonl
      audit protect --shadow --keep-threshold 0.8,0.9
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    settings = ProtectSettings(**options.take(flags, ProtectSettings))
    workspace = Workspace.at(workspace_dir)
    model_settings, data_settings = recall.remembered_inputs(
        model, data, flags, workspace, progress
    )
    if data_settings is None:
        raise InputError("The cost to customers is measured on your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.protection.run import protect
    report = protect(
        model_settings, data_settings, settings, workspace=workspace_dir, progress=progress
    )
    show(report, as_json)
