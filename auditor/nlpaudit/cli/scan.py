"""`audit scan`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.options import listed
from nlpaudit.cli.text import show
from nlpaudit.errors import TooLittleDataError
from nlpaudit.scanning.settings import ANSWERS, PRESETS, REFUSED, ScanSettings
from nlpaudit.storage.workspace import Workspace


@click.command("scan")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries, best from a log. Labels optional.")
@click.option("--preset", type=click.Choice(PRESETS), help="Default: quick.")
@click.option(
    "--corpus", metavar="FILE", help="Prose, 'builtin' or 'wikipedia:de'. Default: WikiText."
)
@listed(
    "--attack",
    "attacks",
    "A,...",
    "random, wiki, in-domain, active, search, written; wiki:OPTION=VALUE.",
)
@listed("--budget", "budgets", "N,...", "Queries for each thief: 500,2000, or 0.1x,1x.")
@click.option("--train-size", type=int, help="Your training set's rows: the budget 1x.")
@listed("--student", "students", "MODEL,...", "Encoders, or public models for your task.")
@click.option("--base", metavar="MODEL", help="Your model's public base. Default: by its shape.")
@listed("--method", "methods", "M,...", "probe, logistic, finetune, partial, distill or adapt.")
@listed("--seed", "seeds", "N,...", "Default: 0. Several seeds give a spread.", int)
@click.option("--answers", type=click.Choice(ANSWERS), help="What the API shows. Default: scores.")
@click.option("--decimals", type=int, help="Decimals of rounded scores. Default: 2.")
@click.option("--refused", type=click.Choice(REFUSED), help='What a thief does with "no answer".')
@options.thief_data_option
@click.option(
    "--topic", metavar="TEXT", help="For active, search, written: 'This is a film review.'"
)
@click.option("--writer", metavar="MODEL", help="For written. Default: SmolLM2-135M-Instruct.")
@click.option("--pool", type=int, help="Candidates to pick from. Default: 4 times the budget.")
@listed("--victim-runs", "victim_runs", "MODEL,...", "Other training runs of the same model.")
@click.option("--held-out", type=int, help="Also score on this many WIKI and RANDOM queries.")
@click.option("--limit", type=int, help="The most rows of --data to score on.")
@click.option("--epochs", type=int, help="For partial, finetune and distill.")
@click.option("--learning-rate", type=float, help="Default: by the student's width.")
@click.option(
    "--rebalance/--no-rebalance", default=None, help="Weight classes evenly. Default: on."
)
@click.option(
    "--price", type=float, help="Your dollars for 1,000 units. Default: the paper's 0.93."
)
@click.option("--unit-chars", type=int, help="Characters in a unit; 0 for a query. Default: 1000.")
@click.option("--keep-copy", metavar="DIR", help="Save the best copy. It is a stolen model.")
@click.option("--transfer/--no-transfer", help="Also fool the model with the kept copy's help.")
@click.option(
    "--fail-above", type=float, metavar="SHARE", help="Exit 1 above this agreement: 0.85."
)
@click.option("--baseline", metavar="FILE", help="Exit 1 if clearly worse than this JSON report.")
@click.option("--target", type=float, metavar="SHARE", help="Find the cheapest theft to reach it.")
@options.compute_options
@options.model_options
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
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
    if flags["decimals"] is not None and flags["answers"] is None:
        flags["answers"] = "rounded"
    settings = ScanSettings(**options.take(flags, ScanSettings))
    subject, source = recall.remembered_inputs(
        model, data, flags, Workspace.at(workspace), progress
    )
    with progress.stage("Starting"):
        from nlpaudit.scanning.run import scan

    report = scan(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
    if report.findings:
        return 1
    if report.inconclusive and (settings.fail_above is not None or settings.baseline):
        raise TooLittleDataError(
            "Every copy collapsed, so the gate cannot tell. Raise --budget, or change --student."
        )
    return 0
