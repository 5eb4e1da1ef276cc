"""`audit protect`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.storage.workspace import Workspace


@click.command("protect")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries, best from a log. No labels needed.")
@click.option(
    "--max-changed",
    type=float,
    metavar="SHARE",
    help="Of any account's labels, for marks. Default: 0, and 0.003 for question answering.",
)
@options.limit_options
@click.option(
    "--max-shift", type=float, metavar="SHIFT", help="Mean move of a score. Default: 0.03."
)
@click.option("--shadow", is_flag=True, help="Only count, until `audit watermark on`.")
@click.option("--rate", type=float, help="Another name for --max-changed.")
@click.option("--detector/--no-detector", default=True, help="Train one if the model has none.")
@click.option("--corpus", metavar="FILE", help="Public prose, or 'builtin'. Default: WikiText.")
@click.option("--public-data", metavar="FILE", help="Public text of your domain, for the probes.")
@click.option("--other-data", metavar="FILE", help="An honest customer from another domain.")
@options.thief_data_option
@click.option("--student", metavar="MODEL", help="The thieves' encoder. Default: the scan's.")
@click.option("--base", metavar="MODEL", help="Your model's public base. Default: by its shape.")
@click.option("--budget", type=int, help="Each thief's queries. Default: the scan's largest.")
@click.option("--keys", type=int, help="The most trial keys for each theft. Default: 5.")
@click.option(
    "--text-only/--no-text-only", help="Measure as a proxy would guard: with no features."
)
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> None:
    """Measure which thefts a detector and a watermark would trace, then switch them on.

    It keeps the workspace's keys, records and rules. It takes some minutes. If it is stopped,
    nothing has changed, and it resumes.

    \b
    Examples:
      audit protect model/ --data last-week.jsonl
      audit protect --shadow --keep-threshold 0.8,0.9
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress, settings = TerminalProgress(), ProtectSettings(**options.take(flags, ProtectSettings))
    subject, source = recall.remembered_inputs(
        model, data, flags, Workspace.at(workspace), progress
    )
    if source is None:
        raise InputError("The cost to customers is set on your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.protection.run import protect
    report = protect(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
