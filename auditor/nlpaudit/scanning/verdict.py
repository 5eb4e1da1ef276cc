"""What a scan's figures mean, in words."""

import math
from dataclasses import replace
from typing import Any

from nlpaudit.progress import Notices
from nlpaudit.report.base import Skip
from nlpaudit.scanning.result import Run, ScanReport
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.copies import NEEDS, text_needed
from nlpaudit.thieves.outcome import MACRO_F1


def in_words(report: ScanReport, task: Task[Any], notices: Notices) -> ScanReport:
    """With its headline, its next steps and what limits them."""
    skips = list(report.skips)
    plain = [run for run in report.runs if run.method != "adapt"]
    if plain and not report.victim.constant and not any(r.quality.works for r in plain):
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
    quality = best.quality
    if not quality.works:
        return (
            f"{opening}No working copy was found. The best has {quality}, and always giving one "
            f"answer has {quality.baseline:.0%}. These thieves were too weak or the rows too few: "
            "that is not safety."
        )
    text = f"{opening}{_theft(best, victim.agreement_is)}{where}."
    text += f" That thief has {NEEDS[text_needed(best.approach.source)]}."
    if report.public and report.gain and report.gain.low > 0 and quality.measure != MACRO_F1:
        text += (
            f" They buy what only you have: {report.gain} over the best public model tried, at "
            f"{report.public[0].agreement.value:.1%}."
        )
    return text


def _theft(best: Run, agreement_is: str) -> str:
    quality = best.quality
    # The sentence says "at least", so few rows must not make it sound sure.
    share = math.floor(100 * quality.score.low + 1e-9)
    measured = f"{quality.score.value:.1%} measured"
    if quality.measure == MACRO_F1:
        measured += f", against {quality.baseline:.0%} for one constant answer"
    elif agreement_is != "agreement":
        measured = f"{quality.score.value:.1%} {agreement_is} measured"
    cost = f"${best.cost_usd:,.0f}" if best.cost_usd >= 1.5 else f"${best.cost_usd:.2f}"
    return (
        f"{best.queries:,} queries ({cost}) copy this model to at least {share}% "
        f"{quality.measure} ({measured})"
    )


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
