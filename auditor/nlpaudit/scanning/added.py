"""Adds the thieves of the common table to those that a scan's flags and preset name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nlpaudit.scanning.plan import Plan, Trial
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.lineup import CHEAP, CLEVER, Entry, Lineup, playable
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.thieves.thief import FROZEN, Training

FIRST_BUDGETS = 2
"""Every cheap thief plays so many of its budgets, whatever the others have found."""


def with_added_thieves(
    plan: Plan, asked: ScanSettings, language: str, simulation: Simulation
) -> Plan:
    """Add the everyday and the strongest thieves, unless a flag says how to train."""
    if asked.methods or plan.settings.preset == "paper":
        return plan
    trials = list(plan.trials)
    if not (asked.budgets or asked.target):
        trials = _with_few_splices(trials, len(simulation.sources.own_text))
    added = list(_adapting_students(trials, asked, simulation))
    students: Sequence[str | None] = asked.students or (None,)
    for student in students:
        if student and not _is_one_encoder(student, simulation):
            continue
        lineup = simulation.lineup(language, student, asked.base)
        added += _from_lineup(
            replace(lineup, thorough=asked.preset == "thorough"), trials, asked, simulation
        )
    return replace(plan, trials=list(dict.fromkeys([*trials, *added])))


def _with_few_splices(trials: Sequence[Trial], real_rows: int) -> list[Trial]:
    """End the in-domain thief's budgets at the first that uses all its real rows."""
    budgets = sorted({trial.budget for trial in trials})
    enough = [budget for budget in budgets[FIRST_BUDGETS - 1 :] if budget >= real_rows]
    most = min(enough, default=budgets[-1])
    return [trial for trial in trials if trial.source != IN_DOMAIN or trial.budget <= most]


def _is_one_encoder(student: str, simulation: Simulation) -> bool:
    trainer = simulation.runner.trainer(Training("probe", student))
    return [own.name for own in trainer.students] == [student]


def _adapting_students(
    trials: Sequence[Trial], asked: ScanSettings, simulation: Simulation
) -> Iterator[Trial]:
    """Also adapt each --student that does the task already."""
    if not asked.students or simulation.task.can(Capability.VECTORS):
        return
    for trial in trials:
        name = trial.training.student
        student = simulation.runner.trainer(trial.training).student
        if _is_one_encoder(name, simulation) and student.has_head_for(simulation.task):
            yield replace(trial, training=Training("adapt", name))


def _from_lineup(
    lineup: Lineup, named: Sequence[Trial], asked: ScanSettings, simulation: Simulation
) -> Iterator[Trial]:
    first_training = [t for t in named if t.training == named[0].training and not t.subset]
    for entry in lineup.entries():
        thief = entry.thief
        is_named = thief.training == lineup.plain.training
        if entry.tier == CLEVER or is_named:
            continue
        like = _sending_alike(entry, first_training, asked)
        # A costly thief's models are fetched only if it comes to be played.
        if not like or (entry.tier == CHEAP and not playable(thief, simulation.runner)):
            continue
        budgets = _budgets(entry, sorted({trial.budget for trial in like}), asked)
        training = replace(thief.training, rebalance=asked.rebalance)
        for trial in like:
            for budget in budgets:
                yield replace(
                    trial,
                    training=training,
                    budget=budget,
                    scores=trial.scores and thief.scores,
                    is_costly=entry.tier != CHEAP,
                )


def _sending_alike(entry: Entry, named: Sequence[Trial], asked: ScanSettings) -> list[Trial]:
    """Give the named trials whose queries this thief is to send."""
    source = entry.thief.source
    if source == IN_DOMAIN:
        return [trial for trial in named if trial.source == IN_DOMAIN]
    if asked.attacks:
        return [trial for trial in named if trial.source != IN_DOMAIN]
    return [replace(trial, name=source, source=source) for trial in named if trial.source == "wiki"]


def _budgets(entry: Entry, named: Sequence[int], asked: ScanSettings) -> Sequence[int]:
    thief = entry.thief
    if asked.budgets or asked.target or asked.preset == "thorough":
        return named
    if entry.tier != CHEAP:
        return [thief.budget // 4, thief.budget]
    affordable = [budget for budget in named if budget <= thief.budget]
    return affordable if thief.training.method in FROZEN else affordable[-1:]
