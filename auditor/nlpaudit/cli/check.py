"""`audit check`."""

from typing import Any

import click

from nlpaudit.checking.settings import CheckSettings
from nlpaudit.cli import options, recall
from nlpaudit.cli.report import destination, output_options
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.report.decision import HIGH, MEDIUM, NOT_MEASURED, RISKS, STALE
from nlpaudit.storage.workspace import Workspace


@click.command("check")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries, best from a log. Labels optional.")
@click.option("--corpus", metavar="FILE", help="Public prose, or 'builtin'. Default: WikiText.")
@options.thief_data_option
@click.option("--base", metavar="MODEL", help="Your model's public base. Default: by its shape.")
@options.listed("--student", "students", "MODEL,...", "The thieves' encoders. Default: by task.")
@options.listed("--budget", "budgets", "N,...", "Queries for each thief. Default: by task.")
@click.option("--fail-on", type=click.Choice([HIGH, MEDIUM]), help="Exit 1 from this rating up.")
@options.listed(
    "--accept", "accepted", "RISK,...", "Risks that --fail-on passes over.", click.Choice(RISKS)
)
@click.option("--fail-above", type=float, metavar="SHARE", help="Exit 1 if a copy agrees more.")
@output_options
@options.model_options
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> int:
    """Run the audit that suits a model, and write the report.

    It rates four risks: copying, spotting a thief, tracing a copy, and fooling. It changes no
    defence. It takes some minutes, and resumes if stopped.

    \b
    Examples:
      audit check model/ --data last-week.jsonl
      audit check --fail-on high --accept copying --out audit.sarif
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress, space = TerminalProgress(), Workspace.at(workspace)
    if flags["out"] == "-":
        raise InputError("Give --out a file. `audit report --out -` prints the report.")
    flags["out"], flags["format"] = destination(flags["out"], flags["format"])
    settings = CheckSettings(**options.take(flags, CheckSettings))
    subject, source = recall.remembered_inputs(model, data, flags, space, progress)
    if source is None:
        raise InputError("The audit is scored on your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.checking.run import check
    report = check(subject, source, settings, workspace=workspace, progress=progress)
    show(report, as_json)
    gated = [own for own in report.decisions if own.risk in settings.gated_risks]
    unknown = [own.risk for own in gated if own.rating in (NOT_MEASURED, STALE)]
    if settings.fail_above is not None and not report.decisions[0].is_rated:
        unknown.append(report.decisions[0].risk)
    if unknown and not report.findings:
        raise TooLittleDataError(
            f"The gate has no current result for {unknown[0]}. The report says what to run."
        )
    return int(bool(report.findings))
