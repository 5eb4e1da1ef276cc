"""This module defines `audit scan`."""

from typing import Any

import click

from nlpaudit.cli import config, options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import TooLittleDataError
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.storage.workspace import Workspace


@click.command("scan")
@click.argument("model", required=False)
@options.data_option(
    "Your customers' real queries, ideally from a log. The copies are scored on them. "
    "Labels are optional."
)
@options.from_settings(ScanSettings)
@options.model_options
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace_dir: str | None, as_json: bool, **flags: Any
) -> int:
    """Measure how cheaply a model can be copied.

    Simulated thieves query MODEL on this machine and train copies on its answers. MODEL is a
    folder, a Hugging Face id or FILE.py:FUNCTION, and never a URL.

    \b
    Examples:
      audit scan model/ --data dev.csv
      audit scan model/ --attack wiki --budget 500,2000 --answers labels
      audit scan model/ --data dev.csv --json --fail-above 0.85
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    if config.was_given("decimals") and not config.was_given("answers"):
        flags["answers"] = "rounded"
    settings = ScanSettings(**options.take(flags, ScanSettings))
    workspace = Workspace.at(workspace_dir)
    model_settings, data_settings = recall.remembered_inputs(
        model, data, flags, workspace, progress
    )
    with progress.stage("Starting"):
        from nlpaudit.scanning.run import scan

    report = scan(
        model_settings, data_settings, settings, workspace=workspace_dir, progress=progress
    )
    show(report, as_json)
    if report.findings:
        return 1
    has_gate = settings.fail_above is not None or bool(settings.baseline)
    if has_gate and report.inconclusive:
        raise TooLittleDataError(
            "Every copy collapsed, so the gate cannot tell. Raise --budget, or change --student."
        )
    return 0
