"""The watermark's sections of the report page: what marks could show, and what they have cost."""

import math
import shlex
from bisect import bisect_left
from functools import partial

from nlpaudit.report.blocks import Bullets, Chart, Line, Paragraph
from nlpaudit.report.document.parts import Section
from nlpaudit.settings import ALPHA
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.status import status
from nlpaudit.watermark.view import changed_answers, changed_answers_table
from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.marks.power import Effect, chance_of_verdict
from nlpaudit_watermark.marks.rules import ANY

QUESTION = "Which thefts are traced?"
_LIKELY = 0.8
_EXPECTED_MARKS = (5, 10, 20, 30, 45, 60, 80, 100, 130, 170, 250, 400)
_ACCOUNTS_SHOWN = 10
_ALERTS_SHOWN = 10


def marks_section(policy: Policy, ever_signed: bool) -> Section | None:
    """Say how many queries a thief must send for marks to trace it. Give None if marks are off.

    If the workspace has ever had a signature, marks get only half of alpha.
    """
    if not policy.rate:
        return None
    curve, enough = _power(policy, ever_signed)
    effect = Effect()
    about = (
        f"Marks make up to {100 * policy.rate:g}% of answers wrong. A copy that memorises them "
        f"is traced {_LIKELY:.0%} of the time from about {enough:,} queries. This is "
        f"calculated, not measured. It assumes a copy that repeats {effect.on_marks:.0%} of "
        f"the marked answers, against {effect.on_controls:.0%} by chance, which a linear one "
        "does not. Many accounts, rules that spare queries, and a thief who cleans the answers "
        "all lower it."
    )
    chart = Chart(
        caption="What marks can do against a copy that memorises them, at the rate that is set.",
        x_title="Distinct queries that the thief sent",
        y_title="Chance of tracing the copy",
        lines=[curve],
        log_x=True,
        levels={f"{_LIKELY:.0%}": _LIKELY},
    )
    return Section(
        question=QUESTION,
        answer="Marks do not trace the scan's thief, a linear head on a frozen encoder.",
        subject=None if policy.model == "unknown" else policy.model,
        blocks=[Paragraph(about), chart],
        command=shlex.join(["audit", "watermark", "plan", "--rate", f"{policy.rate:g}"]),
    )


def _power(policy: Policy, ever_signed: bool) -> tuple[Line, int]:
    """The chance of a verdict by budget, and the budget at which it becomes likely."""
    share = min(policy.rate, policy.rules.caps.get(ANY) or 1)
    budgets = [round(float(f"{marks / share:.2g}")) for marks in _EXPECTED_MARKS]
    level = math.log(ALPHA) + AlphaBudget({"thief": 1}, beside_signature=ever_signed).whole()
    chance = partial(chance_of_verdict, share, effect=Effect(), level=level)
    enough = bisect_left(range(budgets[-1]), _LIKELY, lo=1, key=chance)
    return Line("marks", budgets, [*map(chance, budgets)]), round(float(f"{enough:.3g}"))


def service_section(workspace: Workspace) -> Section | None:
    """Say how many answers have been changed in service. Give None if none has been served."""
    served = status(workspace)
    if not served.calls:
        return None
    answer = (
        f"The watermark has changed {served.altered_calls:,} of {served.calls:,} answers "
        f"({served.share_of_calls or 0:.2%}), those to thieves included."
    )
    if served.signature and served.signature.mean_shift is not None:
        answer += f" It has moved scores by {served.signature.mean_shift:.3f} on average."
    most_changed = sorted(served.accounts, key=changed_answers, reverse=True)[:_ACCOUNTS_SHOWN]
    return Section(
        question="What have customers paid?",
        answer=answer,
        blocks=[
            changed_answers_table("Who has had the most answers changed", most_changed),
            Bullets("Alerts", served.alerts[:_ALERTS_SHOWN]),
        ],
    )
