"""What the simulated thefts mean, in words."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from nlpaudit.extraction.thieves import BEST, SCAN
from nlpaudit.guarding.changed_labels import WARNING_SHARE
from nlpaudit.report.protect import ProtectReport, Theft
from nlpaudit.storage.signature_files import SEMANTIC
from nlpaudit.storage.watermark_files import KEYS, Policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.workflows.protect.thefts import is_reliable

REAL, PROSE = "like --data", "from another domain: the corpus's prose"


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
    for best in (theft for theft in report.escaping if theft.thief == BEST):
        text += (
            f" With {best.queries:,} queries, the scan's strongest thief takes a copy of "
            f"{best.agreement.value:.0%} that is not reliably traced."
        )
    if others := {theft.thief for theft in report.thefts} - {SCAN}:
        escaped = len(others & {theft.thief for theft in report.escaping})
        text += f" {escaped} of {len(others)} cleverer thieves can leave with an untraced copy."
    return text


def next_steps(
    report: ProtectReport, policy: Policy, space: Workspace, task: Task[Any]
) -> list[str]:
    kept = f"{KEYS} and {SEMANTIC}" if report.signature else f"{KEYS} and the ledger"
    steps = [f"Back up {kept} in {space.root.name}/. Without them no copy can be tested."]
    steps.append("Run `audit serve`." if policy.mode == "on" else "Run `audit watermark on`.")
    steps.append("Run `audit watermark commit`, and publish its digest before any dispute.")
    if task.can(Capability.VECTORS):
        cosine = 1 - 2 * policy.strength**2
        return [*steps, f"Stored vectors stay usable: old and new have a cosine of {cosine:.4f}."]
    if any(each.changed.value > WARNING_SHARE for each in report.customers):
        steps.append(
            "An honest customer from a new domain gets some wrong answers. `audit watermark "
            "status` warns of each, and `audit watermark set --exempt ACCOUNT` spares it."
        )
    if report.signature and not policy.rate and task.can(Capability.MARKS):
        steps.append(
            "The signature names no account. Marks can, for a copy that was fine-tuned: see `audit "
            "watermark plan`."
        )
    if not report.signature:
        steps.append("Marks show only in a copy that memorised them. See `audit watermark plan`.")
    return steps
