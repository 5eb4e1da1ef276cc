"""`audit protect`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.storage.workspace import Workspace


@click.command("protect")
@click.argument("model", required=False)
@options.data_option("Your customers' real queries, best from a log. They need no labels.")
@options.from_settings(ProtectSettings)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> None:
    """Measure which thefts a detector and a watermark would trace, then switch both on.

    The workspace keeps any keys, records and rules that it already has. The command takes some
    minutes. If you stop it, nothing has changed, and the same command resumes it.

    \b
    Examples:
      audit protect model/ --data last-week.jsonl
      audit protect --shadow --keep-threshold 0.8,0.9
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress, settings = TerminalProgress(), ProtectSettings(**options.take(flags, ProtectSettings))
    subject, source = recall.remembered_inputs(
        model, data, flags, Workspace.at(workspace), progress
    )
    if source is None:
        raise InputError("The cost to customers is set on your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.protection.run import protect
    report = protect(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
