"""`audit train-detector`."""

from typing import Any

import click

from nlpaudit.cli import config, options, recall
from nlpaudit.cli.text import show
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace

_FOR_FITTING = ("corpus", "features", "train_on")


@click.command("train-detector")
@click.argument("model", required=False)
@options.data_option("Your customers' real queries, best from a log. They need no labels.")
@options.from_settings(DetectorSettings)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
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
        flags |= dict.fromkeys(_FOR_FITTING)
        if any(map(config.was_typed, _FOR_FITTING)):
            raise InputError(
                "--recalibrate fits nothing. Leave out --corpus, --features, --train-on."
            )
    settings = DetectorSettings(**options.take(flags, DetectorSettings))
    space = Workspace.at(workspace)
    subject, source = recall.remembered_inputs(model, data, flags, space, progress)
    if source is None:
        raise InputError("The detector learns from your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.detector.training.run import train_detector

    report = train_detector(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
