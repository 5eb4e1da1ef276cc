"""The attacks that a scan can be asked for, such as `wiki` or `wiki:replace=1`."""

from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.settings import require_choice
from nlpaudit.tasks.base import Task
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


@dataclass(frozen=True)
class Attack:
    name: str
    kind: str
    recipe: Recipe
    subset: str | None = None
    """Which part of a larger pool is kept, by how far the victim's training runs agree on it."""

    def restricted(self, subset: str) -> "Attack":
        return replace(self, name=f"{self.name}:subset={subset}", subset=subset)


def parse_attack(text: str, task: Task[Any]) -> Attack:
    name = text.strip().lower()
    kind, *options = name.split(":")
    require_choice("--attack", kind, KINDS)
    if kind not in ("random", "wiki"):
        if options:
            raise InputError(f"--attack {kind} takes no options. Leave out :{options[0]}.")
        return Attack(name, kind, Recipe("wiki", rare="keep"))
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
    return Attack(name, kind, recipe)
