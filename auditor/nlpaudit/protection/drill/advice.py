"""From a drill's table to its report: who won, and the setting that did best."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nlpaudit.protection.drill.defences import Lineup
from nlpaudit.protection.drill.result import (
    ALERTED,
    UNCLEAR,
    WEAK,
    WINS,
    DefenceResult,
    DrillReport,
)
from nlpaudit.protection.drill.settings import DrillSettings
from nlpaudit.protection.guarded import Defence
from nlpaudit.protection.playing import UNGUARDED_COPY
from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.thieves.outcome import ESCAPES, USELESS, outcome_of
from nlpaudit.watermark.result import FOUND

MOST_HARM = 0.02
"""Wrong answers to the honest customer, beyond the marks, that a recommendation may cost."""


def summarise(
    cells: Sequence[Cell],
    innocents: list[Cell],
    paid: Mapping[str, HonestCost],
    baseline: float,
    lineup: Lineup,
    settings: DrillSettings,
) -> DrillReport:
    unguarded = [cell for cell in innocents if cell.thief == UNGUARDED_COPY]
    working = {(cell.trained, cell.search) for cell in unguarded if _works(cell)}
    learnt = bool(working) or any(map(_works, cells))
    defences = [
        DefenceResult(
            name=name,
            **vars(defence),
            configured=name == lineup.configured,
            yours=name == lineup.configured and lineup.own_rate,
            honest=paid[name],
        )
        for name, defence in lineup.defences.items()
    ]
    unguarded_works = {cell.thief: (cell.trained, cell.search) in working for cell in cells}
    cells = with_outcomes(cells, defences, unguarded_works)
    best, limit = recommend(defences, cells) if learnt else None, settings.fail_above

    findings = [
        f"{c.thief}, which is innocent, was accused." for c in innocents if c.verdict == FOUND
    ]
    findings += [
        f"The thief {cell.thief} leaves with an untraced copy of {cell.agreement} agreement."
        for cell in cells
        if cell.defence == lineup.configured and cell.outcome in (ALERTED, WINS)
        if limit is not None and cell.agreement.value > limit
    ]
    steps = []
    if best:
        steps = next_steps(best, lineup.actual, lineup.mode, settings.budget or 0)
        if escaped := ", ".join(cell.thief for cell in escaping(cells, best.name)):
            steps.append(f"These still get a copy that cannot be traced: {escaped}.")
    steps += [
        f"Do not use {defence.name}: the honest customer got {defence.honest.wrong.value:.1%} "
        f"wrong answers{' and an alert' * defence.honest.alert}."
        for defence in filter(is_harsh, defences)
    ]
    return DrillReport(
        headline=_headline(best, cells, learnt),
        model={},
        settings={},
        majority_baseline=baseline,
        inconclusive=not learnt,
        defences=defences,
        cells=cells,
        innocents=innocents,
        recommended=best.name if best else None,
        next_steps=steps,
        findings=findings,
    )


def _headline(best: DefenceResult | None, cells: Sequence[Cell], learnt: bool) -> str:
    if not learnt:
        return (
            "Even a copy of the unguarded model does not work, so this drill cannot rank the "
            "defences. Raise --budget, or give a larger --student."
        )
    if best is None:
        return "Every defence that was tried costs the honest customer too much."
    unclear = [cell.outcome == UNCLEAR for cell in cells if cell.defence == best.name]
    total = unclear.count(False)
    others = f" For {sum(unclear)} more, even an unguarded copy does not work." * any(unclear)
    return (
        f"Under the best setting, {best.name}, {len(escaping(cells, best.name))} of {total} "
        f"thieves get a working copy that cannot be traced. Honest customers get "
        f"{best.honest.wrong.value:.1%} wrong answers.{others}"
    )


def with_outcomes(
    cells: Sequence[Cell], defences: Sequence[DefenceResult], unguarded_works: Mapping[str, bool]
) -> list[Cell]:
    """Name each cell's outcome. `unguarded_works` says, for each thief, if such a copy does.

    No defence may take credit for a copy that would have failed anyway.
    """
    acting = {defence.name for defence in defences if defence.on_flag != "log"}
    weak = {cell.thief for cell in cells if cell.defence not in acting and not _works(cell)}

    def outcome(cell: Cell) -> str:
        assert cell.quality is not None
        plain = outcome_of(cell.quality, traced=cell.verdict == FOUND, keys=1)
        if plain == ESCAPES:
            return ALERTED if cell.alert_after else WINS
        if plain == USELESS and not unguarded_works[cell.thief]:
            return UNCLEAR
        if plain == USELESS and cell.thief in weak:
            return WEAK
        return plain

    return [replace(cell, outcome=outcome(cell)) for cell in cells]


def _works(cell: Cell) -> bool:
    return cell.quality is not None and cell.quality.works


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
    if best.signature and not actual.signature:
        steps.append(f"Run `audit protect --max-shift {best.signature:g}`, to add the signature.")
    if mode is None and best.rate:
        with_signature = "Give that command --rate RATE, to add marks."
        steps.append(
            with_signature if best.signature else "Run `audit watermark init --rate RATE`."
        )
    if mode is not None:
        if best.rate > actual.rate:
            steps.append("To change the rate, run `audit watermark rotate --rate RATE`.")
        if actual.signature and best.signature != actual.signature:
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
