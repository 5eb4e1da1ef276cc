"""`audit drill`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.protection.drill.settings import DEFENCES, PRESETS, DrillSettings
from nlpaudit.protection.drill_result import UNCLEAR
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.thief import METHODS, WORDS


@click.command("drill")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries: the honest customer, and the exam.")
@click.option("--preset", type=click.Choice(PRESETS), help="Default: quick.")
@options.listed("--thief", "thieves", "T,...", ", ".join(WORDS) + ". Join them with +.")
@options.listed("--defence", "defences", "D,...", ", ".join(DEFENCES) + ".")
@click.option("--budget", type=int, help="Each thief's queries. Default: 4000; thorough, 16000.")
@click.option("--rate", type=float, help="Of marks. Default: raised to fit the budget.")
@click.option("--signature", type=float, metavar="SHIFT", help="Default: yours, or 0.03.")
@click.option(
    "--student",
    metavar="MODEL",
    help="The thieves' encoder. Default: BERT-tiny; for a probe, the scan's.",
)
@click.option("--method", type=click.Choice(METHODS), help="How they train. Default: finetune.")
@click.option("--base", metavar="MODEL", help="Your model's public base. Default: by its shape.")
@click.option("--epochs", type=int, help="Default: 3.")
@click.option("--corpus", metavar="FILE", help="Their prose, or 'builtin'. Default: WikiText.")
@options.thief_data_option
@click.option("--limit", type=int, help="The most rows of --data to use. Default: 1000.")
@click.option("--seed", type=int, help="Of the queries, the key and the training. Default: 0.")
@click.option("--fail-above", type=float, metavar="SHARE", help="Exit 1 if a better copy escapes.")
@options.compute_options
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> int:
    """Run simulated thieves against your defences, and against others.

    They go through the guard that `audit serve` uses, on a scratch key and ledger. The default
    takes 15 minutes or more on 2 cores, and resumes if stopped.

    \b
    Examples:
      audit drill model/ --data dev.csv
      audit drill --thief scan,fluent+labels+drop-hard
      audit drill --thief wiki,evasive --defence configured --fail-above 0.7
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress, settings = TerminalProgress(), DrillSettings(**options.take(flags, DrillSettings))
    space = Workspace.at(workspace)
    subject, source = recall.remembered_inputs(model, data, flags, space, progress)
    if source is None:
        raise InputError("A drill measures what your real queries would suffer. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.protection.drill.run import drill

    report = drill(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
    unclear = any(cell.outcome == UNCLEAR for cell in report.cells)
    if unclear and settings.fail_above is not None and not report.findings:
        raise TooLittleDataError(report.headline)
    return int(bool(report.findings))
