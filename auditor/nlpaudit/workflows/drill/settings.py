"""The thieves and defences of a drill, and what it can be told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nlpaudit.errors import InputError
from nlpaudit.extraction.thieves import (
    BEST,
    METHODS,
    MULTILINGUAL,
    SCAN,
    THIEVES,
    TINY,
    Thief,
    Training,
    parse_thief,
)
from nlpaudit.settings import DataLike, PathLike, as_files, as_tuples, require_choice
from nlpaudit.storage.watermark_files import check_rate, check_strength

DEFENCES = ("configured", "marks", "signature", "watermarks", "decoy-accounts", "decoys")
PRESETS = ("quick", "thorough")
_MAIN_THIEVES = (
    *("in-domain", "wiki", "random", "wiki-labels", "fluent"),
    *("spread", "ask-twice", "evasive", SCAN),
)


class _Default(str):
    """A default that can be told from the same text given on purpose."""


@dataclass(frozen=True, kw_only=True)
class DrillSettings:
    """Each field is a flag of `audit drill`. An empty or None field takes the preset's value."""

    preset: str = "quick"
    thieves: Sequence[str] = ()
    defences: Sequence[str] = ()
    budget: int | None = None
    rate: float | None = None
    signature: float | None = None
    student: str = _Default(TINY)
    method: str = "finetune"
    epochs: int = 3
    base: str | None = None
    corpus: PathLike | None = None
    thief_data: DataLike | None = None
    limit: int = 1000
    seed: int = 0
    jobs: int | None = None
    ray: str | None = None
    fail_above: float | None = None

    def __post_init__(self) -> None:
        require_choice("--preset", self.preset, PRESETS)
        require_choice("--method", self.method, METHODS)
        as_files(self, "thief_data")
        as_tuples(self, "thieves", "defences")
        for name in self.thieves:
            parse_thief(name, Thief(), Thief())
        for name in self.defences:
            require_choice("--defence", name, DEFENCES)
        if self.rate is not None:
            check_rate(self.rate)
        check_strength(self.signature or 0)
        if self.budget is not None and not 100 <= self.budget <= 200_000:
            raise InputError("--budget is each thief's queries, from 100 to 200,000.")
        if min(self.epochs, self.limit) < 1:
            raise InputError("--epochs and --limit must be 1 or more.")
        if self.fail_above is not None and not 0 <= self.fail_above <= 1:
            raise InputError("--fail-above is a share from 0 to 1. For 70%, give 0.7.")

    def filled(self, long_queries: bool) -> "DrillSettings":
        quick = self.preset == "quick"
        return replace(
            self,
            thieves=self.thieves or (_MAIN_THIEVES if quick else THIEVES),
            defences=self.defences or ("configured", "watermarks", "decoys"),
            budget=self.budget or (4000 if quick else 16_000) // (5 if long_queries else 1),
        )

    def planned(
        self,
        plain: Thief,
        long_queries: bool,
        best: Thief | None = None,
        more: Sequence[str] = (),
    ) -> tuple["DrillSettings", list[Thief]]:
        """The filled settings and their thieves. A --student is the only model that any loads.

        `plain` and `best` are the default scan's thieves, and `more` join the preset's.
        """
        own, chosen = self.filled(long_queries), self.has_student
        if not self.thieves:
            own = replace(own, thieves=(*own.thieves, *[BEST] * bool(best), *more))
        probed = self.student if chosen else plain.training.student
        student = (
            probed if self.method == "probe" or plain.training.student == MULTILINGUAL else None
        )
        if self.method == "adapt" and not chosen and best:
            student = best.training.student
        own = replace(own, student=student or str(self.student))
        training = Training(own.method, own.student, own.epochs)
        usual = replace(plain, budget=own.budget or 0, training=training, seed=own.seed)

        def like(thief: Thief, training: Training) -> Thief:
            budget = min(thief.budget, self.budget or thief.budget)
            return replace(usual, source=thief.source, budget=budget, training=training)

        scans = like(plain, Training(plain.training.method, probed, own.epochs))
        best = best and like(best, best.training)
        return own, [parse_thief(name, usual, scans, best) for name in own.thieves]

    @property
    def has_student(self) -> bool:
        return not isinstance(self.student, _Default)
