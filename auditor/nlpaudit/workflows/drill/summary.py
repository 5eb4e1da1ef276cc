"""Puts a drill's results together as its report."""

from collections.abc import Mapping, Sequence

from nlpaudit.extraction.drill_run import UNGUARDED_COPY
from nlpaudit.report.drill import TRACED, UNCLEAR, Cell, DefenceResult, DrillReport, HonestCost
from nlpaudit.report.watermark import FOUND
from nlpaudit.workflows.drill import advice
from nlpaudit.workflows.drill.defences import Lineup
from nlpaudit.workflows.drill.settings import DrillSettings


def summarise(
    cells: Sequence[Cell],
    innocents: list[Cell],
    paid: Mapping[str, HonestCost],
    baseline: float,
    lineup: Lineup,
    settings: DrillSettings,
) -> DrillReport:
    learnt = {
        cell.trained: cell.agreement.value
        for cell in innocents
        if cell.thief == UNGUARDED_COPY and cell.agreement.low > baseline
    }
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
    unguarded = {cell.thief: learnt.get(cell.trained) for cell in cells}
    cells = advice.with_outcomes(cells, defences, unguarded, baseline)
    best, limit = advice.recommend(defences, cells) if learnt else None, settings.fail_above

    findings = [
        f"{c.thief}, which is innocent, was accused." for c in innocents if c.verdict == FOUND
    ]
    findings += [
        f"The thief {cell.thief} leaves with an untraced copy of {cell.agreement} agreement."
        for cell in cells
        if cell.defence == lineup.configured and cell.outcome not in (TRACED, UNCLEAR)
        if limit is not None and cell.agreement.value > limit
    ]
    steps = []
    if best:
        steps = advice.next_steps(best, lineup.actual, lineup.mode, settings.budget or 0)
        if escaped := ", ".join(cell.thief for cell in advice.escaping(cells, best.name)):
            steps.append(f"These still get a copy that cannot be traced: {escaped}.")
    steps += [
        f"Do not use {defence.name}: the honest customer got {defence.honest.wrong.value:.1%} "
        f"wrong answers{' and an alert' * defence.honest.alert}."
        for defence in filter(advice.is_harsh, defences)
    ]
    return DrillReport(
        headline=_headline(best, cells, bool(learnt)),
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
            "Even a copy of the unguarded model learnt nothing, so this drill cannot rank the "
            "defences. Raise --budget, or give a larger --student."
        )
    if best is None:
        return "Every defence that was tried costs the honest customer too much."
    unclear = [cell.outcome == UNCLEAR for cell in cells if cell.defence == best.name]
    total = unclear.count(False)
    others = f" For {sum(unclear)} more, even an unguarded copy learnt nothing." * any(unclear)
    return (
        f"Under the best setting, {best.name}, {len(advice.escaping(cells, best.name))} of {total} "
        f"thieves get a working copy that cannot be traced. Honest customers get "
        f"{best.honest.wrong.value:.1%} wrong answers.{others}"
    )
