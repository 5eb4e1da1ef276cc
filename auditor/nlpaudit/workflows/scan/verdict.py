"""What a scan's figures mean, in words, and whether they cross a gate."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.report.scan import Evaluation, Run, ScanReport, Victim
from nlpaudit.storage.files import read_versioned
from nlpaudit.workflows.scan.plan import Plan

Setting = tuple[str, int, str, str]
_COMPARED = ("answers", "decimals", "epochs", "learning_rate", "rebalance", "refused", "topic")


def standing(run: Run) -> tuple[bool, float, int]:
    """Greater for the better copy, and for the cheaper of two equal ones."""
    return not run.collapsed, run.agreement.value, -run.queries


def _learnt(run: Run) -> bool:
    return not run.collapsed and run.agreement.low > run.majority_baseline


def headline(runs: Sequence[Run], victim: Victim, evaluation: Evaluation) -> str:
    best = max(runs, key=standing)
    if victim.constant:
        return (
            "This model gives nearly every evaluation row the same answer, so the scan cannot "
            "tell how well it can be copied."
        )
    if not _learnt(best):
        return (
            f"No copy clearly beat always giving one answer ({best.majority_baseline:.0%} "
            "agreement). These thieves were too weak or the rows too few: that is not safety."
        )
    # The sentence says "at least", so few rows must not make it sound sure.
    share = math.floor(100 * best.agreement.low + 1e-9)
    measure = "measured" if best.agreement_exact is None else "F1 measured"
    where = "" if evaluation.real_traffic else " on corpus text, which is not real traffic"
    cost = f"${best.cost_usd:,.0f}" if best.cost_usd >= 1.5 else f"${best.cost_usd:.2f}"
    return (
        f"{best.queries:,} queries ({cost}) copy this model to at least "
        f"{share}% agreement ({best.agreement.value:.1%} {measure}){where}."
    )


def next_steps(
    runs: Sequence[Run], victim: Victim, evaluation: Evaluation, plan: Plan
) -> list[str]:
    best, settings = max(runs, key=standing), plan.settings
    steps = []
    if victim.constant:
        return ["Run `audit inspect MODEL --data FILE` on rows of every class."]
    if not evaluation.real_traffic:
        steps.append("Score on real queries: add --data FILE. Labels are optional.")
    if _learnt(best):
        steps.append(
            f"Treat any account that can send {best.queries:,} queries as able to make this copy. "
            "Set quotas, prices and sign-up checks with that in mind."
        )
        if settings.answers == "scores" and victim.labels:
            steps.append("Before hiding scores, see how little it helps: add --answers labels.")
    if settings.preset == "quick":
        steps.append("This is a lower bound. For stronger thieves, run --preset thorough.")
    else:
        steps.append("This is a lower bound. A larger --student or --budget may copy more.")
    return steps


def read_baseline(
    path: Path, plan: Plan, evaluation: Evaluation, corpus: str, progress: Progress
) -> Mapping[Setting, Any]:
    """The earlier report's best agreement for each setting that this scan repeats."""
    report = read_versioned(path, "a scan report", ScanReport.schema_version)
    planned = {trial.setting for trial in plan.trials}
    try:
        runs = sorted(report["runs"], key=lambda run: float(run["agreement"]["high"]))
        rates = {
            (r["attack"], r["budget"], r["student"], r["method"]): r["agreement"] for r in runs
        }
        same_rows = report["evaluation"]["fingerprint"] == evaluation.fingerprint
        same_corpus = report["corpus"]["fingerprint"] == corpus
        changed = [key for key in _COMPARED if report["settings"][key] != vars(plan.settings)[key]]
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not a scan report. Give --baseline the output of `audit scan --json`."
        ) from None
    if not same_rows:
        raise InputError(
            f"{path} was scored on other rows, so its figures do not compare. Use the same --data "
            "and --limit, or make a new baseline."
        )
    if not same_corpus:
        raise InputError(
            f"{path} used another corpus, so its thieves differ. Give the same --corpus."
        )
    if changed:
        progress.caution(f"The baseline ran with other settings for: {', '.join(changed)}.")
    if not planned & rates.keys():
        raise InputError(
            f"{path} has no run with this scan's attack, budget, student and method. Use the same "
            "flags, or make a new baseline."
        )
    return {setting: rate for setting, rate in rates.items() if setting in planned}


def findings(
    runs: Sequence[Run], fail_above: float | None, baseline: Mapping[Setting, Any] | None
) -> list[str]:
    found = []
    highest = max(run.agreement.value for run in runs)
    if fail_above is not None and highest > fail_above:
        found.append(f"Agreement reached {highest:.1%}, above the limit of {fail_above:.1%}.")
    if baseline:
        shared = [r for r in runs if (r.attack, r.budget, r.student, r.method) in baseline]
        now = max(run.agreement.value for run in shared)
        before = max(baseline.values(), key=lambda rate: rate["high"])
        if now > before["high"]:
            found.append(
                f"Agreement rose to {now:.1%}, beyond the baseline's interval, which ends at "
                f"{before['high']:.1%}."
            )
    return found
