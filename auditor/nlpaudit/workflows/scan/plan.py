"""Turns settings into the list of thieves to simulate."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from nlpaudit.data.language import ENGLISH
from nlpaudit.errors import InputError
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.strongest import available, can_search, stronger_thieves
from nlpaudit.extraction.thieves import MULTILINGUAL, SEARCHES, Thief, Training
from nlpaudit.progress import Progress
from nlpaudit.settings import require_choice
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.workflows.scan.settings import ScanSettings, count_queries, with_preset
from nlpaudit_attacks.generators import Recipe

KINDS = ("random", "wiki", "in-domain", "active", *SEARCHES)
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
    added: bool = False
    """By the scan itself, to those that the flags and the preset name."""

    @property
    def setting(self) -> tuple[str, int, str, str]:
        return self.name, self.budget, self.training.student, self.training.method


@dataclass(frozen=True)
class Plan:
    settings: ScanSettings
    """With the preset's values filled in."""
    trials: list[Trial]
    """Those that share queries and a student are adjacent, largest budget first."""

    def largest_budget_of(self, attack: str) -> int:
        return max(trial.budget for trial in self.trials if trial.name == attack)

    @property
    def pool(self) -> int:
        """How many candidates there are for an attack that picks among them."""
        return self.settings.pool or 4 * max(t.budget for t in self.trials if not t.added)


def parse_attack(text: str, task: Task[Any]) -> Trial:
    """A name such as `wiki` or `wiki:replace=1`."""
    name = text.strip().lower()
    kind, *options = name.split(":")
    require_choice("--attack", kind, KINDS)
    if kind in SEARCHES and not can_search(task):
        raise InputError(f"--attack {kind} needs a classifier of single texts. Use wiki or active.")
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


def make_plan(
    asked: ScanSettings, task: Task[Any], progress: Progress, language: str = ENGLISH
) -> Plan:
    settings = with_preset(asked, task.long_queries, None if language == ENGLISH else MULTILINGUAL)
    attacks = list(dict.fromkeys(parse_attack(text, task) for text in settings.attacks))
    _check_options(settings, attacks, task)
    if settings.writer:
        attacks = [replace(attack, writer=settings.writer) for attack in attacks]
    elif language != ENGLISH and any(attack.source == "written" for attack in attacks):
        progress.caution(
            "The written attack's queries are in English, and your model's text is not, so that "
            "copy understates the risk. Use --attack search."
        )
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
    if "adapt" in settings.methods and not asked.students:
        if (start := task.public_start()) is None:
            raise InputError("--method adapt needs a public model for this task. Give --student.")
        trainings = [replace(t, student=start) if t.method == "adapt" else t for t in trainings]
    scores = settings.answers != "labels"
    decimals = settings.decimals if settings.answers == "rounded" else None
    trials = [
        replace(attack, budget=budget, training=t, seed=seed, scores=scores, decimals=decimals)
        for t, seed, attack, budget in product(trainings, settings.seeds, attacks, budgets)
    ]
    return Plan(settings, trials)


def with_stronger_thieves(plan: Plan, asked: ScanSettings, language: str, runner: Runner) -> Plan:
    """Adds the task's best, unless a flag says how to train. A --student may be a public start."""
    task, settings, named = runner.context.task, plan.settings, plan.trials
    for trial in named:
        # A bad --writer is an error, and no reason to caution.
        runner.writer(trial)
    if asked.methods or settings.preset == "paper":
        return plan
    if asked.students:
        students = (runner.trainer(trial.training).students for trial in named)
        starts = {own[0].name for own in students if len(own) == 1 and own[0].has_head_for(task)}
        trials = [
            t for t in named if t.training.student in starts and not task.can(Capability.VECTORS)
        ]
        more = [replace(t, training=Training("adapt", t.training.student)) for t in trials]
        return replace(plan, trials=[*named, *dict.fromkeys(replace(t, added=True) for t in more)])
    thorough = settings.preset == "thorough"
    known = stronger_thieves(task, language, thorough)
    thieves, reasons = available([replace(t, writer=named[0].writer) for t in known], runner)
    for reason in reasons:
        runner.context.progress.caution(f"A stronger thief was not played: {reason}")
    more = []
    for thief in thieves:
        like = [t for t in named if t.training == named[0].training and not t.subset]
        if not asked.attacks:
            like = [t for t in like if t.source == "wiki"]
            like = [replace(t, name=thief.source, source=thief.source) for t in like]
        if not (asked.budgets or asked.target or thorough):
            like = [replace(t, budget=thief.budget // part) for t in like for part in (1, 4)]
        more += dict.fromkeys(replace(t, training=thief.training, added=True) for t in like)
    gated = settings.fail_above is not None or settings.baseline
    if more and task.long_queries and not (asked.attacks or gated or thorough):
        # The time that RANDOM would take goes to the stronger thief.
        named = [trial for trial in named if trial.source != "random"]
    return replace(plan, trials=[*named, *more])


def _check_options(settings: ScanSettings, attacks: list[Trial], task: Task[Any]) -> None:
    """A flag that would be ignored is refused, or the report would seem to cover it."""
    kinds = {attack.source for attack in attacks}
    if "in-domain" in kinds and settings.thief_data is None:
        raise InputError("--attack in-domain needs text for the thief. Give --thief-data FILE.")
    if "in-domain" not in kinds and settings.thief_data is not None:
        raise InputError("--thief-data is for the in-domain attack. Add in-domain to --attack.")
    if not kinds & {"active", *SEARCHES} and settings.topic:
        raise InputError(
            "--topic is for the active, search and written attacks. Add one to --attack."
        )
    if "written" not in kinds and settings.writer:
        raise InputError("--writer is for the written attack. Add written to --attack.")
    if settings.pool and "active" not in kinds and not settings.victim_runs:
        raise InputError("--pool is for the active attack and for --victim-runs. Leave it out.")
    if settings.refused != "keep" and task.refusal is None:
        raise InputError('--refused needs a model that can say "no answer". Add --no-answer.')
