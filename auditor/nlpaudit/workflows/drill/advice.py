"""From a drill's table to who won, and to the setting that did best."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nlpaudit.extraction.guarded import Defence
from nlpaudit.report.drill import (
    ALERTED,
    TRACED,
    UNCLEAR,
    USELESS,
    WEAK,
    WINS,
    Cell,
    DefenceResult,
)
from nlpaudit.report.watermark import FOUND

KEPT_GAIN = 1 / 3
"""A copy does not work if it keeps less of an unguarded copy's lead over the majority baseline."""
MOST_HARM = 0.02
"""Wrong answers to the honest customer, beyond the marks, that a recommendation may cost."""


def with_outcomes(
    cells: Sequence[Cell],
    defences: Sequence[DefenceResult],
    unguarded: Mapping[str, float | None],
    baseline: float,
) -> list[Cell]:
    """`unguarded` has, for each thief, the agreement of an unguarded copy that is trained alike.

    It is None if that copy learnt nothing, which no defence may take credit for.
    """
    acting = {defence.name for defence in defences if defence.on_flag != "log"}

    def works(cell: Cell) -> bool:
        lead = (unguarded[cell.thief] or 1) - baseline
        return cell.agreement.value - baseline >= KEPT_GAIN * lead

    weak = {cell.thief for cell in cells if cell.defence not in acting and not works(cell)}

    def outcome(cell: Cell) -> str:
        if unguarded[cell.thief] is None:
            return UNCLEAR
        if cell.verdict == FOUND:
            return TRACED
        if not works(cell):
            return WEAK if cell.thief in weak else USELESS
        return ALERTED if cell.alert_after else WINS

    return [replace(cell, outcome=outcome(cell)) for cell in cells]


def escaping(cells: Sequence[Cell], defence: str) -> list[Cell]:
    """Thieves who leave with a copy that works and cannot be traced."""
    return [cell for cell in cells if cell.defence == defence and cell.outcome in (ALERTED, WINS)]


def is_harsh(defence: DefenceResult) -> bool:
    punished = defence.honest.alert and defence.on_flag != "log" and defence.scope != "query"
    return punished or defence.honest.wrong.low > defence.rate + MOST_HARM


def recommend(defences: Sequence[DefenceResult], cells: Sequence[Cell]) -> DefenceResult | None:
    """The fewest escapes, then the fewest wrong answers, of those that spare the honest account."""

    def demerits(defence: DefenceResult) -> tuple[int, float, bool]:
        escapes = len(escaping(cells, defence.name))
        return escapes, defence.honest.wrong.value, not defence.configured

    return min((d for d in defences if not is_harsh(d)), key=demerits, default=None)


def next_steps(best: DefenceResult, actual: Defence, mode: str | None, budget: int) -> list[str]:
    """What to change in the workspace. `mode` is its watermark's, if it has one."""
    steps = []
    if best.rate > actual.rate:
        steps.append(
            f"The drill's mark rate of {best.rate:.2%} suits thieves of only {budget:,} queries. "
            "Choose your own with `audit watermark plan --budget N`."
        )
    if mode is None and (best.rate or best.signature):
        signature = f" --signature {best.signature:g}" if best.signature else ""
        steps.append(f"Run `audit watermark init --rate {'RATE' if best.rate else 0}{signature}`.")
    if mode is not None:
        if best.rate > actual.rate:
            steps.append("To change the rate, run `audit watermark rotate --rate RATE`.")
        if best.signature != actual.signature:
            steps.append(f"Run `audit watermark set --signature {best.signature:g}`.")
        if mode != "on" and (best.rate or best.signature):
            steps.append("Run `audit watermark on`.")
    if best.on_flag == "log" != actual.on_flag:
        steps.append("Run `audit detector set --on-flag log`.")
    elif best.on_flag != "log" and (best.on_flag, best.scope) != (actual.on_flag, actual.scope):
        steps.append(
            f"Try `audit detect` on a log, then `audit detector set --on-flag {best.on_flag} "
            f"--scope {best.scope}`."
        )
    return steps or ["Keep the settings that you have."]
