"""From a drill's table to who won, and to the setting that did best."""

from collections.abc import Sequence

from nlpaudit.report.drill import ALERTED, TRACED, USELESS, WINS, Cell, DefenceResult
from nlpaudit.report.watermark import FOUND

KEPT_GAIN = 1 / 3
"""A copy is useless if it keeps less of an unguarded copy's lead over the majority baseline."""


def outcome(cell: Cell, unguarded: float | None, baseline: float) -> str:
    """`unguarded` is None if that copy learnt nothing, which no defence may take credit for."""
    if cell.verdict == FOUND:
        return TRACED
    if unguarded and cell.agreement.value - baseline < KEPT_GAIN * (unguarded - baseline):
        return USELESS
    return ALERTED if cell.alert_after else WINS


def escaping(cells: Sequence[Cell], defence: str) -> list[Cell]:
    """Thieves who leave with a copy that works and cannot be traced."""
    return [cell for cell in cells if cell.defence == defence and cell.outcome in (ALERTED, WINS)]


def recommend(defences: Sequence[DefenceResult], cells: Sequence[Cell]) -> DefenceResult:
    """The fewest escapes, then the fewest wrong answers, of those that spare the honest account."""

    def demerits(defence: DefenceResult) -> tuple[bool, int, float, bool]:
        punished = defence.honest.alert and defence.on_flag != "log" and defence.scope != "query"
        escapes = len(escaping(cells, defence.name))
        return punished, escapes, defence.honest.wrong.value, not defence.configured

    return min(defences, key=demerits)


def next_steps(best: DefenceResult, cells: Sequence[Cell], has_watermark: bool) -> list[str]:
    steps = []
    if best.rate and has_watermark:
        steps.append(f"Marks: `audit watermark rotate --rate {best.rate:g}`.")
    if best.signature and has_watermark:
        steps.append(f"Signature: `audit watermark set --signature {best.signature:g}`.")
    if (best.rate or best.signature) and not has_watermark:
        signature = f" --signature {best.signature:g}" if best.signature else ""
        steps.append(f"Run `audit watermark init --rate {best.rate:g}{signature}`.")
    if best.on_flag != "log":
        steps.append(
            f"Try `audit detect` on a log, then `audit detector set --on-flag {best.on_flag} "
            f"--scope {best.scope}`."
        )
    if best.rate:
        steps.append(
            f"That rate suits thieves of {cells[0].queries:,} queries. For larger ones a lower "
            "rate does: `audit watermark plan --budget N`."
        )
    if escaped := escaping(cells, best.name):
        steps.append(
            f"These still get a copy that cannot be traced: {', '.join(c.thief for c in escaped)}."
        )
    return steps
