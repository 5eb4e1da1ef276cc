"""Turns settings into the list of thieves to simulate."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.extraction.thieves import Thief, Training
from nlpaudit.progress import Progress
from nlpaudit.settings import require_choice
from nlpaudit.tasks.base import Task
from nlpaudit.workflows.scan.settings import ScanSettings, count_queries, with_preset
from nlpaudit_attacks.generators import Recipe

KINDS = ("random", "wiki", "in-domain", "active")
SUBSETS = ("high", "low", "random")

_OPTIONS: dict[str, dict[str, Any]] = {
    "sampling": {"uniform": "uniform", "unigram": "unigram"},
    "rare": {"replace": "replace", "keep": "keep"},
    "hypothesis": {"edited": "edited", "shuffled": "shuffled", "independent": "independent"},
    "replace": {str(count): count for count in range(1, 10)},
    "starters": {"yes": True, "no": False},
}
_ONLY_FOR = {"sampling": "random", "rare": "wiki"}


@dataclass(frozen=True, kw_only=True)
class Trial(Thief):
    """A thief of the scan. Its name is its attack's."""

    subset: str | None = None
    """Which part of a larger pool is kept, by how far the victim's training runs agree on it."""

    @property
    def setting(self) -> tuple[str, int, str, str]:
        return self.name, self.budget, self.training.student, self.training.method


@dataclass(frozen=True)
class Plan:
    settings: ScanSettings
    """With the preset's values filled in."""
    trials: list[Trial]
    """Those that share queries and a student are adjacent, largest budget first."""

    @property
    def largest_budget(self) -> int:
        return max(trial.budget for trial in self.trials)

    @property
    def pool(self) -> int:
        """How many candidates there are for an attack that picks among them."""
        return self.settings.pool or 4 * self.largest_budget


def parse_attack(text: str, task: Task[Any]) -> Trial:
    """A name such as `wiki` or `wiki:replace=1`."""
    name = text.strip().lower()
    kind, *options = name.split(":")
    require_choice("--attack", kind, KINDS)
    if kind not in ("random", "wiki"):
        if options:
            raise InputError(f"--attack {kind} takes no options. Leave out :{options[0]}.")
        return Trial(name=name, source=kind)
    allowed = [key for key in task.recipe_options if _ONLY_FOR.get(key, kind) == kind]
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


def make_plan(asked: ScanSettings, task: Task[Any], progress: Progress) -> Plan:
    settings = with_preset(asked, task.long_queries)
    attacks = list(dict.fromkeys(parse_attack(text, task) for text in settings.attacks))
    _check_options(settings, attacks, task)
    plain = [attack for attack in attacks if attack.source in ("random", "wiki")]
    if settings.victim_runs:
        attacks += [
            replace(a, name=f"{a.name}:subset={s}", subset=s) for a in plain for s in SUBSETS
        ]

    if settings.train_size is None and any(str(b).endswith("x") for b in settings.budgets):
        progress.notice(
            f"Taking 1x as {task.paper.train_size:,} queries, the paper's training set for this "
            "task. Give the size of yours with --train-size."
        )
    size = settings.train_size or task.paper.train_size
    budgets = sorted({count_queries(budget, size) for budget in settings.budgets}, reverse=True)
    if settings.pool is not None and settings.pool < budgets[0]:
        raise InputError(f"--pool must be at least the largest budget, {budgets[0]:,}.")

    if budgets[-1] < 10:
        progress.notice(f"One budget is only {budgets[-1]}. A comma separates budgets: write 2500.")
    if settings.methods == ("probe",) and (asked.epochs or asked.learning_rate):
        progress.notice("--epochs and --learning-rate do nothing without --method finetune.")

    how = settings.epochs or 3, settings.learning_rate, settings.rebalance
    trainings = [Training(m, s, *how) for s in settings.students for m in settings.methods]
    scores = settings.answers != "labels"
    decimals = settings.decimals if settings.answers == "rounded" else None
    trials = [
        replace(attack, budget=budget, training=t, seed=seed, scores=scores, decimals=decimals)
        for t, seed, attack, budget in product(trainings, settings.seeds, attacks, budgets)
    ]
    return Plan(settings, trials)


def _check_options(settings: ScanSettings, attacks: list[Trial], task: Task[Any]) -> None:
    """A flag that would be ignored is refused, or the report would seem to cover it."""
    kinds = {attack.source for attack in attacks}
    if "in-domain" in kinds and settings.thief_data is None:
        raise InputError("--attack in-domain needs text for the thief. Give --thief-data FILE.")
    if "in-domain" not in kinds and settings.thief_data is not None:
        raise InputError("--thief-data is for the in-domain attack. Add in-domain to --attack.")
    if "active" not in kinds and settings.topic:
        raise InputError("--topic is for the active attack. Add active to --attack.")
    if settings.pool and "active" not in kinds and not settings.victim_runs:
        raise InputError("--pool is for the active attack and for --victim-runs. Leave it out.")
    if settings.refused != "keep" and task.refusal is None:
        raise InputError('--refused needs a model that can say "no answer". Add --no-answer.')
