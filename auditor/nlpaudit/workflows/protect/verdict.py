"""What the simulated thefts mean, in words."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from nlpaudit.extraction.thieves import BEST, SCAN
from nlpaudit.progress import Progress
from nlpaudit.report.protect import TRACED, USELESS, ProtectReport, Theft
from nlpaudit.storage.signature_files import SEMANTIC, SIGNER
from nlpaudit.storage.watermark_files import KEYS, POLICY, Policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.workflows.protect.settings import ProtectSettings
from nlpaudit.workflows.protect.thefts import is_reliable

REAL, PROSE = "like --data", "from another domain"
_NOTICEABLE = 0.01
"""The share of changed decisions from which a threshold is pointed out."""


def queries_to_trace(thefts: Sequence[Theft]) -> dict[str, int]:
    """The smallest budget of the scan's thief from which every one that was tried is traced."""
    own = sorted((theft for theft in thefts if theft.thief == SCAN), key=lambda t: -t.queries)
    scores = takewhile(lambda theft: is_reliable(theft.traced, theft.keys), own)
    labels = takewhile(lambda theft: is_reliable(theft.traced_from_labels, theft.keys), own)
    traced = {"scores": list(scores), "labels": list(labels)}
    return {shown: found[-1].queries for shown, found in traced.items() if found}


def headline(report: ProtectReport) -> str:
    own = [theft for theft in report.thefts if theft.thief == SCAN]
    if not own:
        return "The defences are set up, but the scan's thief could not be played against them."
    if needed := report.queries_to_trace.get("scores"):
        text = f"A copy by the scan's thief is traced once it has sent {needed:,} queries."
        if smaller := [t for t in report.escaping if t.thief == SCAN and t.queries < needed]:
            copy = smaller[-1]
            text += f" With {copy.queries:,} it can still take one of {copy.agreement.value:.0%}."
    elif own[-1] in report.escaping:
        text = (
            f"You are not protected against the scan's thief: {own[-1].queries:,} queries buy a "
            f"copy of {own[-1].agreement.value:.0%} agreement that is not reliably traced."
        )
    else:
        text = (
            f"With {own[-1].queries:,} queries the scan's thief gets no useful copy, and none that "
            "is traced. Raise --budget to measure a larger theft."
        )
    largest = report.largest_thefts
    if (best := largest.get(BEST)) and best in report.escaping:
        text += (
            f" With {best.queries:,} queries, the scan's strongest thief takes a copy of "
            f"{best.agreement.value:.0%} that is not reliably traced."
        )
    if others := [theft for theft in largest.values() if theft.thief != SCAN]:
        untraced = [theft for theft in others if theft.outcome != TRACED]
        text += f" {len(untraced)} of {len(others)} other thieves are not reliably traced."
        if weak := sum(theft.outcome == USELESS for theft in untraced):
            text += (
                f" For {weak} of those, the copy is not clearly better than one constant answer. "
                "With a rare class it may still be of use, and a larger --budget shows more."
            )
    return text


def promise(policy: Policy, task: Task[Any]) -> str:
    """Say what every honest account is promised, whatever it sends."""
    if task.can(Capability.VECTORS):
        cosine = 1 - 2 * policy.strength**2
        return f"Each vector keeps its length, and a cosine of {cosine:.4f} with the true one."
    marks = f"up to {100 * policy.rate:g}% of each account's answers"
    if not policy.strength:
        return f"This model takes no signature, so its only watermark is marks: {marks} are wrong."
    kept = "entity" if task.kind.per_token else "label"
    kept = "ranking's first place" if task.can(Capability.RANKING) else kept
    text = f"No honest account has any {kept} changed, and no score moves"
    if policy.rate:
        text = f"Marks change the label of {marks}. Otherwise no score moves"
    text += f" by more than {policy.limits.max_move:g}"
    if thresholds := policy.limits.thresholds:
        text += f" or crosses {', '.join(f'{threshold:g}' for threshold in thresholds)}"
    if task.can(Capability.RANKING):
        text += ". Below the first place, documents with close scores can change places"
    return f"{text}."


def say_what_is_on(policy: Policy, asked: ProtectSettings, progress: Progress) -> None:
    if asked.shadow and policy.mode == "shadow":
        progress.notice("Shadow mode is on: answers go out true until `audit watermark on`.")
    elif policy.mode != "on":
        progress.caution(f"The watermark's mode stays {policy.mode}, so nothing is traced yet.")
    if asked.max_changed and not policy.rate:
        progress.caution("This model takes no marks, so --max-changed buys nothing and stays 0.")
    if policy.rate:
        progress.notice("Marks keep the text of the queries that they select, in the ledger.")
    if not policy.strength:
        progress.caution(
            f"This model has no scores to sign, so marks make {100 * policy.rate:g}% of its "
            "answers wrong. It has no other watermark."
        )


def next_steps(
    report: ProtectReport, policy: Policy, space: Workspace, task: Task[Any]
) -> list[str]:
    kept = [KEYS, POLICY, *([SEMANTIC, SIGNER] if report.signature else [])]
    steps = [f"Back up {', '.join(kept)} and the ledger in {space.root.name}/. A test needs them."]
    if policy.mode == "shadow":
        steps.append("Run `audit serve`. `audit watermark status` shows what accounts would see.")
    steps.append("Run `audit serve`." if policy.mode == "on" else "Run `audit watermark on`.")
    steps.append("Run `audit watermark commit`, and publish its digest before any dispute.")
    decisions = report.customers[0].changed_decisions if report.customers else {}
    if changing := [threshold for threshold, share in decisions.items() if share >= _NOTICEABLE]:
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
