"""The thieves and defences of a drill, and what it can be told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nlpaudit.errors import InputError
from nlpaudit.settings import DataLike, PathLike, as_files, as_tuples, require_choice
from nlpaudit.thieves.thief import (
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
from nlpaudit.watermark.files import check_rate, check_strength

DEFENCES = ("configured", "marks", "signature", "watermarks", "decoy-accounts", "decoys")
PRESETS = ("quick", "thorough")
_MAIN_THIEVES = (
    *("in-domain", "wiki", "random", "wiki-labels", "fluent"),
    *("spread", "ask-twice", "evasive", SCAN),
)


@dataclass(frozen=True, kw_only=True)
class DrillSettings:
    """Each field is a flag of `audit drill`. An empty or None field takes the preset's value."""

    preset: str = "quick"
    thieves: Sequence[str] = ()
    defences: Sequence[str] = ()
    budget: int | None = None
    rate: float | None = None
    signature: float | None = None
    student: str | None = None
    """If given, it is the only model that any thief loads. Otherwise `planned` chooses."""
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

    def planned(
        self,
        plain: Thief,
        long_queries: bool,
        best: Thief | None = None,
        more: Sequence[str] = (),
    ) -> tuple["DrillSettings", list[Thief]]:
        """Give the settings as the drill will run them, and their thieves.

        `plain` and `best` are the default scan's plain thief and its strongest one. `more` names
        thieves to add to the preset's.
        """
        settings = with_preset(self, long_queries)
        names = list(settings.thieves)
        if not self.thieves:
            if best:
                names.append(BEST)
            names.extend(more)
        student = self._choose_student(plain, best)
        settings = replace(settings, thieves=names, student=student)
        usual = replace(
            plain,
            budget=settings.budget or 0,
            training=Training(self.method, student, self.epochs),
            seed=self.seed,
        )

        def borrowed_from_scan(thief: Thief, training: Training) -> Thief:
            """Keep the thief's source and its budget, unless --budget is smaller."""
            budget = min(thief.budget, self.budget or thief.budget)
            return replace(usual, source=thief.source, budget=budget, training=training)

        scan_student = plain.training.student if self.student is None else self.student
        scan_training = Training(plain.training.method, scan_student, self.epochs)
        scan_thief = borrowed_from_scan(plain, scan_training)
        best_thief = borrowed_from_scan(best, best.training) if best else None
        return settings, [parse_thief(name, usual, scan_thief, best_thief) for name in names]

    def _choose_student(self, plain: Thief, best: Thief | None) -> str:
        """Name the encoder of every thief that is not borrowed from the scan."""
        if self.student is not None:
            return self.student
        if self.method == "adapt" and best:
            return best.training.student
        if self.method == "probe" or plain.training.student == MULTILINGUAL:
            return plain.training.student
        return TINY


def with_preset(settings: DrillSettings, long_queries: bool) -> DrillSettings:
    """Take the thieves, the defences and the budget from the preset, where they are not given.

    `long_queries` hold passages and cost several times more to run, so their budget is a fifth.
    """
    thieves: Sequence[str]
    if settings.preset == "quick":
        thieves = _MAIN_THIEVES
        budget = 4000
    else:
        thieves = THIEVES
        budget = 16_000
    if long_queries:
        budget //= 5
    return replace(
        settings,
        thieves=settings.thieves or thieves,
        defences=settings.defences or ("configured", "watermarks", "decoys"),
        budget=settings.budget or budget,
    )
