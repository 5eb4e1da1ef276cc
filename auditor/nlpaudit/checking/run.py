"""Runs the audits that suit a model, and rates its four risks."""

from collections.abc import Callable
from pathlib import Path

from nlpaudit.adversarial.run import robustness, writer_folder
from nlpaudit.adversarial.settings import RobustnessSettings
from nlpaudit.checking import report as reporting
from nlpaudit.checking.ratings import is_often_fooled
from nlpaudit.checking.settings import CheckSettings
from nlpaudit.detector.settings import WORDS, DetectorSettings
from nlpaudit.detector.training.run import try_detector
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.decision import COPYING, FOOLING, HIGH, SPOTTING, CheckReport
from nlpaudit.scanning.run import Scan
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.settings import (
    DataLike,
    DataSettings,
    ModelLike,
    ModelSettings,
    PathLike,
    as_data,
    as_model,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.estimate import Pace

_SECONDS_FOR_A_DETECTOR = 15.0
_ATTACKED_ROWS = (30, 45, 65, 100)
"""More rows are attacked only if the first have left the rating open."""
_PASSES_AN_ATTACKED_ROW = 300
"""Measured for word swaps on the benchmarks' sentence victim, in passes of its stand-in."""


def check(
    model: ModelLike,
    data: DataLike,
    settings: CheckSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> CheckReport:
    """Rate the risks of copying, spotting, tracing and fooling. It changes no defence."""
    settings, space = settings or CheckSettings(), Workspace.at(workspace)
    path = Path(settings.out).expanduser() if settings.out else None
    if path:
        reporting.check_replaceable(path)
    skips, findings = _measure(as_model(model), as_data(data), settings, space, progress)
    document = reporting.gather(space)
    if path:
        reporting.write_report(path, reporting.render(document, settings.format))
    findings += [
        f"The risk of {own.risk} is {own.rating}."
        for own in document.decisions
        if own.risk in settings.gated_risks and own.rating in (HIGH, settings.fail_on)
    ]
    return CheckReport(
        model=document.model,
        headline=document.conclusion,
        decisions=list(document.decisions),
        findings=findings,
        report_file=str(path) if path else None,
        notices=[*document.incidents, *document.warnings],
        cautions=list(dict.fromkeys(c for own in document.sections for c in own.cautions)),
        skips=skips,
    )


def _measure(
    subject: ModelSettings,
    source: DataSettings,
    settings: CheckSettings,
    space: Workspace,
    progress: Progress | None,
) -> tuple[list[Skip], list[str]]:
    """Give what could not be measured, and the limits that the scan crossed."""
    shown = progress or Progress()
    shared = "corpus", "thief_data", "students", "base", "budgets", "fail_above"
    scanning = ScanSettings(**{name: getattr(settings, name) for name in shared})
    if writer_folder(subject, shown):
        robustness(subject, source, workspace=space.root, progress=progress)
        return [], []
    scan = Scan(subject, source, scanning, space, progress)
    # A detector that reads only words is nearly as good, and hardly runs the model.
    detecting = DetectorSettings(corpus=settings.corpus, features=(WORDS,))
    steps: dict[str, Callable[[], None]] = {
        SPOTTING: lambda: try_detector(subject, source, detecting, space, shown),
        FOOLING: lambda: _attack(subject, source, space, shown),
    }
    skips = []
    with shown.job("Checking the model", _estimate(scan) if progress else {}) as begin:
        shown.result(f"1 of 3: {COPYING}")
        findings = scan.run().findings
        for number, (risk, step) in enumerate(steps.items(), 2):
            begin(risk)
            shown.result(f"{number} of 3: {risk}")
            try:
                step()
            except (InputError, TooLittleDataError) as error:
                skips.append(Skip(risk, str(error)))
    return skips, list(findings)


def _attack(
    subject: ModelSettings, source: DataSettings, space: Workspace, progress: Progress
) -> None:
    each_once = Notices(progress)
    for rows in _ATTACKED_ROWS:
        asked = RobustnessSettings(limit=rows)
        report = robustness(subject, source, asked, workspace=space.root, progress=each_once)
        if is_often_fooled(report):
            return


def _estimate(scan: Scan) -> dict[str, float]:
    pace = Pace(scan.simulation)
    return {
        COPYING: scan.seconds(pace),
        SPOTTING: _SECONDS_FOR_A_DETECTOR,
        FOOLING: _ATTACKED_ROWS[0] * _PASSES_AN_ATTACKED_ROW * pace.model,
    }
