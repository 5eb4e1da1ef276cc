"""This module says in words what a scan's figures mean, and what to do next."""

import math
from dataclasses import replace
from typing import Any

from nlpaudit.progress import Notices
from nlpaudit.report.base import Skip
from nlpaudit.scanning.result import Run, ScanReport, Target
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.copies import NEEDS, text_needed
from nlpaudit.thieves.outcome import MACRO_F1

_LEAST_COST_IN_WHOLE_DOLLARS = 1.5


def in_words(report: ScanReport, task: Task[Any], notices: Notices) -> ScanReport:
    """Add the headline, the next steps, and the notices and cautions that qualify them."""
    skips = list(report.skips)
    from_encoders = [run for run in report.runs if run.method != "adapt"]
    all_failed = not any(run.quality.works for run in from_encoders)
    if from_encoders and all_failed and not report.victim.constant:
        reason = (
            f"It fine-tunes BERT-large on {task.paper.train_size:,} answers, which this scan could "
            "not afford. It may succeed where the cheaper thieves with a plain encoder failed. "
            "To play it, run with --preset paper."
        )
        skips.append(Skip("the paper's thief", reason))
    return replace(
        report,
        headline=headline(report),
        next_steps=next_steps(report),
        skips=skips,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def headline(report: ScanReport) -> str:
    """Say how good the best copy is and what it costs, or why the scan cannot tell."""
    if report.victim.constant:
        return (
            "This model gives nearly every evaluation row the same answer, so the scan cannot "
            "tell how well it can be copied."
        )
    if report.is_public:
        finding = _public_model_is_enough(report)
    elif report.best.quality.works:
        finding = _working_copy(report)
    else:
        finding = _no_working_copy(report.best)
    return _target_opening(report.target) + finding


def _target_opening(target: Target | None) -> str:
    """Return the sentence on --target that opens the headline, or nothing."""
    if target and not target.reached:
        return f"No thief reached {target.agreement:.0%}. "
    if target and target.queries:
        return (
            f"The cheapest theft to reach {target.agreement:.0%} takes {target.queries:,} queries. "
        )
    return ""


def _public_model_is_enough(report: ScanReport) -> str:
    public = report.public[0]
    gain_is_unclear = report.gain is not None and report.gain.low <= 0
    how_much = "nothing clear" if gain_is_unclear else "little"
    return (
        f"Anyone can already get this: with no query, {public.model} reaches "
        f"{public.agreement.value:.1%} {report.victim.agreement_is}{_corpus_caveat(report)}. "
        f"{report.best.queries:,} queries add {how_much}: {report.gain}."
    )


def _no_working_copy(best: Run) -> str:
    return (
        f"No working copy was found. The best copy reaches {best.quality}, and always giving the "
        f"same answer reaches {best.quality.baseline:.0%}. These thieves were too weak or the rows "
        "too few, so this does not show that the model is safe."
    )


def _working_copy(report: ScanReport) -> str:
    best = report.best
    text = f"{_theft(best, report.victim.agreement_is)}{_corpus_caveat(report)}."
    text += f" That thief has {NEEDS[text_needed(best.approach.source)]}."
    # The gain is in agreement, so it would mislead beside a figure in macro F1.
    if report.public and report.gain and report.gain.low > 0 and best.quality.measure != MACRO_F1:
        text += (
            f" Its copy is {report.gain} ahead of the best public model that was tried, which "
            f"reaches {report.public[0].agreement.value:.1%} with no query."
        )
    return text


def _corpus_caveat(report: ScanReport) -> str:
    if report.evaluation.real_traffic:
        return ""
    return " on corpus text, which is not real traffic"


def _theft(best: Run, agreement_is: str) -> str:
    """Say what a theft costs, and how good its copy is at least."""
    quality = best.quality
    # The sentence says "at least", so it rounds down the low end of the interval. The small term
    # keeps a floating-point error from turning 57% into 56%.
    least_percent = math.floor(100 * quality.score.low + 1e-9)
    measured = f"{quality.score.value:.1%} measured"
    if quality.measure == MACRO_F1:
        measured += f", against {quality.baseline:.0%} for one constant answer"
    elif agreement_is != "agreement":
        measured = f"{quality.score.value:.1%} {agreement_is} measured"
    if best.cost_usd >= _LEAST_COST_IN_WHOLE_DOLLARS:
        cost = f"${best.cost_usd:,.0f}"
    else:
        cost = f"${best.cost_usd:.2f}"
    return (
        f"{best.queries:,} queries ({cost}) copy this model to at least {least_percent}% "
        f"{quality.measure} ({measured})"
    )


def next_steps(report: ScanReport) -> list[str]:
    """List what the owner should do about the result, and how to make it more certain."""
    if report.victim.constant:
        return ["Run `audit inspect MODEL --data FILE` on rows of every class."]
    best = report.best
    settings = report.settings
    steps = []
    if not report.evaluation.real_traffic:
        steps.append("Score on real queries: add --data FILE. Labels are optional.")
    if report.is_public:
        steps.append(
            "Check the public model on your own traffic, as it may have been trained on a public "
            "benchmark. If it does as well there, your model has little to steal, and a watermark "
            "has little to trace."
        )
    elif best.quality.works:
        steps.append(
            f"Treat any account that can send {report.cheapest.queries:,} queries as able to make "
            "such a copy. `audit keys quota` keeps accounts that you have not vetted below that."
        )
        if settings["answers"] == "scores" and best.agreement_by_class:
            steps.append("To see whether hiding scores helps, add --answers labels.")
    if settings["preset"] == "quick":
        steps.append("This is a lower bound. For stronger thieves, run --preset thorough.")
    else:
        steps.append("This is a lower bound. A larger --student or --budget may copy more.")
    return steps
