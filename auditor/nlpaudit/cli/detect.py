"""This module defines `audit detect`."""

from dataclasses import asdict
from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import draw, print_json
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.settings import DataSettings
from nlpaudit.storage.workspace import Workspace


@click.command("detect")
@click.argument("file")
@click.option(
    "--model",
    metavar="MODEL",
    help="The model that the detector was trained for. Without it, the workspace's last "
    "model is used.",
)
@options.from_settings(DetectorSettings, "account_column")
@options.text_column_options
@options.runtime_options
@options.workspace_option
def command(
    file: str,
    model: str | None,
    account_column: str | None,
    workspace_dir: str | None,
    **flags: Any,
) -> None:
    """Replay a log through the detector, and print one JSON line for each query.

    It changes nothing. A summary goes to standard error. If FILE has a column such as account, user
    or customer, the summary also tests each account.

    \b
    Example:  audit detect last-week.jsonl > flags.jsonl
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.detector.files import read_detector
    from nlpaudit.detector.replay import detect

    workspace = Workspace.at(workspace_dir)
    progress = TerminalProgress()
    # This fails at once if there is no detector, before a model is looked for.
    read_detector(workspace)
    data = DataSettings(file, **options.take(flags, DataSettings))
    model_settings = recall.remembered_model(model, flags, workspace, progress)
    report = detect(
        model_settings,
        data,
        account_column=account_column,
        workspace=workspace_dir,
        progress=progress,
    )
    skipped = {"flagged": None, "score": None, "skipped": "no text"}
    for row in report.rows:
        line = asdict(row) if row else skipped
        print_json(line, indent=None)
    draw(report.view(), err=True)
