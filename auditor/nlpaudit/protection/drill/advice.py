"""These functions turn a drill's results into its report: who won, and which defence did best."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nlpaudit.protection.drill.defences import DefencePlan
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

_MOST_HARM = 0.02
"""A recommended defence may give the honest customer this share of wrong answers, beyond marks.

It is a judgement: a higher limit would recommend defences that stop more thieves, at more cost.
"""


def summarise(
    cells: Sequence[Cell],
    innocents: list[Cell],
    honest_costs: Mapping[str, HonestCost],
    baseline: float,
    plan: DefencePlan,
    settings: DrillSettings,
) -> DrillReport:
    """Make the report, apart from the fields that describe the run."""
    unguarded = [cell for cell in innocents if cell.thief == UNGUARDED_COPY]
    working = {(cell.trained, cell.search) for cell in unguarded if _works(cell)}
    any_copy_works = bool(working) or any(map(_works, cells))
    defences = [
        DefenceResult(
            name=name,
            **vars(defence),
            configured=name == plan.configured,
            yours=name == plan.configured and plan.keeps_configured_rate,
            honest=honest_costs[name],
        )
        for name, defence in plan.by_name.items()
    ]
    unguarded_works = {cell.thief: (cell.trained, cell.search) in working for cell in cells}
    cells = with_outcomes(cells, defences, unguarded_works)
    best = recommend(defences, cells) if any_copy_works else None
    recommended = None
    steps = []
    if best:
        recommended = best.name
        steps = next_steps(best, plan.actual, plan.mode, settings.budget or 0)
        if escaped := ", ".join(cell.thief for cell in escaping(cells, best.name)):
            steps.append(f"These still get a copy that cannot be traced: {escaped}.")
    steps += [_warning_against(defence) for defence in defences if is_harsh(defence)]
    return DrillReport(
        headline=_headline(best, cells, any_copy_works),
        model={},
        settings={},
        majority_baseline=baseline,
        inconclusive=not any_copy_works,
        defences=defences,
        cells=cells,
        innocents=innocents,
        recommended=recommended,
        next_steps=steps,
        findings=_findings(cells, innocents, plan.configured, settings.fail_above),
    )


def _findings(
    cells: Sequence[Cell],
    innocents: Sequence[Cell],
    configured: str | None,
    fail_above: float | None,
) -> list[str]:
    """List each innocent model that was accused, and each thief who fails the gate."""
    findings = [
        f"{cell.thief}, which is innocent, was accused."
        for cell in innocents
        if cell.verdict == FOUND
    ]
    if fail_above is not None and configured is not None:
        findings += [
            f"The thief {cell.thief} leaves with an untraced copy of {cell.agreement} agreement."
            for cell in escaping(cells, configured)
            if cell.agreement.value > fail_above
        ]
    return findings


def _warning_against(defence: DefenceResult) -> str:
    harm = f"{defence.honest.wrong.value:.1%} wrong answers"
    if defence.honest.alert:
        harm += " and an alert"
    return f"Do not use {defence.name}: the honest customer got {harm}."


def _headline(best: DefenceResult | None, cells: Sequence[Cell], any_copy_works: bool) -> str:
    if not any_copy_works:
        return (
            "Even a copy of the unguarded model does not work, so this drill cannot rank the "
            "defences. Raise --budget, or give a larger --student."
        )
    if best is None:
        return "Every defence that was tried costs the honest customer too much."
    outcomes = [cell.outcome for cell in cells if cell.defence == best.name]
    unclear = outcomes.count(UNCLEAR)
    judged = len(outcomes) - unclear
    text = (
        f"Under the best setting, {best.name}, {len(escaping(cells, best.name))} of {judged} "
        f"thieves get a working copy that cannot be traced. Honest customers get "
        f"{best.honest.wrong.value:.1%} wrong answers."
    )
    if unclear:
        text += f" For {unclear} more, even an unguarded copy does not work."
    return text


def with_outcomes(
    cells: Sequence[Cell], defences: Sequence[DefenceResult], unguarded_works: Mapping[str, bool]
) -> list[Cell]:
    """Name each cell's outcome. `unguarded_works` says for which thieves an unguarded copy works.

    No defence may take credit for a copy that would have failed anyway.
    """
    acting = {defence.name for defence in defences if defence.on_flag != "log"}
    weak = {cell.thief for cell in cells if cell.defence not in acting and not _works(cell)}

    def outcome(cell: Cell) -> str:
        assert cell.quality is not None
        traced = 1 if cell.verdict == FOUND else 0
        plain = outcome_of(cell.quality, traced, keys=1)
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
    """Return the cells of the thieves who leave with a copy that works and cannot be traced."""
    return [cell for cell in cells if cell.defence == defence and cell.outcome in (ALERTED, WINS)]


def is_harsh(defence: DefenceResult) -> bool:
    """Say whether the defence acted against the honest account, or gave it many wrong answers."""
    punished = defence.honest.alert and defence.on_flag != "log" and defence.scope != "query"
    return punished or defence.honest.wrong.low > defence.rate + _MOST_HARM


def recommend(defences: Sequence[DefenceResult], cells: Sequence[Cell]) -> DefenceResult | None:
    """Choose the defence with the fewest escapes, and then the fewest wrong answers.

    A harsh one is never chosen. The configured one wins a tie.
    """

    def demerits(defence: DefenceResult) -> tuple[int, float, bool]:
        escapes = len(escaping(cells, defence.name))
        return escapes, defence.honest.wrong.value, not defence.configured

    gentle = [defence for defence in defences if not is_harsh(defence)]
    return min(gentle, key=demerits, default=None)


def next_steps(best: DefenceResult, actual: Defence, mode: str | None, budget: int) -> list[str]:
    """List the changes that take the workspace from its `actual` defence to the `best` one.

    `mode` is the watermark's mode, or None if the workspace has no watermark.
    """
    steps = []
    if best.rate > actual.rate:
        steps.append(
            f"The drill's mark rate of {best.rate:.2%} suits thieves of only {budget:,} queries. "
            "Choose your own with `audit watermark plan --budget N`."
        )
    if best.signature and not actual.signature:
        steps.append(f"Run `audit protect --max-shift {best.signature:g}`, to add the signature.")
    if mode is None and best.rate:
        if best.signature:
            steps.append("Give that command --rate RATE, to add marks.")
        else:
            steps.append("Run `audit watermark init --rate RATE`.")
    if mode is not None:
        if best.rate > actual.rate:
            steps.append("To change the rate, run `audit watermark rotate --rate RATE`.")
        if actual.signature and best.signature != actual.signature:
            steps.append(f"Run `audit watermark set --signature {best.signature:g}`.")
        if mode != "on" and (best.rate or best.signature):
            steps.append("Run `audit watermark on`.")
    if best.on_flag == "log" and actual.on_flag != "log":
        steps.append("Run `audit detector set --on-flag log`.")
    elif best.on_flag != "log" and (best.on_flag, best.scope) != (actual.on_flag, actual.scope):
        steps.append(
            f"Try `audit detect` on a log, then `audit detector set --on-flag {best.on_flag} "
            f"--scope {best.scope}`."
        )
    return steps or ["Keep the settings that you have."]
