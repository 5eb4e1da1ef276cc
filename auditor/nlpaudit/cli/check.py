"""`audit check`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.report import destination, output_options
from nlpaudit.cli.text import print_gated, say
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.progress import Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.decision import HIGH, MEDIUM, NOT_MEASURED, RISKS, STALE, CheckReport
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.workflows.scan.settings import ScanSettings

_ATTACKED_ROWS = 100


@click.command("check")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries, best from a log. Labels optional.")
@click.option("--corpus", metavar="FILE", help="Public prose, or 'builtin'. Default: WikiText.")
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
    model: str | None,
    data: str | None,
    fail_on: str | None,
    accepted: Sequence[str],
    workspace: str | None,
    as_json: bool,
    **flags: Any,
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
    path, format = destination(flags["out"], flags["format"])
    scanning = ScanSettings(**options.take(flags, ScanSettings), gate="all")
    subject, source = recall.remembered_inputs(model, data, flags, space, progress)
    if source is None:
        raise InputError("The audit is scored on your real queries. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.workflows.reporting import run as reporting
    reporting.check_replaceable(path)
    skips, findings = _measure(subject, source, scanning, space, progress)
    document = reporting.gather(space)
    reporting.write_report(path, reporting.render(document, format))

    gated = [own for own in document.decisions if fail_on and own.risk not in accepted]
    report = CheckReport(
        model=document.model,
        headline=document.conclusion,
        decisions=list(document.decisions),
        findings=findings
        + [f"The risk of {d.risk} is {d.rating}." for d in gated if d.rating in (HIGH, fail_on)],
        report_file=str(path),
        notices=[*document.incidents, *document.warnings],
        skips=skips,
    )
    if as_json:
        print_gated(report)
    else:
        _draw(report)
    unknown = [own.risk for own in gated if own.rating in (NOT_MEASURED, STALE)]
    if scanning.fail_above is not None and not document.decisions[0].is_rated:
        unknown.append(document.decisions[0].risk)
    if unknown and not report.findings:
        raise TooLittleDataError(
            f"The gate has no current result for {unknown[0]}. The report says what to run."
        )
    return int(bool(report.findings))


def _measure(
    subject: ModelSettings,
    source: DataSettings,
    scanning: ScanSettings,
    space: Workspace,
    progress: Progress,
) -> tuple[list[Skip], list[str]]:
    """What could not be measured, and the limits that the scan crossed."""
    from nlpaudit.adversarial.settings import RobustnessSettings
    from nlpaudit.detection.settings import DetectorSettings
    from nlpaudit.workflows.detector.training import try_detector
    from nlpaudit.workflows.robustness.run import robustness, writer_folder
    from nlpaudit.workflows.scan.run import scan

    shared: dict[str, Any] = {"workspace": space.root, "progress": progress}
    if writer_folder(subject, progress):
        robustness(subject, source, **shared)
        return [], []
    say("1 of 3: copying it", err=True)
    findings, skips = scan(subject, source, scanning, **shared).findings, []
    detecting = DetectorSettings(corpus=scanning.corpus)
    attacking = RobustnessSettings(limit=_ATTACKED_ROWS)
    steps: dict[str, Callable[[], object]] = {
        "spotting a thief": lambda: try_detector(subject, source, detecting, space, progress),
        "fooling it": lambda: robustness(subject, source, attacking, **shared),
    }
    for number, (what, step) in enumerate(steps.items(), 2):
        say(f"{number} of 3: {what}", err=True)
        try:
            step()
        except (InputError, TooLittleDataError) as error:
            skips.append(Skip(what, str(error)))
    return skips, findings


def _draw(report: CheckReport) -> None:
    from nlpaudit.cli import terminal

    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    for own in report.decisions:
        lines = own.answer, f"What to do: {own.action}"
        terminal.section(out, f"{own.question} {own.label.upper()}", lines)
    terminal.section(out, "Also", report.notices)
    terminal.section(out, "Not run", [f"{skip.what}: {skip.reason}" for skip in report.skips])
    terminal.section(out, "Failed", report.findings)
    out.print()
    out.print(terminal.plain(f"The whole report: {report.report_file}"))
