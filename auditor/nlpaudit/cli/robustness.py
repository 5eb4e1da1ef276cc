"""This module defines `audit robustness`."""

from typing import Any

import click

from nlpaudit.adversarial.settings import RobustnessSettings
from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.storage.workspace import Workspace


@click.command("robustness")
@click.argument("model", required=False)
@options.data_option("The rows to make adversarial examples from.")
@options.from_settings(RobustnessSettings)
@options.model_options
@options.precision_option
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace_dir: str | None, as_json: bool, **flags: Any
) -> int:
    """Find inputs that fool your model.

    Unless you give --attack, it disguises the spelling of a classifier's or a tagger's input
    (disguises), swaps words in a classifier's (wordswap), adds a distracting sentence to a
    question's passage (addsent), or changes the input of T5, BART or Marian to steer the output
    (seq2sick). If you stop it, the same command resumes it.

    \b
    Examples:
      audit robustness moderator/ --data comments.csv --attack disguises
      audit robustness qa-model/ --data squad.json --attack addsent,addany
      audit robustness classifier/ --data dev.csv --via copy/
      audit robustness t5/ --data news.txt --prefix summarize: --goal 1,2
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    settings = RobustnessSettings(**options.take(flags, RobustnessSettings))
    workspace = Workspace.at(workspace_dir)
    model_settings, data_settings = recall.remembered_inputs(
        model, data, flags, workspace, progress
    )
    if data_settings is None:
        raise InputError("Adversarial examples are made from your own rows. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.adversarial.run import robustness

    report = robustness(
        model_settings, data_settings, settings, workspace=workspace_dir, progress=progress
    )
    show(report, as_json)
    unmeasured = [result.title for result in report.attacks if not result.success]
    would_pass_gate = settings.fail_above is not None and not report.findings
    measured_nothing = len(unmeasured) == len(report.attacks)
    if unmeasured and (would_pass_gate or measured_nothing):
        raise TooLittleDataError(
            f"{unmeasured[0]} could attack no row that the model gets right. Check --data and its "
            "labels, or try another --attack."
        )
    return 1 if report.findings else 0
