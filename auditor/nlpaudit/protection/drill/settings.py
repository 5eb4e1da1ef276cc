"""This module declares the settings of `audit drill`, and the thieves that its presets play."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nlpaudit.flags import Range, Settings, setting
from nlpaudit.settings import MAX_SHIFT, SHARE, DataLike, PathLike
from nlpaudit.thieves.settings import (
    THEFT_BUDGET,
    base_setting,
    corpus_setting,
    jobs_setting,
    ray_setting,
    thief_data_setting,
)
from nlpaudit.thieves.thief import (
    BEST,
    METHODS,
    MULTILINGUAL,
    SCAN,
    THIEVES,
    TINY,
    WORDS,
    Thief,
    Training,
    parse_thief,
)
from nlpaudit.watermark.files import MOST_STRENGTH
from nlpaudit_watermark.keys import MARK_SHARE

DEFENCES = ("configured", "marks", "signature", "watermarks", "decoy-accounts", "decoys")
_MAIN_THIEVES = (
    "in-domain",
    "wiki",
    "random",
    "wiki-labels",
    "fluent",
    "spread",
    "ask-twice",
    "evasive",
    SCAN,
)


@dataclass(frozen=True, kw_only=True)
class DrillSettings(Settings):
    """Each field is a flag of `audit drill`. An empty or None field takes the preset's value."""

    preset: str = setting(
        "Play the main thieves (quick), or more thieves with a larger budget (thorough).",
        "quick",
        allowed=("quick", "thorough"),
    )
    thieves: Sequence[str] = setting(
        "The thieves to play, in place of the preset's. Name each by one of these words, or by "
        f"several joined with +: {', '.join(WORDS)}.",
        (),
        flag="--thief",
        metavar="NAME,...",
    )
    defences: Sequence[str] = setting(
        "The defences to try. configured is whatever your workspace has switched on.",
        (),
        allowed=DEFENCES,
        flag="--defence",
        metavar="NAME,...",
    )
    budget: int | None = setting(
        "How many queries each thief sends. Without it, that is 4000, or 16000 with --preset "
        "thorough, and a fifth of that if the queries hold passages.",
        allowed=THEFT_BUDGET,
    )
    rate: float | None = setting(
        "The share of queries that get a mark, which is a wrong answer. Without it, the rate is "
        "raised to suit the drill's small budget.",
        allowed=Range(0, MARK_SHARE, includes_minimum=False, hint="For 0.1%, give 0.001."),
    )
    signature: float | None = setting(
        "How far the signature moves scores on average. Without it, that is your workspace's "
        f"value, or {MAX_SHIFT}.",
        allowed=Range(0, MOST_STRENGTH, hint=f"{MAX_SHIFT} is usual."),
        metavar="SHIFT",
    )
    student: str | None = setting(
        "The one public encoder that every thief starts from. Without it, most start from "
        "BERT-tiny, and a probe from the scan's encoder.",
        metavar="MODEL",
    )
    method: str = setting(
        "How the thieves train their copies.", "finetune", allowed=METHODS, metavar="NAME"
    )
    epochs: int = setting("How many passes a thief makes over its answers.", 3, allowed=Range(1))
    base: str | None = base_setting()
    corpus: PathLike | None = corpus_setting()
    thief_data: DataLike | None = thief_data_setting()
    limit: int = setting("The most rows of --data to use.", 1000, allowed=Range(1))
    seed: int = setting("The seed of the queries, the trial key and the training.", 0)
    jobs: int | None = jobs_setting()
    ray: str | None = ray_setting()
    fail_above: float | None = setting(
        "Exit with 1 if a thief gets past your defences with a copy whose agreement is above "
        "this share.",
        allowed=SHARE,
        metavar="SHARE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.thieves:
            # This refuses a wrong name now, before any model is loaded.
            parse_thief(name, Thief(), Thief())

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
