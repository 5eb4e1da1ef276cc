"""`audit check`."""

from typing import Any

import click

from nlpaudit.checking.settings import CheckSettings
from nlpaudit.cli import options, recall
from nlpaudit.cli.report import destination
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.report.decision import NOT_MEASURED, STALE
from nlpaudit.storage.workspace import Workspace


@click.command("check")
@click.argument("model", required=False)
@options.data_option("Your customers' real queries, best from a log. Labels are optional.")
@options.from_settings(CheckSettings)
@options.model_options
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> int:
    """Run the audit that suits a model, and write the report.

    It rates four risks: how cheaply the model can be copied, whether you could spot a thief,
    whether you could trace a copy, and how easily the model is fooled. It changes no defence. It
    takes some minutes. If you stop it, the same command resumes it.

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
