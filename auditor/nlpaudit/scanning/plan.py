"""Turns settings into the list of thieves to simulate."""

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
from nlpaudit.thieves.thief import CANDIDATES_A_QUERY, MULTILINGUAL, SOURCES, Thief, Training
from nlpaudit_attacks.extraction.generators import Recipe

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
    is_costly: bool = False
    """Whether it is played only while it could change the verdict."""


@dataclass(frozen=True)
class Plan:
    settings: ScanSettings
    """With the preset's values filled in."""
    trials: list[Trial]
    """Trials that share queries and a student are adjacent, with the smallest budget first."""

    @property
    def needs_scraped_text(self) -> bool:
        return any(map(needs_scraped_text, self.trials))


def parse_attack(text: str, task: Task[Any]) -> Trial:
    """A name such as `wiki` or `wiki:replace=1`."""
    name = text.strip().lower()
    kind, *options = name.split(":")
    require_choice("--attack", kind, SOURCES)
    if reason := source_named(kind).obstacle(task):
        raise InputError(f"--attack {kind} does not suit this model. {reason}")
    if kind not in ("random", "wiki"):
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
    asked: ScanSettings, task: Task[Any], has_data: bool, language: str, progress: Progress
) -> Plan:
    """List the thieves that the flags and the preset name."""
    multilingual = None if language == ENGLISH else MULTILINGUAL
    settings = with_preset(asked, task.long_queries, has_data, multilingual)
    attacks = list(dict.fromkeys(parse_attack(text, task) for text in settings.attacks))
    _check_options(settings, attacks, task, has_data)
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
    budgets = sorted({count_queries(budget, size) for budget in settings.budgets})
    if settings.pool is not None and settings.pool < budgets[-1]:
        raise InputError(f"--pool must be at least the largest budget, {budgets[-1]:,}.")
    pool = settings.pool or CANDIDATES_A_QUERY * budgets[-1]
    attacks = [replace(a, pool=pool) if a.source == "active" or a.subset else a for a in attacks]

    if budgets[0] < 10:
        progress.notice(f"One budget is only {budgets[0]}. A comma separates budgets: write 2500.")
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
    habits: dict[str, Any] = {"scores": scores, "decimals": decimals, "topic": settings.topic}
    attacks = [replace(attack, refused=settings.refused, **habits) for attack in attacks]
    trials = [
        replace(attack, budget=budget, training=t, seed=seed)
        for t, seed, attack, budget in product(trainings, settings.seeds, attacks, budgets)
    ]
    return Plan(settings, trials)


def _check_options(
    settings: ScanSettings, attacks: list[Trial], task: Task[Any], has_data: bool
) -> None:
    """A flag that would be ignored is refused, or the report would seem to cover it."""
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
