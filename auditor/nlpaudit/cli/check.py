"""This module defines `audit check`."""

from typing import Any

import click

from nlpaudit.checking.settings import CheckSettings
from nlpaudit.cli import options, recall
from nlpaudit.cli.report import destination
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.report.decision import LEAKING, CheckReport
from nlpaudit.storage.workspace import Workspace


@click.command("check")
@click.argument("model", required=False)
@options.data_option("Your customers' real queries, ideally from a log. Labels are optional.")
@options.from_settings(CheckSettings)
@options.model_options
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace_dir: str | None, as_json: bool, **flags: Any
) -> int:
    """Audit a model for theft and for adversarial inputs, and write the report.

    It rates five risks: how cheaply the model can be copied, whether you could spot a thief,
    whether you could trace a copy, how easily the model is fooled, and, with --members and
    --non-members, whether it gives away its training rows. It changes no defence. It takes some
    minutes. If you stop it, the same command resumes it.

    \b
    Examples:
      audit check model/ --data last-week.jsonl
      audit check --fail-on high --accept copying --out audit.sarif
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    workspace = Workspace.at(workspace_dir)
    if flags["out"] == "-":
        raise InputError("Give --out a file. `audit report --out -` prints the report.")
    flags["out"], flags["format"] = destination(flags["out"], flags["format"])
    settings = CheckSettings(**options.take(flags, CheckSettings))
    model_settings, data_settings = recall.remembered_inputs(
        model, data, flags, workspace, progress
    )
    if data_settings is None:
        raise InputError("The audit is scored on your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.checking.run import check
    report = check(
        model_settings, data_settings, settings, workspace=workspace_dir, progress=progress
    )
    show(report, as_json)
    if report.findings:
        return 1
    unrated = _unrated_gates(report, settings)
    if unrated:
        raise TooLittleDataError(
            f"The gate has no current result for {unrated[0]}. The report says what to run."
        )
    return 0


def _unrated_gates(report: CheckReport, settings: CheckSettings) -> list[str]:
    """List the risks that --fail-on or --fail-above must judge, and that have no current result."""
    risks = [
        decision.risk
        for decision in report.decisions
        if decision.risk in settings.gated_risks and decision.lacks_a_result
    ]
    if LEAKING in risks and settings.members is None:
        # This risk is measured only on request, so a gate without the files does not wait for it.
        risks.remove(LEAKING)
    # --fail-above judges the first risk, which is copying for any model that can be scanned.
    first = report.decisions[0]
    if settings.fail_above is not None and not first.is_rated:
        risks.append(first.risk)
    return risks
