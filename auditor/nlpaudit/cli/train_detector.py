"""`audit train-detector`."""

from typing import Any

import click

from nlpaudit.cli import config, options, recall
from nlpaudit.cli.text import show
from nlpaudit.detector.settings import TRAINING, DetectorSettings
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace

_FOR_FITTING = ("corpus", "features", "train_on")


@click.command("train-detector")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries, such as a log. No labels needed.")
@click.option("--corpus", metavar="FILE", help="A thief's prose, or 'builtin'. Default: WikiText.")
@click.option("--false-alarms", type=float, metavar="RATE", help="Real queries to flag: 0.01.")
@options.listed("--features", "features", "F,...", "Of logits, last-layer and words. Default: all.")
@options.account_column_option
@click.option("--train-on", type=click.Choice(TRAINING), help="Default: mix. The paper: wiki.")
@click.option("--limit", type=int, help="Real queries to use. Default: 3000; 1500 with passages.")
@click.option("--seed", type=int, help="Default: 0.")
@click.option(
    "--recalibrate/--no-recalibrate", help="Only move the threshold, to fit newer --data."
)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> None:
    """Fit a detector of extraction queries on your real traffic.

    A guard or server that uses this workspace takes it up at once, and only logs what it finds
    until you say otherwise.

    \b
    Examples:
      audit train-detector model/ --data last-month.jsonl
      audit train-detector --recalibrate --data this-week.jsonl
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    if flags["recalibrate"]:
        flags |= dict.fromkeys(filter(config.from_file, _FOR_FITTING))
        if any(flags[name] for name in _FOR_FITTING):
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
