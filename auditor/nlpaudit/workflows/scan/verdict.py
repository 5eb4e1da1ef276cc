"""What a scan's figures mean, in words, and whether they cross a gate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.scan import Evaluation, Run, ScanReport
from nlpaudit.storage.files import read_versioned
from nlpaudit.tasks.base import Task
from nlpaudit.workflows.scan.plan import Plan

Setting = tuple[str, int, str, str]
_COMPARED = ("answers", "decimals", "epochs", "learning_rate", "rebalance", "refused", "topic")


def in_words(report: ScanReport, task: Task[Any], notices: Notices) -> ScanReport:
    """With its headline, its next steps and what limits them."""
    best, limit, skips = report.best, report.settings["fail_above"], list(report.skips)
    if _flatters(best):
        missed = sum(rate.value == 0 for rate in best.agreement_by_class.values())
        notices.caution(
            f"Plain agreement ({best.agreement.value:.0%}) flatters the best copy: its macro F1 is "
            f"{best.macro_f1:.0%}, and it never finds {missed} of {len(best.agreement_by_class)} "
            "classes. Judge it by the classes that you sell."
        )
    highest = max(run.agreement.value for run in report.runs)
    if limit is not None and highest > limit and not report.findings:
        notices.caution(
            f"A thief outside the gate reached {highest:.1%}. --gate all counts every copy."
        )
    plain = [run for run in report.runs if run.method != "adapt"]
    if plain and not report.victim.constant and not any(run.learnt for run in plain):
        size = f"{task.paper.train_size:,}"
        skips.append(
            Skip(
                "the paper's thief",
                f"It fine-tunes BERT-large on {size} answers, which this scan could not afford. "
                "The cheaper ones from a plain encoder failed, and it may not: try --preset paper.",
            )
        )
    return replace(
        report,
        headline=headline(report),
        next_steps=next_steps(report),
        skips=skips,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _flatters(run: Run) -> bool:
    return run.macro_f1 is not None and run.macro_f1 < min(0.5, run.agreement.value - 0.2)


def headline(report: ScanReport) -> str:
    best, victim, target = report.best, report.victim, report.target
    if victim.constant:
        return (
            "This model gives nearly every evaluation row the same answer, so the scan cannot "
            "tell how well it can be copied."
        )
    opening = ""
    if target and not target.reached:
        opening = f"No thief reached {target.agreement:.0%}. "
    elif target and target.queries:
        opening = (
            f"The cheapest theft to reach {target.agreement:.0%} takes {target.queries:,} queries. "
        )
    where = "" if report.evaluation.real_traffic else " on corpus text, which is not real traffic"
    if report.is_public:
        own, adds = (
            report.public[0],
            "nothing clear" if report.gain and report.gain.low <= 0 else "little",
        )
        return (
            f"{opening}Anyone can already get this: with no query, {own.model} reaches "
            f"{own.agreement.value:.1%} {victim.agreement_is}{where}. {best.queries:,} queries add "
            f"{adds}: {report.gain}."
        )
    if not best.learnt:
        return (
            f"{opening}No copy clearly beat always giving one answer ({best.majority_baseline:.0%} "
            "agreement). These thieves were too weak or the rows too few: that is not safety."
        )
    # The sentence says "at least", so few rows must not make it sound sure.
    share = math.floor(100 * best.agreement.low + 1e-9)
    measure = (
        "measured" if victim.agreement_is == "agreement" else f"{victim.agreement_is} measured"
    )
    cost = f"${best.cost_usd:,.0f}" if best.cost_usd >= 1.5 else f"${best.cost_usd:.2f}"
    text = (
        f"{opening}{best.queries:,} queries ({cost}) copy this model to at least "
        f"{share}% agreement ({best.agreement.value:.1%} {measure}){where}."
    )
    if report.public and report.gain and report.gain.low > 0:
        text += (
            f" They buy what only you have: {report.gain} over the best public model tried, at "
            f"{report.public[0].agreement.value:.1%}."
        )
    return text


def next_steps(report: ScanReport) -> list[str]:
    best, settings, victim = report.best, report.settings, report.victim
    steps = []
    if victim.constant:
        return ["Run `audit inspect MODEL --data FILE` on rows of every class."]
    if not report.evaluation.real_traffic:
        steps.append("Score on real queries: add --data FILE. Labels are optional.")
    if report.is_public:
        steps.append(
            "Check that on your own traffic: a public model may have been trained on a public "
            "benchmark. If it holds, there is little to steal, and little for a watermark to trace."
        )
    elif best.learnt:
        steps.append(
            f"Treat any account that can send {best.queries:,} queries as able to make this copy. "
            "Set quotas, prices and sign-up checks with that in mind."
        )
        if settings["answers"] == "scores" and best.agreement_by_class:
            steps.append("To see whether hiding scores helps, add --answers labels.")
    if settings["preset"] == "quick":
        steps.append("This is a lower bound. For stronger thieves, run --preset thorough.")
    else:
        steps.append("This is a lower bound. A larger --student or --budget may copy more.")
    return steps


def read_baseline(
    path: Path, plan: Plan, evaluation: Evaluation, corpus: str, progress: Progress
) -> Mapping[Setting, Any]:
    """The earlier report's best agreement for each setting that this scan repeats."""
    report = read_versioned(path, "a scan report", ScanReport.schema_version)
    counted = (trial for trial in plan.trials if not trial.added or plan.settings.gate == "all")
    planned = {trial.setting for trial in counted}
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
