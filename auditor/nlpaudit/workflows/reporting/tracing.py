"""The watermark's parts of the report: what it could show, and what it did show."""

import shlex

from nlpaudit.report.document.parts import Chart, Line, Section, Table
from nlpaudit.report.watermark import FOUND
from nlpaudit.watermark_files import Policy
from nlpaudit.workflows.reporting import wording
from nlpaudit.workflows.reporting.wording import Saved, p_value, rate
from nlpaudit.workflows.watermark.planning import plan
from nlpaudit.workflows.watermark.verification import VerifySettings
from nlpaudit_watermark.power import Effect
from nlpaudit_watermark.signature import answers_needed

POWER, VERDICT = "Could a copy be traced?", "Was the suspect taken from it?"
_LIKELY = 0.8
_EXPECTED_MARKS = (5, 10, 20, 30, 45, 60, 80, 100, 130, 170, 250, 400)


def power_section(policy: Policy | None) -> Section:
    if policy is None:
        step = "To trace a copy, choose a rate with `audit watermark plan`, and run `init`."
        return Section(question=POWER, answer="No. There is no watermark.", next_steps=[step])
    answers, charts, paragraphs, command = [], [], [], ["audit", "watermark", "plan"]
    if policy.mode != "on":
        answers.append(f"Not now: the watermark's mode is {policy.mode}. Once it is on:")
    if policy.rate:
        curve, effect = _power(policy), Effect()
        enough = next((x for x, y in zip(curve.x, curve.y, strict=True) if y >= _LIKELY), None)
        answers.append(
            f"Marks make {100 * policy.rate:g}% of answers wrong"
            + (f", and probably trace a thief who sends {enough:,} queries." if enough else ".")
        )
        paragraphs.append(
            "This is calculated, not measured. It assumes a copy that repeats "
            f"{effect.on_marks:.0%} of the marked answers, against {effect.on_controls:.0%} by "
            "chance, and a one in a million risk of a false accusation. A thief who cleans the "
            "answers does better."
        )
        chart = Chart(
            caption="The marks' power at the rate that is set.",
            x_title="Distinct queries that the thief sent",
            y_title="Chance of tracing the copy",
            lines=[curve],
            log_x=True,
            levels={f"{_LIKELY:.0%}": _LIKELY},
        )
        charts.append(chart)
        command += ["--rate", f"{policy.rate:g}"]
    if policy.strength:
        answers.append(
            f"The score signature changes no label, and needs a thief who trains on about "
            f"{answers_needed(policy.strength):,} scored answers."
        )
        command += ["--signature", f"{policy.strength:g}"]
    return Section(
        question=POWER,
        answer=" ".join(answers),
        paragraphs=paragraphs,
        charts=charts,
        command=shlex.join(command),
    )


def verdict_section(verified: Saved) -> Section:
    if not verified:
        return Section(question=VERDICT, answer="No suspect has been tested.")
    suspect, alpha = str(verified["suspect"].get("name")), verified["alpha"]
    tests = [["Together", p_value(verified["p_value"])]]
    if signature := verified["signature"]:
        tests += [["Marks", p_value(verified["marks_p_value"])]]
        tests += [["Signature", p_value(signature["p_value"])]]
    tables = [Table(f"Corrected p-values, against a limit of {alpha:g}", ["Test", "p"], tests)]
    kinds = {"Marked answers": verified["marks"], "Controls, answered truly": verified["controls"]}
    rows = [
        [name, f"{own['victim_label']['n']:,}", rate(own["watermark_label"])]
        for name, own in kinds.items()
        if own
    ]
    if rows:
        columns = ["Queries", "Count", "The suspect gives the mark's wrong answer"]
        tables.append(Table("A copy repeats the marks, and not the controls", columns, rows))
    found = verified["verdict"] == FOUND
    caveat = (
        "This is statistical evidence and not proof, and an account's key can itself be stolen."
        if found
        else "This clears nobody: a thief may have sent few queries, or washed the watermark out."
    )
    step = "Keep the ledger and the key, and write a bundle with `verify --evidence` for counsel."
    return Section(
        question=VERDICT,
        answer=verified["headline"],
        date=wording.date(verified),
        paragraphs=[f"The suspect is {suspect}, tested on its {verified['statistic']}.", caveat],
        tables=tables,
        next_steps=[step] * found,
        command=wording.command_line(
            ["watermark", "verify", suspect],
            {"alpha": alpha, "commitment": verified["commitment"]},
            VerifySettings,
        ),
    )


def _power(policy: Policy) -> Line:
    budgets = [round(float(f"{marks / policy.rate:.2g}")) for marks in _EXPECTED_MARKS]
    fixed = {"daily_queries": 1, "accounts": 1, "beside_signature": bool(policy.strength)}
    plans = (
        plan(policy.rate, budget, chance=_LIKELY, alpha=1e-6, effect=Effect(), **fixed)
        for budget in budgets
    )
    return Line("marks", budgets, [own.chance_of_verdict for own in plans])
