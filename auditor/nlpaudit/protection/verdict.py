"""These functions put the results of `audit protect` into words."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from nlpaudit.progress import Progress
from nlpaudit.protection.result import ProtectReport, TheftResult
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.outcome import TRACED, USELESS, keys_needed
from nlpaudit.thieves.thief import SCAN
from nlpaudit.watermark.files import Policy

# These name the two kinds of honest customer whose cost is measured.
REAL = "like --data"
PROSE = "from another domain"
_NOTICEABLE = 0.01
"""A threshold is pointed out if this share of decisions change at it. Less would list them all."""


def queries_to_trace(thefts: Sequence[TheftResult]) -> dict[str, int]:
    """Give the smallest budget from which the likeliest traced thief's copies are all traced.

    That thief is the scan's own, or if its copy does not work, the one with scraped text.
    """
    for name in (SCAN, IN_DOMAIN):
        by_thief = [theft for theft in thefts if theft.thief == name]
        largest_first = sorted(by_thief, key=lambda theft: -theft.queries)
        if not largest_first or largest_first[0].outcome == USELESS:
            continue
        by_scores = list(takewhile(lambda theft: theft.outcome == TRACED, largest_first))
        by_labels = list(takewhile(_is_traced_from_labels, by_scores))
        budgets = {}
        if by_scores:
            budgets["scores"] = by_scores[-1].queries
        if by_labels:
            budgets["labels"] = by_labels[-1].queries
        return budgets
    return {}


def _is_traced_from_labels(theft: TheftResult) -> bool:
    return theft.traced_from_labels >= keys_needed(theft.keys)


def headline(report: ProtectReport) -> str:
    """Say how many thieves are traced, and name the worst one who is not."""
    largest = [theft for theft in report.largest_thefts.values() if theft.outcome != USELESS]
    if not report.thefts:
        return "The defences are set up, but no thief could be played against them."
    if not largest:
        return (
            "Tracing is not measured, as no simulated thief got a working copy. That is not "
            "safety: raise --budget, or give --thief-data."
        )
    traced = [theft for theft in largest if theft.outcome == TRACED]
    text = f"Of {len(largest)} thieves who get a working copy, the watermark traces {len(traced)}."
    if len(largest) == 1:
        result = "traced" if traced else "not traced"
        text = f"One thief gets a working copy, and it is {result}."
    if traced:
        needed = max(report.traced_from[theft.thief] for theft in traced)
        text += f" Tracing holds from {needed:,} queries up."
    if worst := report.worst_escape:
        text += (
            f" The best thief who is not reliably traced ({worst.description}) gets a copy with "
            f"{worst.quality} from {worst.queries:,} queries. You are not protected against it."
        )
    return text


def promise(policy: Policy, task: Task[Any]) -> str:
    """Say what every honest account is promised, whatever it sends."""
    if task.can(Capability.VECTORS):
        cosine = 1 - 2 * policy.strength**2
        if task.can(Capability.SPARSE):
            return (
                "Each vector keeps its length, its zeros and its signs, and a cosine of at least "
                f"{cosine:.4f} with the true one."
            )
        return f"Each vector keeps its length, and a cosine of {cosine:.4f} with the true one."
    marks = f"up to {100 * policy.rate:g}% of each account's answers"
    if not policy.strength:
        return f"This model takes no signature, so its only watermark is marks: {marks} are wrong."
    if task.can(Capability.RANKING):
        protected = "ranking's first place"
    elif task.kind.per_token:
        protected = "entity"
    else:
        protected = "label"
    if policy.rate:
        text = f"Marks change the label of {marks}. Otherwise no score moves"
    else:
        text = f"No honest account has any {protected} changed, and no score moves"
    text += f" by more than {policy.limits.max_move:g}"
    if thresholds := policy.limits.thresholds:
        listed = ", ".join(f"{threshold:g}" for threshold in thresholds)
        text += f" or crosses {listed}"
    if task.can(Capability.RANKING):
        text += ". Below the first place, documents with close scores can change places"
    return f"{text}."


def say_what_is_on(policy: Policy, settings: ProtectSettings, progress: Progress) -> None:
    """Tell the owner what the new policy does that they might not expect."""
    if settings.shadow and policy.mode == "shadow":
        progress.notice("Shadow mode is on: answers go out true until `audit watermark on`.")
    elif policy.mode != "on":
        progress.caution(f"The watermark's mode stays {policy.mode}, so nothing is traced yet.")
    if settings.max_changed and not policy.rate:
        progress.caution("This model takes no marks, so --max-changed buys nothing and stays 0.")
    if policy.rate:
        progress.notice("Marks keep the text of the queries that they select, in the ledger.")
    if not policy.strength:
        progress.caution(
            f"This model has no scores to sign, so marks make {100 * policy.rate:g}% of its "
            "answers wrong. It has no other watermark."
        )


def next_steps(report: ProtectReport, policy: Policy, task: Task[Any]) -> list[str]:
    """List what the owner should do now that the defences are set up."""
    steps = ["Run `audit watermark backup FILE`, and keep that file safe. A test needs it."]
    if policy.mode == "shadow":
        steps.append("Run `audit serve`. `audit watermark status` shows what accounts would see.")
    if policy.mode == "on":
        steps.append("Run `audit serve`.")
    else:
        steps.append("Run `audit watermark on`.")
    steps.append("Run `audit watermark commit`, and publish its digest before any dispute.")
    decisions = report.customers[0].changed_decisions if report.customers else {}
    changing = [threshold for threshold, share in decisions.items() if share >= _NOTICEABLE]
    if changing:
        steps.append(
            f"Up to {max(decisions.values()):.0%} of decisions change at the thresholds "
            f"{', '.join(changing)}. Keep those that your customers use, with --keep-threshold."
        )
    if report.signature and not policy.rate and task.can(Capability.MARKS):
        steps.append(
            "The signature names no account, and misses a thief who sends real text and keeps "
            "only labels. Marks can find one who fine-tunes: see `audit watermark plan`."
        )
    if not report.signature:
        steps.append("Marks show only in a copy that memorised them. See `audit watermark plan`.")
    return steps
