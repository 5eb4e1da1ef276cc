"""This module turns a scan's settings into the list of thefts to simulate.

There is one trial for each combination of a way of training, a seed, an attack and a budget.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from nlpaudit.data.language import ENGLISH
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.scanning.settings import ScanSettings, count_queries, with_preset
from nlpaudit.settings import require_choice
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.queries.sources import source_named
from nlpaudit.thieves.queries.steering import SteeredSource
from nlpaudit.thieves.stealing import needs_scraped_text
from nlpaudit.thieves.thief import CANDIDATES_PER_QUERY, MULTILINGUAL, SOURCES, Thief, Training
from nlpaudit_attacks.extraction.generators import Recipe

SUBSETS = ("high", "low", "random")
"""With --victim-runs, thieves also send the queries on which the runs agree most and least."""

_PAPER_ATTACKS = ("random", "wiki")
_SUSPICIOUSLY_SMALL_BUDGET = 10
"""A smaller budget is probably the start of a number such as 2,500."""

_OPTIONS: dict[str, dict[str, Any]] = {
    "sampling": {"uniform": "uniform", "unigram": "unigram"},
    "rare": {"replace": "replace", "keep": "keep"},
    "hypothesis": {"edited": "edited", "shuffled": "shuffled", "independent": "independent"},
    "replace": {str(count): count for count in range(1, 10)},
    "starters": {"yes": True, "no": False},
}
"""For each option of an attack, this maps what a user may write to the value in `Recipe`."""
_ONLY_FOR = {"sampling": "random", "rare": "wiki"}
"""These options suit only one of the two attacks."""


@dataclass(frozen=True, kw_only=True)
class Trial(Thief):
    """A trial is one simulated theft of a scan. Its name is that of its attack."""

    subset: str | None = None
    """This is one of `SUBSETS`, if the thief sends only a part of a larger pool of queries."""
    is_costly: bool = False
    """A costly trial is played only while it could change the verdict."""


@dataclass(frozen=True)
class Plan:
    """A plan lists every trial that a scan may play."""

    settings: ScanSettings
    """The preset's values are filled in here."""
    trials: list[Trial]
    """Trials that share queries and a student are adjacent, with the smallest budget first."""

    @property
    def needs_scraped_text(self) -> bool:
        return any(map(needs_scraped_text, self.trials))


def parse_attack(text: str, task: Task[Any]) -> Trial:
    """Read an attack's name, such as `wiki` or `wiki:replace=1`, and check it against the task."""
    name = text.strip().lower()
    kind, *options = name.split(":")
    require_choice("--attack", kind, SOURCES)
    reason = source_named(kind).obstacle(task)
    if reason:
        raise InputError(f"--attack {kind} does not suit this model. {reason}")
    if kind not in _PAPER_ATTACKS:
        if options:
            raise InputError(f"--attack {kind} takes no options. Leave out :{options[0]}.")
        return Trial(name=name, source=kind)
    allowed = [key for key in task.queries.recipe_options if _ONLY_FOR.get(key, kind) == kind]
    recipe = Recipe("wiki" if kind == "wiki" else "random")
    for option in options:
        key, _, value = option.partition("=")
        if key not in allowed:
            raise InputError(
                f"--attack {kind} has no option {key!r} for the {task.name} task. "
                f"It has: {', '.join(allowed)}."
            )
        require_choice(f"--attack {kind}:{key}", value, tuple(_OPTIONS[key]))
        recipe = replace(recipe, **{key: _OPTIONS[key][value]})
    return Trial(name=name, source=kind, recipe=recipe)


def make_plan(
    requested: ScanSettings, task: Task[Any], has_data: bool, language: str, progress: Progress
) -> Plan:
    """List the trials that the flags and the preset name."""
    multilingual = None if language == ENGLISH else MULTILINGUAL
    settings = with_preset(requested, task.long_queries, has_data, multilingual)
    attacks = _attacks(settings, task, has_data, language, progress)
    budgets = _budgets(settings, task, progress)
    if settings.methods == ("probe",) and (requested.epochs or requested.learning_rate):
        progress.notice("--epochs and --learning-rate do nothing without --method finetune.")
    trainings = _trainings(settings, task, has_named_students=bool(requested.students))

    pool = settings.pool or CANDIDATES_PER_QUERY * budgets[-1]
    decimals = settings.decimals if settings.answers == "rounded" else None
    trials = []
    for training, seed, attack, budget in product(trainings, settings.seeds, attacks, budgets):
        trial = replace(
            attack,
            budget=budget,
            training=training,
            seed=seed,
            refused=settings.refused,
            scores=settings.answers != "labels",
            decimals=decimals,
            topic=settings.topic,
        )
        if trial.source == "active" or trial.subset:
            trial = replace(trial, pool=pool)
        trials.append(trial)
    return Plan(settings, trials)


