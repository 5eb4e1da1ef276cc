"""The gates say whether a scan crosses `--fail-above` or `--baseline`. Both count every thief."""

from collections.abc import Sequence
from pathlib import Path

from nlpaudit.data.corpus import NamedCorpus
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.scanning.evaluation import EvaluationSet
from nlpaudit.scanning.plan import Plan
from nlpaudit.scanning.result import Run, ScanReport
from nlpaudit.storage.files import Format, validated
from nlpaudit.storage.upgrades.reports import upgrade_report
from nlpaudit.thieves.outcome import Quality

_BASELINE_FORMAT = Format(
    "a scan report",
    ScanReport.schema_version,
    upgrade_report,
    fix="Give --baseline the output of `audit scan --json`.",
)
_COMPARED = ("answers", "decimals", "epochs", "learning_rate", "rebalance", "refused", "topic")
"""If the baseline differs in one of these settings, it is still used, but with a caution."""


def read_baseline(
    plan: Plan, evaluation: EvaluationSet, corpus: NamedCorpus, progress: Progress
) -> list[Run] | None:
    """Return those runs of the --baseline report that this scan may repeat, or None without one."""
    if not plan.settings.baseline:
        return None
    path = Path(plan.settings.baseline).expanduser()
    saved = _BASELINE_FORMAT.read(path)
    try:
        report = validated(ScanReport, saved)
        changed = [key for key in _COMPARED if report.settings[key] != vars(plan.settings)[key]]
    except (KeyError, ValueError):
        raise InputError(f"{path} is not a scan report. {_BASELINE_FORMAT.fix}") from None
    if report.evaluation.fingerprint != evaluation.summary.fingerprint:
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
    planned = {
        (trial.name, trial.budget, trial.training.student, trial.training.method)
        for trial in plan.trials
    }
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
    """Return a sentence for each gate that the runs cross."""
    crossed = []
    highest = max(run.agreement.value for run in runs)
    if fail_above is not None and highest > fail_above:
        crossed.append(f"Agreement reached {highest:.1%}, above the limit of {fail_above:.1%}.")
    if baseline:
        rise = _rise_over_baseline(runs, baseline)
        if rise:
            crossed.append(rise)
    return crossed


def _rise_over_baseline(runs: Sequence[Run], baseline: Sequence[Run]) -> str | None:
    """Describe the rise if the best copy lies above the interval of every baseline copy.

    The measure is macro F1 if both scans had a rare class, and otherwise agreement.
    """
    has_same_measure = runs[0].quality.measure == baseline[0].quality.measure

    def comparable_quality(run: Run) -> Quality:
        if has_same_measure:
            return run.quality
        return Quality.of("agreement", run.agreement, 0)

    best_run = max(runs, key=lambda run: comparable_quality(run).score.value)
    best = comparable_quality(best_run)
    limit = max(comparable_quality(run).score.high for run in baseline)
    if best.score.value <= limit:
        return None
    # `str.capitalize` would lower the F of "macro F1".
    measure = best.measure[0].upper() + best.measure[1:]
    text = (
        f"{measure} rose to {best.score.value:.1%}, beyond the baseline's interval, which ends at "
        f"{limit:.1%}."
    )
    if _setting(best_run) not in map(_setting, baseline):
        text += " The baseline did not play that thief: if only the flags changed, make a new one."
    return text


def _setting(run: Run) -> tuple[str, int, str, str]:
    """Return what must match for a run of one scan to count as a repeat in another."""
    return run.attack, run.budget, run.student, run.method
