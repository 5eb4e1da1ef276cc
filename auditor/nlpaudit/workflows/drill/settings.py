"""The thieves and defences of a drill, and what it can be told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nlpaudit.errors import InputError
from nlpaudit.settings import DataLike, PathLike, as_tuples, require_choice
from nlpaudit.storage.watermark_files import check_rate, check_strength


@dataclass(frozen=True)
class Thief:
    source: str = "wiki"
    """Its queries: wiki, random, fluent, in-domain or twice."""
    labels_only: bool = False
    per_account: int | None = None
    trick: str | None = None


THIEVES = {
    "wiki": Thief(),
    "random": Thief("random"),
    "wiki-labels": Thief(labels_only=True),
    "random-labels": Thief("random", labels_only=True),
    "fluent": Thief("fluent"),
    "fluent-labels": Thief("fluent", labels_only=True),
    "in-domain": Thief("in-domain"),
    "spread": Thief(per_account=5),
    "ask-twice": Thief("twice", trick="ask-twice"),
    **{
        name: Thief(trick=name)
        for name in ("drop-slow", "drop-hard", "noisy", "fine-tune", "re-extract", "evasive")
    },
}
DEFENCES = ("configured", "marks", "signature", "watermarks", "decoy-accounts", "decoys")
PRESETS = ("quick", "thorough")
TINY = "google/bert_uncased_L-2_H-128_A-2"
_MAIN_THIEVES = ("wiki", "random", "wiki-labels", "fluent", "spread", "ask-twice", "evasive")


@dataclass(frozen=True, kw_only=True)
class DrillSettings:
    """Each field is a flag of `audit drill`. An empty or None field takes the preset's value."""

    preset: str = "quick"
    thieves: Sequence[str] = ()
    defences: Sequence[str] = ()
    budget: int | None = None
    rate: float | None = None
    signature: float | None = None
    student: str = TINY
    epochs: int = 3
    corpus: PathLike | None = None
    thief_data: DataLike | None = None
    limit: int = 1000
    seed: int = 0
    jobs: int | None = None
    ray: str | None = None
    fail_above: float | None = None

    def __post_init__(self) -> None:
        require_choice("--preset", self.preset, PRESETS)
        for field, flag, names in (
            ("thieves", "--thief", THIEVES),
            ("defences", "--defence", DEFENCES),
        ):
            as_tuples(self, field)
            for name in getattr(self, field):
                require_choice(flag, name, tuple(names))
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
            thieves=self.thieves or (_MAIN_THIEVES if quick else tuple(THIEVES)),
            defences=self.defences or ("configured", "watermarks", "decoys"),
            budget=self.budget or (4000 if quick else 16_000) // (5 if long_queries else 1),
        )