def _attacks(
    settings: ScanSettings, task: Task[Any], has_data: bool, language: str, progress: Progress
) -> list[Trial]:
    """Return one trial for each kind of query, with no budget or training chosen yet."""
    attacks = list(dict.fromkeys(parse_attack(text, task) for text in settings.attacks))
    _check_options(settings, attacks, task, has_data)
    if settings.writer:
        attacks = [replace(attack, writer=settings.writer) for attack in attacks]
    elif language != ENGLISH and any(attack.source == "written" for attack in attacks):
        progress.caution(
            "The written attack's queries are in English, and your model's text is not, so that "
            "copy understates the risk. Use --attack search."
        )
    if settings.victim_runs:
        paper_attacks = [attack for attack in attacks if attack.source in _PAPER_ATTACKS]
        for attack, subset in product(paper_attacks, SUBSETS):
            attacks.append(replace(attack, name=f"{attack.name}:subset={subset}", subset=subset))
    return attacks


def _budgets(settings: ScanSettings, task: Task[Any], progress: Progress) -> list[int]:
    """Return the budgets as numbers of queries, with the smallest first."""
    has_multiples = any(str(budget).endswith("x") for budget in settings.budgets)
    if has_multiples and settings.train_size is None:
        progress.notice(
            f"Taking 1x as {task.paper.train_size:,} queries, the paper's training set for this "
            "task. Give the size of yours with --train-size."
        )
    train_size = settings.train_size or task.paper.train_size
    budgets = sorted({count_queries(budget, train_size) for budget in settings.budgets})
    if settings.pool is not None and settings.pool < budgets[-1]:
        raise InputError(f"--pool must be at least the largest budget, {budgets[-1]:,}.")
    if budgets[0] < _SUSPICIOUSLY_SMALL_BUDGET:
        progress.notice(
            f"One budget is only {budgets[0]}. A comma separates budgets, so write a number such "
            "as 2500 without one."
        )
    return budgets


def _trainings(settings: ScanSettings, task: Task[Any], has_named_students: bool) -> list[Training]:
    """Pair each student with each method."""
    assert settings.epochs is not None, "Every preset sets the epochs."
    trainings = []
    for student, method in product(settings.students, settings.methods):
        start: str | None = student
        # The preset's student is a bare encoder, which has no answers of its own to adapt.
        if method == "adapt" and not has_named_students:
            start = task.public_start()
        if start is None:
            raise InputError("--method adapt needs a public model for this task. Give --student.")
        training = Training(
            method=method,
            student=start,
            epochs=settings.epochs,
            learning_rate=settings.learning_rate,
            rebalance=settings.rebalance,
        )
        trainings.append(training)
    return trainings


def _check_options(
    settings: ScanSettings, attacks: list[Trial], task: Task[Any], has_data: bool
) -> None:
    """Refuse a flag that would be ignored, as the report would seem to cover it."""
    kinds = {attack.source for attack in attacks}
    scraping = [attack.source for attack in attacks if needs_scraped_text(attack)]
    if scraping and settings.thief_data is None and not has_data:
        raise InputError(f"--attack {scraping[0]} needs real text. Give --data or --thief-data.")
    if not scraping and settings.thief_data is not None:
        raise InputError("--thief-data is for the in-domain attack. Add in-domain to --attack.")
    is_steered = any(isinstance(source_named(kind), SteeredSource) for kind in kinds)
    if settings.topic and not is_steered:
        raise InputError(
            "--topic is for the active, search and written attacks. Add one to --attack."
        )
    if "written" not in kinds and settings.writer:
        raise InputError("--writer is for the written attack. Add written to --attack.")
    if settings.pool and "active" not in kinds and not settings.victim_runs:
        raise InputError("--pool is for the active attack and for --victim-runs. Leave it out.")
    if settings.refused != "keep" and not task.head.no_answer:
        raise InputError('--refused needs a model that can say "no answer". Add --no-answer.')
