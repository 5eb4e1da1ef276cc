"""What `audit robustness` can be asked to do, and which attack fits which model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from nlpaudit.errors import InputError
from nlpaudit.settings import PathLike, as_tuples, require_at_least, require_choice

READER, CLASSIFIER, WRITER = "extractive question answering", "a classifier", "sequence to sequence"
ATTACKS = {
    **dict.fromkeys(("addsent", "addonesent", "addany", "addcommon", "published"), READER),
    **dict.fromkeys(("wordswap", "randomswap"), CLASSIFIER),
    "seq2sick": WRITER,
}
POSITIONS = ("append", "prepend")
NON_OVERLAP = "non-overlap"
GOALS = (NON_OVERLAP, "1", "2", "3")
LANGUAGE_MODEL = "distilbert/distilgpt2"

_SEARCHES = ("addany", "addcommon", "seq2sick")
SENTENCE_ATTACKS = ("addsent", "addonesent")
_FOR_ATTACKS = {
    "position": (*SENTENCE_ATTACKS, "addany", "addcommon"),
    **dict.fromkeys(("budget", "one_answer"), ("addany", "addcommon")),
    **dict.fromkeys(("candidates", "export_candidates"), SENTENCE_ATTACKS),
    **dict.fromkeys(
        ("goals", "keywords", "prefix", "input_tokens", "steps", "sentiment"), ("seq2sick",)
    ),
    "max_change": ("seq2sick", "wordswap", "randomswap"),
}


@dataclass(frozen=True, kw_only=True)
class RobustnessSettings:
    """Each field is a flag of `audit robustness`."""

    attacks: Sequence[str] = ()
    limit: int | None = None
    via: PathLike | None = None
    seed: int = 0
    position: str = "append"
    budget: int = 1000
    one_answer: bool = False
    candidates: PathLike | None = None
    export_candidates: PathLike | None = None
    goals: Sequence[str] = ()
    keywords: Sequence[str] = ()
    prefix: str | None = None
    input_tokens: int = 40
    steps: int = 200
    max_change: float | None = None
    language_model: str | None = None
    sentiment: PathLike | None = None
    export: PathLike | None = None
    fail_above: float | None = None

    def __post_init__(self) -> None:
        as_tuples(self, "attacks", "goals", "keywords")
        object.__setattr__(self, "goals", tuple(map(str, self.goals)))
        for attack in self.attacks:
            require_choice("--attack", attack, tuple(ATTACKS))
        for goal in self.goals:
            require_choice("--goal", goal, GOALS)
        require_choice("--position", self.position, POSITIONS)
        require_at_least(self, 1, "limit", "budget", "input_tokens", "steps")
        for name in ("max_change", "fail_above"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise InputError(f"{_flag(name)} is a share from 0 to 1. For 30%, give 0.3.")
        if self.export and self.export == self.export_candidates:
            raise InputError("--export and --export-candidates name one file. Give each its own.")
        if len(self.keywords) > 3 or not all(any(map(str.isalnum, k)) for k in self.keywords):
            raise InputError("--keywords takes 1 to 3 words, such as police,arrest.")

    def rows(self, attack: str) -> int:
        return self.limit or (30 if attack in _SEARCHES else 200)

    def chosen(self, kind: str, usual: Sequence[str]) -> Sequence[str]:
        """The attacks to run. A flag that they would ignore is refused."""
        attacks = self.attacks or usual
        for attack in attacks:
            if ATTACKS[attack] != kind:
                fitting = ", ".join(name for name, own in ATTACKS.items() if own == kind)
                raise InputError(
                    f"{attack} is an attack on {ATTACKS[attack]}, and this model is {kind}. "
                    f"Give --attack one of: {fitting}."
                )
        for field in fields(self):
            users = _FOR_ATTACKS.get(field.name, attacks)
            if getattr(self, field.name) != field.default and not set(users) & set(attacks):
                raise InputError(
                    f"{_flag(field.name)} is for {', '.join(users)}. Leave it out, or change "
                    "--attack."
                )
        return attacks


def _flag(name: str) -> str:
    return "--goal" if name == "goals" else f"--{name.replace('_', '-')}"
