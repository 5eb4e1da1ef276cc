"""What a scan can be asked to do, and the presets that fill in the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.settings import (
    DataLike,
    PathLike,
    as_files,
    as_tuples,
    require_at_least,
    require_choice,
)
from nlpaudit.thieves.thief import METHODS, Training, scan_thief

PRESETS = ("quick", "thorough", "paper")
ANSWERS = ("scores", "rounded", "labels")
REFUSED = ("keep", "drop", "thin")
MAX_BUDGET = 5_000_000

PAPER_PRICE = 62.35 / 67.349
"""Dollars for 1,000 billing units: the paper's bill for its 67,349 SST-2 queries."""

_TARGET_BUDGETS = (50, 100, 250, 500, 1000, 2000, 4000, 8000)
_BUDGET = re.compile(r"(\d{1,12})|(\d{0,6}\.?\d{1,6})x")


@dataclass(frozen=True, kw_only=True)
class ScanSettings:
    """Each field is a flag of `audit scan`. An empty or None field takes the preset's value."""

    preset: str = "quick"
    corpus: PathLike | None = None
    attacks: Sequence[str] = ()
    budgets: Sequence[int | str] = ()
    train_size: int | None = None
    students: Sequence[str] = ()
    methods: Sequence[str] = ()
    seeds: Sequence[int] = (0,)
    answers: str = "scores"
    decimals: int = 2
    refused: str = "keep"
    rebalance: bool = True
    epochs: int | None = None
    learning_rate: float | None = None
    limit: int | None = None
    held_out: int | None = None
    thief_data: DataLike | None = None
    topic: str | None = None
    pool: int | None = None
    victim_runs: Sequence[PathLike] = ()
    price: float = PAPER_PRICE
    unit_chars: int = 1000
    keep_copy: PathLike | None = None
    transfer: bool = False
    jobs: int | None = None
    ray: str | None = None
    fail_above: float | None = None
    baseline: PathLike | None = None
    target: float | None = None
    writer: str | None = None
    base: str | None = None

    def __post_init__(self) -> None:
        as_tuples(self, "attacks", "budgets", "students", "methods", "seeds", "victim_runs")
        as_files(self, "thief_data")
        require_choice("--preset", self.preset, PRESETS)
        require_choice("--answers", self.answers, ANSWERS)
        require_choice("--refused", self.refused, REFUSED)
        if self.target is not None and not 0 < self.target <= 1:
            raise InputError("--target is an agreement above 0 and up to 1. For 90%, give 0.9.")
        if self.target and (self.victim_runs or self.baseline):
            raise InputError("--target stops early, so leave out --victim-runs and --baseline.")
        for method in self.methods:
            require_choice("--method", method, METHODS)
        for budget in self.budgets:
            if not _BUDGET.fullmatch(str(budget)) or not float(str(budget).rstrip("x")):
                raise InputError(
                    f"--budget cannot be {budget!r}. Give numbers of queries without thousands "
                    "separators, such as 500,2000, or multiples of the training set, such as 0.1x."
                )
        if not self.seeds or not all(0 <= seed < 2**32 for seed in self.seeds):
            raise InputError("--seed takes whole numbers from 0 to 4294967295, such as 0,1,2.")
        require_at_least(self, 1, "train_size", "epochs", "limit", "pool")
        require_at_least(self, 0, "decimals", "held_out", "price", "unit_chars")
        require_at_least(self, 1e-9, "learning_rate")
        if self.transfer and not self.keep_copy:
            raise InputError("--transfer crafts examples on the kept copy. Add --keep-copy DIR.")
        if self.fail_above is not None and not 0 <= self.fail_above <= 1:
            raise InputError("--fail-above is a share from 0 to 1. For 85%, give 0.85.")


def with_preset(
    settings: ScanSettings, long_queries: bool, has_data: bool, multilingual: str | None = None
) -> ScanSettings:
    """`long_queries` hold passages and cost several times more to run, so they get less."""
    thief = scan_thief(long_queries)
    student = thief.training.student
    presets: dict[str, dict[str, Any]] = {
        "quick": {
            "budgets": (*((100, 400) if long_queries else (250, 500, 1000)), thief.budget),
            "students": student,
            "methods": thief.training.method,
            "epochs": 1,
            "limit": 500 if long_queries else 1000,
        },
        "thorough": {
            "attacks": ("wiki", "random", "active"),
            "budgets": (500, 2000, 8000),
            "students": "distilbert/distilbert-base-uncased" if long_queries else student,
            "methods": ("probe", "finetune"),
            "limit": 2000 if long_queries else 5000,
            "held_out": 500,
        },
        "paper": {
            "budgets": "1x",
            "students": "google-bert/bert-large-uncased",
            "methods": "finetune",
            "held_out": 1000,
        },
    }
    defaults: dict[str, Any] = {"attacks": ("wiki", "random"), "epochs": 3, "held_out": 0}
    defaults |= presets[settings.preset]
    if "distill" in settings.methods:
        defaults["epochs"] = Training().epochs
    if multilingual:
        defaults["students"] = multilingual
    if settings.target:
        defaults["budgets"] = _TARGET_BUDGETS[: -2 if long_queries else None]
    if settings.thief_data is not None or (has_data and settings.preset != "paper"):
        defaults["attacks"] = ("in-domain", *defaults["attacks"])
    if settings.writer:
        defaults["attacks"] = (*defaults["attacks"], "written")
    unset = {key: value for key, value in defaults.items() if getattr(settings, key) in (None, ())}
    return replace(settings, **unset)


def count_queries(budget: int | str, train_size: int) -> int:
    text = str(budget)
    count = max(1, round(float(text[:-1]) * train_size)) if text.endswith("x") else int(text)
    if count > MAX_BUDGET:
        raise InputError(
            f"--budget {budget} is over the limit of {MAX_BUDGET:,} queries. Lower it."
        )
    return count
