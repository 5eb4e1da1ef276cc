"""The watermark's parts of the report: what it could show, and what it did show."""

import math
import shlex
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from nlpaudit.checking.results import Results
from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.base import Saved
from nlpaudit.report.document.parts import Chart, Line, Section, Table
from nlpaudit.report.wording import command_line, p_value, rate
from nlpaudit.settings import ALPHA
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.result import FOUND, SavedVerification
from nlpaudit.watermark.weights_result import DERIVED, IDENTICAL, Comparison
from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.marks.power import Effect, chance_of_verdict
from nlpaudit_watermark.marks.rules import ANY

S = TypeVar("S", SavedVerification, Comparison)

POWER, VERDICT = "Which thefts are traced?", "Was the suspect taken from it?"
_LIKELY = 0.8
_EXPECTED_MARKS = (5, 10, 20, 30, 45, 60, 80, 100, 130, 170, 250, 400)


def marks_section(policy: Policy, ever_signed: bool) -> Section | None:
    """Once there has been a signature, it keeps half of alpha."""
    if not policy.rate:
        return None
    (curve, enough), effect = _power(policy, ever_signed), Effect()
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
        question=POWER,
        answer="Marks do not trace the scan's thief, a linear head on a frozen encoder.",
        subject=None if policy.model == "unknown" else policy.model,
        paragraphs=[about],
        charts=[chart],
        command=shlex.join(["audit", "watermark", "plan", "--rate", f"{policy.rate:g}"]),
    )


def thefts_section(measured: ProtectReport, model: str, marks: Section | None) -> Section:
    tables = [
        Table(title, [name.lstrip(">") for name in columns], rows)
        for title, columns, rows in measured.tables
    ]
    limits = {
        name: measured.settings.get(name) for name in ("max_changed", "max_move", "max_shift")
    }
    about = [measured.promise, measured.how_to_read, *(marks.paragraphs if marks else ())]
    return Section(
        question=POWER,
        answer=measured.headline,
        subject=measured.model["fingerprint"],
        paragraphs=list(filter(None, about)),
        charts=marks.charts if marks else (),
        tables=tables,
        command=command_line(["protect", model, "--data", "FILE"], limits, {}),
    )


def telling(saved: Sequence[Saved[S]]) -> list[Saved[S]]:
    """Choose the results to show: the latest, and each suspect's latest that found a theft."""
    found = {_suspect(own.report): own for own in saved if _incidents(own.report)}
    return [own for own in reversed(saved) if own is saved[-1] or own in found.values()]


def thefts_found(results: Results) -> list[str]:
    """Give the sentence that leads the report, if any suspect was ever found."""
    reports: list[SavedVerification | Comparison] = [own.report for own in results.verifications]
    reports += [own.report for own in results.comparisons]
    names = dict.fromkeys(_suspect(report) for report in reports if _incidents(report))
    return [f"A stolen copy has been found: {', '.join(names)}."] if names else []


def _suspect(report: SavedVerification | Comparison) -> str:
    return report.suspect if isinstance(report, Comparison) else str(report.suspect.get("name"))


def _incidents(report: SavedVerification | Comparison) -> list[str]:
    if isinstance(report, Comparison):
        return _leak(report)
    carried = [f"The suspect {_suspect(report)} carries your watermark."]
    return (carried if report.verdict == FOUND else []) + _leak(report.weights)


def _history(every: Sequence[Saved[SavedVerification]]) -> Table:
    rows = []
    for saved in reversed(every):
        report = saved.report
        result = "a lead" if report.lead else report.verdict.replace("_", " ")
        rows.append([saved.time[:10], _suspect(report), result, p_value(report.p_value)])
    return Table("Every test in this workspace", ["Date", "Suspect", "Result", "p"], rows)


def weights_section(compared: Comparison, _model: str) -> Section:
    return Section(
        question="Were its weights leaked?",
        answer=compared.headline,
        paragraphs=[f"The suspect is {compared.suspect}."],
        incidents=_leak(compared),
        command=command_line(
            ["compare", compared.model, compared.suspect], {"base": compared.base}, {}
        ),
    )


def _leak(compared: Comparison | None) -> list[str]:
    if not (compared and compared.relation in (IDENTICAL, DERIVED)):
        return []
    return [f"The weights of {compared.suspect} are yours, or were made from yours."]


def verdict_section(
    verified: SavedVerification, _model: str, every: Sequence[Saved[SavedVerification]]
) -> Section:
    suspect, alpha = str(verified.suspect.get("name")), verified.alpha
    tests = [["Together" if verified.signature else "Marks", p_value(verified.p_value)]]
    if signature := verified.signature:
        tests += [["Marks", p_value(verified.marks_p_value)]]
        tests += [["Signature", p_value(signature.p_value)]]
    tables = [Table(f"Corrected p-values, against a limit of {alpha:g}", ["Test", "p"], tests)]
    kinds = {"Marked answers": verified.marks, "Controls, answered truly": verified.controls}
    rows = [
        [name, f"{own.victim_label.n:,}", rate(own.watermark_label)]
        for name, own in kinds.items()
        if own
    ]
    if rows:
        columns = ["Queries", "Count", "The suspect gives the mark's wrong answer"]
        tables.append(Table("The suspect's answers on marks and on controls", columns, rows))
    if len(every) > 1 and verified is every[-1].report:
        tables.append(_history(every))
    found = verified.verdict == FOUND
    caveat = (
        "This is statistical evidence and not proof, and an account's key can itself be stolen."
        if found
        else "This clears nobody: a thief may have sent few queries, or washed the watermark out."
    )
    scope, flag, weights = verified.settings, verified.suspect_flag, verified.weights
    limits = [
        f" Only {len(scope.get('accounts', ()))} account(s) were tested."
        * bool(scope.get("accounts")),
        f" Only the {scope.get('scheme')} scheme was tested." * bool(scope.get("scheme")),
        f" {verified.unanswered:,} probes went unanswered." * bool(verified.unanswered),
    ]
    step = "Keep the ledger and the key, and write a bundle with `verify --evidence` for counsel."
    return Section(
        question=VERDICT,
        answer=verified.headline + "".join(limits),
        incidents=_incidents(verified),
        paragraphs=[
            f"The suspect is {suspect}, tested on its {verified.statistic}. p bounds the chance "
            "that an innocent model looks this much like a copy.",
            caveat,
            *(
                [f"Not ruled out: {'; '.join(verified.not_ruled_out)}."]
                if verified.not_ruled_out
                else []
            ),
            *([weights.headline] if weights else []),
        ],
        tables=tables,
        next_steps=[step] * found,
        command=command_line(
            ["watermark", "verify", *([f"--{flag}"] if flag else []), suspect],
            {**scope, "alpha": alpha, "commitment": verified.commitment},
            {"alpha": ALPHA},
        ),
    )


def _power(policy: Policy, ever_signed: bool) -> tuple[Line, int]:
    """The chance of a verdict by budget, and the budget at which it becomes likely."""
    share = min(policy.rate, policy.rules.caps.get(ANY) or 1)
    budgets = [round(float(f"{marks / share:.2g}")) for marks in _EXPECTED_MARKS]
    level = math.log(ALPHA) + AlphaBudget({"thief": 1}, beside_signature=ever_signed).whole()
    chance = partial(chance_of_verdict, share, effect=Effect(), level=level)
    enough = bisect_left(range(budgets[-1]), _LIKELY, lo=1, key=chance)
    return Line("marks", budgets, [*map(chance, budgets)]), round(float(f"{enough:.3g}"))
