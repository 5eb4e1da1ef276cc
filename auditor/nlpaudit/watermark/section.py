"""These sections of the report page say what marks could show, and what they have cost."""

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
"""The page calls a verdict likely from this chance on. It is the usual power to plan a test for."""
_EXPECTED_MARKS = (5, 10, 20, 30, 45, 60, 80, 100, 130, 170, 250, 400)
"""The chart has a point at each budget that gives a thief about this many marks."""
_ACCOUNTS_SHOWN = 10
_ALERTS_SHOWN = 10


def marks_section(policy: Policy, ever_signed: bool) -> Section | None:
    """Say how many queries a thief must send for marks to trace it. Return None if they are off.

    If the workspace has ever had a signature, marks get only half of alpha.
    """
    if not policy.rate:
        return None
    curve, queries_needed = _power(policy, ever_signed)
    effect = Effect()
    about = (
        f"Marks make up to {100 * policy.rate:g}% of answers wrong. A copy that memorises them "
        f"is traced {_LIKELY:.0%} of the time from about {queries_needed:,} queries. This is "
        f"calculated, not measured. It assumes a copy that repeats {effect.on_marks:.0%} of "
        f"the marked answers, against {effect.on_controls:.0%} by chance, which a linear one "
        "does not. Many accounts, rules that spare queries, and a thief who cleans the answers "
        "all lower it."
    )
    subject = None if policy.model == "unknown" else policy.model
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
        subject=subject,
        blocks=[Paragraph(about), chart],
        command=shlex.join(["audit", "watermark", "plan", "--rate", f"{policy.rate:g}"]),
    )


def _power(policy: Policy, ever_signed: bool) -> tuple[Line, int]:
    """Return the chance of a verdict for each budget, and the budget at which it is likely."""
    rate = min(policy.rate, policy.rules.caps.get(ANY) or 1)
    budgets = [_rounded(marks / rate, digits=2) for marks in _EXPECTED_MARKS]
    level = math.log(ALPHA) + AlphaBudget({"thief": 1}, beside_signature=ever_signed).whole()
    chance_at = partial(chance_of_verdict, rate, effect=Effect(), level=level)
    queries_needed = bisect_left(range(budgets[-1]), _LIKELY, lo=1, key=chance_at)
    curve = Line("marks", budgets, [chance_at(budget) for budget in budgets])
    return curve, _rounded(queries_needed, digits=3)


def _rounded(number: float, digits: int) -> int:
    """Round to a whole number with this many significant digits."""
    return round(float(f"{number:.{digits}g}"))


def service_section(workspace: Workspace) -> Section | None:
    """Say how many answers have been changed in service. Return None if none has been served."""
    served = status(workspace)
    if not served.calls:
        return None
    answer = (
        f"The watermark has changed the label of {served.altered_calls:,} of {served.calls:,} "
        f"answers ({served.share_of_calls or 0:.2%}), those to thieves included."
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
