"""This module defines `audit train-detector`."""

from typing import Any

import click

from nlpaudit.cli import config, options, recall
from nlpaudit.cli.text import show
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace

_TRAINING_FLAGS = ("corpus", "features", "train_on")
"""These flags choose how a detector is trained, and so have no use with --recalibrate."""


@click.command("train-detector")
@click.argument("model", required=False)
@options.data_option("Your customers' real queries, ideally from a log. They need no labels.")
@options.from_settings(DetectorSettings)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace_dir: str | None, as_json: bool, **flags: Any
) -> None:
    """Train a detector that tells a thief's queries from your real traffic.

    Every guard or server that uses this workspace starts using the detector at once. It only logs
    what it finds, until you choose an action with `audit detector set`.

    \b
    Examples:
      audit train-detector model/ --data last-month.jsonl
      audit train-detector --recalibrate --data this-week.jsonl
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    if flags["recalibrate"]:
        # Values from audit.toml are meant for a training run, so they are dropped, not refused.
        flags |= dict.fromkeys(_TRAINING_FLAGS)
        if any(map(config.was_typed, _TRAINING_FLAGS)):
            raise InputError(
                "--recalibrate fits nothing. Leave out --corpus, --features, --train-on."
            )
    settings = DetectorSettings(**options.take(flags, DetectorSettings))
    workspace = Workspace.at(workspace_dir)
    model_settings, data_settings = recall.remembered_inputs(
        model, data, flags, workspace, progress
    )
    if data_settings is None:
        raise InputError("The detector learns from your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.detector.training.run import train_detector

    report = train_detector(
        model_settings, data_settings, settings, workspace=workspace_dir, progress=progress
    )
    show(report, as_json)
