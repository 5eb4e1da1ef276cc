"""Puts a drill's results together as its report."""

import statistics
from collections.abc import Sequence

from nlpaudit.report.drill import TRACED, Cell, DefenceResult, DrillReport
from nlpaudit.report.watermark import FOUND
from nlpaudit.workflows.drill import advice
from nlpaudit.workflows.drill.bout import UNGUARDED_COPY, Bout
from nlpaudit.workflows.drill.defences import Lineup
from nlpaudit.workflows.drill.schedule import Result


def summarise(bouts: Sequence[Bout], results: Sequence[Result], lineup: Lineup) -> DrillReport:
    """The first bout is the innocents'."""
    first, innocents = bouts[0], results[0][0]
    baseline = statistics.fmean(first.task.baseline([row.output.answer for row in first.honest]))
    [plain] = (cell.agreement for cell in innocents if cell.thief == UNGUARDED_COPY)
    unguarded = plain.value if plain.low > baseline else None
    paid = {bout.defence: cost for bout, (_, cost) in zip(bouts[1:], results[1:], strict=True)}
    defences = [
        DefenceResult(name=name, **vars(defence), configured=name == lineup.configured, honest=cost)
        for (name, defence), cost in paid.items()
    ]
    cells = [cell for found, _ in results[1:] for cell in found]
    cells = advice.with_outcomes(cells, defences, unguarded, baseline)
    best, limit = (
        advice.recommend(defences, cells) if unguarded else None,
        first.settings.fail_above,
    )

    findings = [
        f"{c.thief}, which is innocent, was accused." for c in innocents if c.verdict == FOUND
    ]
    findings += [
        f"The thief {cell.thief} leaves with an untraced copy of {cell.agreement} agreement."
        for cell in cells
        if unguarded and cell.defence == lineup.configured and cell.outcome != TRACED
        if limit is not None and cell.agreement.value > limit
    ]
    steps = []
    if best:
        steps = advice.next_steps(best, lineup.actual, lineup.mode, first.settings.budget or 0)
        if escaped := ", ".join(cell.thief for cell in advice.escaping(cells, best.name)):
            steps.append(f"These still get a copy that cannot be traced: {escaped}.")
    steps += [
        f"Do not use {defence.name}: the honest customer got {defence.honest.wrong.value:.1%} "
        f"wrong answers{' and an alert' * defence.honest.alert}."
        for defence in filter(advice.is_harsh, defences)
    ]
    return DrillReport(
        headline=_headline(best, cells, learnt=unguarded is not None),
        model={},
        settings={},
        majority_baseline=baseline,
        inconclusive=unguarded is None,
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
            "Even a copy of the unguarded model learnt nothing, so this drill cannot rank the "
            "defences. Raise --budget, or give a larger --student."
        )
    if best is None:
        return "Every defence that was tried costs the honest customer too much."
    total = sum(cell.defence == best.name for cell in cells)
    return (
        f"Under the best setting, {best.name}, {len(advice.escaping(cells, best.name))} of {total} "
        f"thieves get a working copy that cannot be traced. Honest customers get "
        f"{best.honest.wrong.value:.1%} wrong answers."
    )
