"""`audit robustness`."""

from typing import Any

import click

from nlpaudit.adversarial.settings import (
    RobustnessSettings,
)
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
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> int:
    """Find inputs that fool your model.

    Unless you give --attack, it runs AddSent on a question-answering model, word swaps on a
    classifier, and Seq2Sick on T5, BART or Marian. If you stop it, the same command resumes it.

    \b
    Examples:
      audit robustness qa-model/ --data squad.json --attack addsent,addany
      audit robustness classifier/ --data dev.csv --via copy/
      audit robustness t5/ --data news.txt --prefix summarize: --goal 1,2
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    settings = RobustnessSettings(**options.take(flags, RobustnessSettings))
    subject, source = recall.remembered_inputs(
        model, data, flags, Workspace.at(workspace), progress
    )
    if source is None:
        raise InputError("Adversarial examples are made from your own rows. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.adversarial.run import robustness

    report = robustness(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
    unmeasured = [result.title for result in report.attacks if not result.success]
    gated = settings.fail_above is not None and not report.findings
    if unmeasured and (gated or len(unmeasured) == len(report.attacks)):
        raise TooLittleDataError(
            f"{unmeasured[0]} could attack no row that the model gets right. Check --data and its "
            "labels, or try another --attack."
        )
    return int(bool(report.findings))
