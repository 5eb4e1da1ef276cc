"""Turns settings into the list of thieves to simulate."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.tasks.base import Disclosure, Task
from nlpaudit.workflows.scan.attacks import SUBSETS, Attack, parse_attack
from nlpaudit.workflows.scan.settings import ScanSettings, count_queries, with_preset


@dataclass(frozen=True)
class Trial:
    """One thief."""

    attack: Attack
    budget: int
    student: str
    method: str
    seed: int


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

    @property
    def disclosure(self) -> Disclosure:
        answers, decimals = self.settings.answers, self.settings.decimals
        return Disclosure(answers != "labels", decimals if answers == "rounded" else None)


def make_plan(asked: ScanSettings, task: Task[Any], progress: Progress) -> Plan:
    settings = with_preset(asked, task.long_queries)
    attacks = list(dict.fromkeys(parse_attack(text, task) for text in settings.attacks))
    _check_options(settings, attacks, task)
    plain = [attack for attack in attacks if attack.kind in ("random", "wiki")]
    if settings.victim_runs:
        attacks += [attack.restricted(subset) for attack in plain for subset in SUBSETS]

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

    grid = product(settings.students, settings.methods, settings.seeds, attacks, budgets)
    trials = [Trial(a, budget, student, method, seed) for student, method, seed, a, budget in grid]
    return Plan(settings, trials)


def _check_options(settings: ScanSettings, attacks: list[Attack], task: Task[Any]) -> None:
    """A flag that would be ignored is refused, or the report would seem to cover it."""
    kinds = {attack.kind for attack in attacks}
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
