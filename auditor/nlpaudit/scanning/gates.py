"""Says whether a scan crosses `--fail-above` or `--baseline`. Both count every thief."""

from collections.abc import Sequence
from pathlib import Path

from nlpaudit.data.corpus import NamedCorpus
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.scanning.evaluation import Exam
from nlpaudit.scanning.plan import Plan
from nlpaudit.scanning.result import Run, ScanReport
from nlpaudit.storage.files import Format, typed
from nlpaudit.storage.upgrades.reports import upgrade_report
from nlpaudit.thieves.outcome import Quality

_BASELINE_FORMAT = Format(
    "a scan report",
    ScanReport.schema_version,
    upgrade_report,
    fix="Give --baseline the output of `audit scan --json`.",
)
_COMPARED = ("answers", "decimals", "epochs", "learning_rate", "rebalance", "refused", "topic")


def read_baseline(
    plan: Plan, exam: Exam, corpus: NamedCorpus, progress: Progress
) -> list[Run] | None:
    """Give the earlier report's runs that this scan may repeat."""
    if not plan.settings.baseline:
        return None
    path = Path(plan.settings.baseline).expanduser()
    saved = _BASELINE_FORMAT.read(path)
    try:
        report = typed(ScanReport, saved)
        changed = [key for key in _COMPARED if report.settings[key] != vars(plan.settings)[key]]
    except (KeyError, ValueError):
        raise InputError(f"{path} is not a scan report. {_BASELINE_FORMAT.fix}") from None
    if report.evaluation.fingerprint != exam.source.fingerprint:
        raise InputError(
            f"{path} was scored on other rows, so its figures do not compare. Use the same --data "
            "and --limit, or make a new baseline."
        )
    if report.corpus.fingerprint != corpus.fingerprint:
        raise InputError(
            f"{path} used another corpus, so its thieves differ. Give the same --corpus."
        )
    if changed:
        progress.caution(f"The baseline ran with other settings for: {', '.join(changed)}.")
    planned = {(t.name, t.budget, t.training.student, t.training.method) for t in plan.trials}
    shared = [run for run in report.runs if _setting(run) in planned]
    if not shared:
        raise InputError(
            f"{path} has no run with this scan's attack, budget, student and method. Use the same "
            "flags, or make a new baseline."
        )
    return shared


def findings(
    runs: Sequence[Run], fail_above: float | None, baseline: Sequence[Run] | None
) -> list[str]:
    found = []
    highest = max(run.agreement.value for run in runs)
    if fail_above is not None and highest > fail_above:
        found.append(f"Agreement reached {highest:.1%}, above the limit of {fail_above:.1%}.")
    if baseline and (rise := _rise(runs, baseline)):
        found.append(rise)
    return found


def _rise(runs: Sequence[Run], baseline: Sequence[Run]) -> str | None:
    """Compare the best copies, by macro F1 if both scans had a rare class."""
    is_one_measure = runs[0].quality.measure == baseline[0].quality.measure

    def quality(run: Run) -> Quality:
        return run.quality if is_one_measure else Quality.of("agreement", run.agreement, 0)

    best = max(runs, key=lambda run: quality(run).score.value)
    now, limit = quality(best), max(quality(run).score.high for run in baseline)
    if now.score.value <= limit:
        return None
    text = (
        f"{now.measure[0].upper()}{now.measure[1:]} rose to {now.score.value:.1%}, beyond the "
        f"baseline's interval, which ends at {limit:.1%}."
    )
    if _setting(best) not in map(_setting, baseline):
        text += " The baseline did not play that thief: if only the flags changed, make a new one."
    return text


def _setting(run: Run) -> tuple[str, int, str, str]:
    return run.attack, run.budget, run.student, run.method
