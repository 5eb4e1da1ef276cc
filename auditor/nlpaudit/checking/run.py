"""This module runs `audit check`: a scan, a trial detector and attacks, then the ratings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nlpaudit.adversarial.run import robustness, seq2seq_folder
from nlpaudit.adversarial.settings import DISGUISES, RobustnessSettings
from nlpaudit.checking import report as reporting
from nlpaudit.checking.ratings import is_often_fooled
from nlpaudit.checking.settings import CheckSettings
from nlpaudit.detector.settings import WORDS, DetectorSettings
from nlpaudit.detector.training.run import try_detector
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.exposure.run import privacy
from nlpaudit.exposure.settings import ROWS, PrivacySettings
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.decision import COPYING, FOOLING, HIGH, LEAKING, SPOTTING, CheckReport
from nlpaudit.scanning.run import Scan
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.settings import (
    DataLike,
    DataSettings,
    ModelLike,
    ModelSettings,
    PathLike,
    as_data,
    as_file,
    as_model,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.estimate import Pace

_SECONDS_FOR_A_DETECTOR = 15.0
"""This rough figure feeds only the estimate of time that the user is shown."""
_ATTACKED_ROWS = (30, 45, 65, 100)
"""The attacks run on this many rows in turn, and stop once the rating is clearly high.

The sizes are a judgement: more rows narrow the interval, and each costs hundreds of model passes.
"""
_PASSES_PER_ATTACKED_ROW = 300
"""This is the cost of attacking one row, in passes of the model, for the estimate of time.

It was measured for word swaps on the benchmarks' sentence classifier.
"""


def check(
    model: ModelLike,
    data: DataLike,
    settings: CheckSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> CheckReport:
    """Rate the risks of copying, spotting, tracing, fooling and leaking, and change no defence."""
    settings = settings or CheckSettings()
    folder = Workspace.at(workspace)
    path = Path(settings.out).expanduser() if settings.out else None
    if path:
        reporting.check_replaceable(path)
    skips, findings = _measure(as_model(model), as_data(data), settings, folder, progress)
    document = reporting.gather(folder)
    if path:
        reporting.write_report(path, reporting.render(document, settings.format))
    for decision in document.decisions:
        if decision.risk in settings.gated_risks and decision.rating in (HIGH, settings.fail_on):
            findings.append(f"The risk of {decision.risk} is {decision.rating}.")
    return CheckReport(
        model=document.model,
        headline=document.conclusion,
        decisions=list(document.decisions),
        findings=findings,
        report_file=str(path) if path else None,
        notices=[*document.incidents, *document.warnings],
        cautions=document.cautions,
        skips=skips,
    )


def _measure(
    model: ModelSettings,
    data: DataSettings,
    settings: CheckSettings,
    workspace: Workspace,
    progress: Progress | None,
) -> tuple[list[Skip], list[str]]:
    """Run the audits, each of which saves its result in the workspace.

    Return what could not be measured, and the limits that the scan crossed.
    """
    display = progress or Progress()
    scan_settings = ScanSettings(
        corpus=settings.corpus,
        thief_data=settings.thief_data,
        students=settings.students,
        base=settings.base,
        budgets=settings.budgets,
        fail_above=settings.fail_above,
    )
    if seq2seq_folder(model, display):
        # A model that writes text can only be attacked, and not scanned or protected.
        robustness(model, data, workspace=workspace.root, progress=progress)
        return [], []

    scan = Scan(model, data, scan_settings, workspace, progress)
    # A detector that reads only words is nearly as good, and hardly runs the model.
    detector_settings = DetectorSettings(corpus=settings.corpus, features=(WORDS,))
    later_steps: dict[str, Callable[[], None]] = {
        SPOTTING: lambda: try_detector(model, data, detector_settings, workspace, display),
        FOOLING: lambda: _attack(model, data, settings, workspace, display),
    }
    if settings.members is not None:
        later_steps[LEAKING] = lambda: _test_privacy(model, data, settings, workspace, display)
    step_count = 1 + len(later_steps)
    # Estimating takes time itself, so it is done only when someone is watching.
    seconds = _estimate_seconds(scan, LEAKING in later_steps) if progress else {}
    skips = []
    with display.job("Checking the model", seconds) as begin:
        display.result(f"1 of {step_count}: {COPYING}")
        findings = scan.run().findings
        for number, (risk, step) in enumerate(later_steps.items(), start=2):
            begin(risk)
            display.result(f"{number} of {step_count}: {risk}")
            try:
                step()
            except (InputError, TooLittleDataError) as error:
                skips.append(Skip(risk, str(error)))
    return skips, list(findings)


def _attack(
    model: ModelSettings,
    data: DataSettings,
    settings: CheckSettings,
    workspace: Workspace,
    progress: Progress,
) -> None:
    """Try the disguises, then all attacks on more and more rows, until the risk is clearly high."""
    # Each round would give the same notices again, and this shows each only once.
    notices = Notices(progress)

    def is_clearly_high(attacks: Sequence[str], rows: int) -> bool:
        asked = RobustnessSettings(
            attacks=attacks, limit=rows, flagged=settings.flagged, normalize=settings.normalize
        )
        report = robustness(model, data, asked, workspace=workspace.root, progress=notices)
        return is_often_fooled(report)

    # The disguises do not fit every model or file. Any other fault comes up again below.
    with suppress(InputError, TooLittleDataError):
        if is_clearly_high(DISGUISES, _ATTACKED_ROWS[0]):
            return
    for rows in _ATTACKED_ROWS:
        if is_clearly_high((), rows):
            return


def _test_privacy(
    model: ModelSettings,
    data: DataSettings,
    settings: CheckSettings,
    workspace: Workspace,
    progress: Progress,
) -> None:
    """Run `audit privacy`. Its files are read by the column flags of the data, if those fit."""
    files = [settings.members, settings.non_members]
    with_same_columns = [
        file if isinstance(file, DataSettings) else replace(data, path=as_file(file))
        for file in files
    ]
    student = settings.students[0] if settings.students else None
    asked = PrivacySettings(student=student, corpus=settings.corpus)
    test = partial(privacy, model, settings=asked, workspace=workspace.root, progress=progress)
    try:
        test(*with_same_columns)
    except InputError:
        # The data is often a log, whose columns are not those of a training set.
        test(*files)


def _estimate_seconds(scan: Scan, tests_privacy: bool) -> dict[str, float]:
    pace = Pace(scan.simulation)
    seconds = {
        COPYING: scan.seconds(pace),
        SPOTTING: _SECONDS_FOR_A_DETECTOR,
        FOOLING: _ATTACKED_ROWS[0] * _PASSES_PER_ATTACKED_ROW * pace.model,
    }
    if tests_privacy:
        seconds[LEAKING] = 2 * ROWS * pace.model
    return seconds
