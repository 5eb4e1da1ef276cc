"""This module adds thieves to those that a scan's flags and preset name.

They come from the lineup that `audit protect` also uses. An added thief differs from a named one
in how it trains, and as far as it can, it sends the same queries. `schedule` decides later which of
the costly ones are worth playing.
"""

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
"""Every cheap thief plays this many of its smallest budgets, whatever the others have found.

The value is a judgement. Two points show a trend, and each further one costs time.
"""
_TRYOUT_DIVISOR = 4
"""A costly thief first plays at its budget divided by this, to show whether more is worth it."""


def with_added_thieves(
    plan: Plan, requested: ScanSettings, language: str, simulation: Simulation
) -> Plan:
    """Add the lineup's cheap and costly thieves, unless --method or --preset paper was given.

    `requested` holds the settings as the user gave them, before the preset filled them in.
    """
    if requested.methods or plan.settings.preset == "paper":
        return plan
    planned = list(plan.trials)
    if not (requested.budgets or requested.target):
        planned = _without_large_in_domain_budgets(planned, len(simulation.sources.scraped_queries))

    added = list(_adapting_trials(planned, requested, simulation))
    students: Sequence[str | None] = requested.students or (None,)
    for student in students:
        if student and not _is_one_encoder(student, simulation):
            continue
        lineup = simulation.lineup(language, student, requested.base)
        lineup = replace(lineup, thorough=requested.preset == "thorough")
        added += _lineup_trials(lineup, planned, requested, simulation)
    return replace(plan, trials=list(dict.fromkeys([*planned, *added])))


def _without_large_in_domain_budgets(trials: Sequence[Trial], real_rows: int) -> list[Trial]:
    """End the in-domain thief's budgets at the first that uses all of its real rows.

    Past that, the thief can only join pieces of its rows, which teaches a copy little.
    """
    budgets = sorted({trial.budget for trial in trials})
    using_all_rows = [budget for budget in budgets[FIRST_BUDGETS - 1 :] if budget >= real_rows]
    largest = min(using_all_rows, default=budgets[-1])
    return [trial for trial in trials if trial.source != IN_DOMAIN or trial.budget <= largest]


def _is_one_encoder(student: str, simulation: Simulation) -> bool:
    """Say whether a --student names one model as it is, and not several that are joined."""
    trainer = simulation.runner.trainer(Training("probe", student))
    return [encoder.name for encoder in trainer.students] == [student]


def _adapting_trials(
    planned: Sequence[Trial], requested: ScanSettings, simulation: Simulation
) -> Iterator[Trial]:
    """Yield a trial that adapts the student, wherever a --student already does the task."""
    if not requested.students or simulation.task.can(Capability.VECTORS):
        return
    for trial in planned:
        name = trial.training.student
        student = simulation.runner.trainer(trial.training).student
        if _is_one_encoder(name, simulation) and student.has_head_for(simulation.task):
            yield replace(trial, training=Training("adapt", name))


def _lineup_trials(
    lineup: Lineup, planned: Sequence[Trial], requested: ScanSettings, simulation: Simulation
) -> Iterator[Trial]:
    """Yield the trials of each thief in the lineup who trains differently from the plain one."""
    # The named trials repeat the same queries for each way of training, so one way is enough.
    first_training = planned[0].training
    candidates = [
        trial for trial in planned if trial.training == first_training and not trial.subset
    ]
    for entry in lineup.entries():
        thief = entry.thief
        if entry.tier == CLEVER or thief.training == lineup.plain.training:
            continue
        templates = _templates(entry, candidates, requested)
        if not templates:
            continue
        # A costly thief is not checked yet, as that would fetch models that it may never need.
        if entry.tier == CHEAP and not playable(thief, simulation.runner):
            continue
        named_budgets = sorted({template.budget for template in templates})
        budgets = _budgets(entry, named_budgets, requested)
        training = replace(thief.training, rebalance=requested.rebalance)
        for template in templates:
            for budget in budgets:
                yield replace(
                    template,
                    training=training,
                    budget=budget,
                    scores=template.scores and thief.scores,
                    is_costly=entry.tier != CHEAP,
                )


def _templates(entry: Entry, planned: Sequence[Trial], requested: ScanSettings) -> list[Trial]:
    """Return the named trials from which an added thief takes its queries, seeds and options."""
    source = entry.thief.source
    if source == IN_DOMAIN:
        return [trial for trial in planned if trial.source == IN_DOMAIN]
    if requested.attacks:
        return [trial for trial in planned if trial.source != IN_DOMAIN]
    return [
        replace(trial, name=source, source=source) for trial in planned if trial.source == "wiki"
    ]


def _budgets(entry: Entry, named_budgets: Sequence[int], requested: ScanSettings) -> Sequence[int]:
    """Choose an added thief's budgets. A quick scan keeps to those that the thief can afford."""
    thief = entry.thief
    if requested.budgets or requested.target or requested.preset == "thorough":
        return named_budgets
    if entry.tier != CHEAP:
        return [thief.budget // _TRYOUT_DIVISOR, thief.budget]
    affordable = [budget for budget in named_budgets if budget <= thief.budget]
    if thief.training.method in FROZEN:
        return affordable
    # Training a whole network again for each budget would take too long.
    return affordable[-1:]
