"""This module defines `audit drill`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.protection.drill.result import UNCLEAR
from nlpaudit.protection.drill.settings import DrillSettings
from nlpaudit.storage.workspace import Workspace


@click.command("drill")
@click.argument("model", required=False)
@options.data_option(
    "Your customers' real queries. They are sent as an honest customer's traffic, and "
    "the copies are scored on them."
)
@options.from_settings(DrillSettings)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace_dir: str | None, as_json: bool, **flags: Any
) -> int:
    """Run simulated thieves against your defences, and against other defences to compare.

    The thieves go through the same guard as the customers of `audit serve`, but with a temporary
    key and ledger. The default drill takes 15 minutes or more on 2 cores. If you stop it, the same
    command resumes it.

    \b
    Examples:
      audit drill model/ --data dev.csv
      audit drill --thief scan,fluent+labels+drop-hard
      audit drill --thief wiki,evasive --defence configured --fail-above 0.7
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    settings = DrillSettings(**options.take(flags, DrillSettings))
    workspace = Workspace.at(workspace_dir)
    model_settings, data_settings = recall.remembered_inputs(
        model, data, flags, workspace, progress
    )
    if data_settings is None:
        raise InputError(
            "A drill measures what the defences cost your real queries. Add --data FILE."
        )
    with progress.stage("Starting"):
        from nlpaudit.protection.drill.run import drill

    report = drill(
        model_settings, data_settings, settings, workspace=workspace_dir, progress=progress
    )
    show(report, as_json)
    unclear = any(cell.outcome == UNCLEAR for cell in report.cells)
    if unclear and settings.fail_above is not None and not report.findings:
        raise TooLittleDataError(report.headline)
    return 1 if report.findings else 0
