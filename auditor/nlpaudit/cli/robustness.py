"""`audit robustness`."""

from typing import Any

import click

from nlpaudit.adversarial.settings import (
    ATTACKS,
    LANGUAGE_MODEL,
    POSITIONS,
    RobustnessSettings,
)
from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.storage.workspace import Workspace


@click.command("robustness")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="The rows to attack.")
@options.listed("--attack", "attacks", "A,...", ", ".join(ATTACKS) + ".")
@click.option("--limit", type=int, help="The first rows. Default: 200; for a search, 30.")
@click.option("--via", metavar="MODEL", help="Craft the examples on this model, such as a copy.")
@click.option("--position", type=click.Choice(POSITIONS), help="Of added text. Default: append.")
@click.option("--budget", type=int, help="AddAny's queries for a question. Default: 1000.")
@click.option("--one-answer/--no-one-answer", help="AddAny sees the best answer and no scores.")
@click.option("--export-candidates", metavar="FILE", help="Write AddSent's sentences as CSV.")
@click.option("--candidates", metavar="FILE", help="Use the approved sentences of that file.")
@options.listed("--goal", "goals", "G,...", "non-overlap, or 1 to 3 random keywords.")
@options.listed("--keywords", "keywords", "W,...", "Words that Seq2Sick is to bring out.")
@click.option("--prefix", help="T5's name of the task, such as 'summarize:'.")
@click.option("--input-tokens", type=int, help="Where Seq2Sick cuts an input. Default: 40.")
@click.option("--steps", type=int, help="Seq2Sick's steps for an input. Default: 200.")
@click.option("--max-change", type=float, metavar="SHARE", help="Of words: 0.3; swaps, 0.15.")
@click.option("--language-model", metavar="MODEL", help=f"Or 'none'. Default: {LANGUAGE_MODEL}.")
@click.option("--sentiment", metavar="MODEL", help="Says whether Seq2Sick keeps the sentiment.")
@click.option("--export", metavar="FILE", help="Write the examples as JSON Lines, for training.")
@click.option("--seed", type=int, help="Default: 0.")
@click.option("--fail-above", type=float, metavar="SHARE", help="Exit 1 if more attacks succeed.")
@options.model_options
@options.precision_option
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> int:
    """Find inputs that fool your model.

    The default is AddSent for question answering, word swaps for a classifier, and Seq2Sick for
    T5, BART or Marian. A run that is stopped resumes.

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
