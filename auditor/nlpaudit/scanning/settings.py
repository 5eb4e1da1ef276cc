"""These are the settings of `audit scan`, and the presets that fill in those left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.flags import Pattern, Range, Settings, setting
from nlpaudit.settings import SHARE, DataLike, PathLike
from nlpaudit.thieves.settings import (
    SEED,
    base_setting,
    corpus_setting,
    jobs_setting,
    ray_setting,
    thief_data_setting,
)
from nlpaudit.thieves.thief import METHODS, SMOLLM, SOURCES, Training, scan_thief

MAX_BUDGET = 5_000_000

PAPER_PRICE = 62.35 / 67.349
"""This is in dollars for 1,000 billing units, from the paper's bill for 67,349 SST-2 queries."""

_TARGET_BUDGETS = (50, 100, 250, 500, 1000, 2000, 4000, 8000)
"""--target tries these in turn. Each about doubles the last, to trade precision for time."""
_LONG_TARGET_BUDGETS = _TARGET_BUDGETS[:-2]
_BUDGET = Pattern(
    # The lookahead refuses a budget of zero.
    r"(?=.*[1-9])(\d{1,12}|\d{0,6}\.?\d{1,6}x)",
    "numbers of queries without thousands separators, such as 500,2000, or multiples of the "
    "training set, such as 0.1x",
)


def budgets_setting() -> Any:
    """Declare --budget, which `audit check` has too."""
    return setting(
        "How many queries each thief sends, such as 500,2000. 0.1x stands for a tenth of your "
        "training set. Without it, the budgets are chosen for the task.",
        (),
        allowed=_BUDGET,
        flag="--budget",
        metavar="N,...",
    )


def students_setting() -> Any:
    """Declare --student, which `audit check` has too."""
    return setting(
        "The public models that the thieves start from: encoders, or models that already do your "
        "task. Without it, they are chosen for the task.",
        (),
        flag="--student",
        metavar="MODEL,...",
    )


@dataclass(frozen=True, kw_only=True)
class ScanSettings(Settings):
    """Each field is a flag of `audit scan`. An empty or None field takes the preset's value."""

    preset: str = setting(
        "How hard the thieves try. 'thorough' takes hours, and 'paper' follows Krishna et al. "
        "(2020) and needs a GPU. The preset fills in the thieves' flags that you leave out.",
        "quick",
        allowed=("quick", "thorough", "paper"),
    )
    corpus: PathLike | None = corpus_setting()
    attacks: Sequence[str] = setting(
        f"The kinds of query that thieves send. Choose from: {', '.join(SOURCES)}. docs/scan.md "
        "explains each, and docs/methods.md the options that you can add as in wiki:OPTION=VALUE.",
        (),
        flag="--attack",
        metavar="NAME,...",
    )
    budgets: Sequence[int | str] = budgets_setting()
    train_size: int | None = setting(
        "How many rows your model was trained on. The budget 1x stands for this number.",
        allowed=Range(1),
    )
    students: Sequence[str] = students_setting()
    methods: Sequence[str] = setting(
        "How the thieves train their copies. docs/scan.md explains each method.",
        (),
        allowed=METHODS,
        flag="--method",
        metavar="NAME,...",
    )
    seeds: Sequence[int] = setting(
        "Play each theft once with each of these seeds. Several show how much the result varies.",
        (0,),
        allowed=SEED,
        flag="--seed",
        metavar="N,...",
    )
    answers: str = setting(
        "What your API shows a thief: full scores, rounded scores or only labels.",
        "scores",
        allowed=("scores", "rounded", "labels"),
    )
    decimals: int = setting(
        "How many decimals rounded scores keep. On its own, this flag implies --answers rounded.",
        2,
        allowed=Range(0),
    )
    refused: str = setting(
        'What a thief does with the questions that got "no answer". thin keeps at most one of '
        "them for every two that were answered.",
        "keep",
        allowed=("keep", "drop", "thin"),
    )
    rebalance: bool = setting("Give every class the same weight when a copy is trained.", True)
    epochs: int | None = setting(
        "How many passes over the answers the methods partial, finetune and distill make.",
        allowed=Range(1),
    )
    learning_rate: float | None = setting(
        "The thieves' learning rate. Without it, the rate follows the student's width.",
        allowed=Range(1e-9),
    )
    limit: int | None = setting("The most rows of --data to score the copies on.", allowed=Range(1))
    held_out: int | None = setting(
        "Also score the copies on this many wiki and random queries that no thief sent.",
        allowed=Range(0),
    )
    thief_data: DataLike | None = thief_data_setting()
    topic: str | None = setting(
        "What the active, search and written thieves guess your text is about, such as 'This is "
        "a film review.'",
        metavar="TEXT",
    )
    pool: int | None = setting(
        "How many candidates the active thief picks its queries from. Without it, that is 4 times "
        "the budget.",
        allowed=Range(1),
    )
    victim_runs: Sequence[PathLike] = setting(
        "Measure how well these other training runs of your model agree with it.",
        (),
        metavar="MODEL,...",
    )
    price: float = setting(
        "What you charge for 1,000 billing units, in dollars. The default is the price that "
        "Krishna et al. (2020) assume.",
        PAPER_PRICE,
        allowed=Range(0),
    )
    unit_chars: int = setting(
        "How many characters make a billing unit. With 0, each query is one unit.",
        1000,
        allowed=Range(0),
    )
    keep_copy: PathLike | None = setting(
        "Save the best copy in this folder. It is a stolen model, so keep it private.",
        metavar="DIR",
    )
    transfer: bool = setting(
        "Also test whether the copy from --keep-copy helps an attacker to fool your model.", False
    )
    jobs: int | None = jobs_setting()
    ray: str | None = ray_setting()
    fail_above: float | None = setting(
        "Exit with 1 if a copy agrees with your model on more than this share of the rows.",
        allowed=SHARE,
        metavar="SHARE",
    )
    baseline: PathLike | None = setting(
        "Exit with 1 if the model is clearly easier to copy than in this earlier JSON report."
    )
    target: float | None = setting(
        "Find the cheapest theft whose copy reaches this agreement.",
        allowed=Range(0, 1, includes_minimum=False, hint="For 90%, give 0.9."),
        metavar="SHARE",
    )
    writer: str | None = setting(
        "The language model that writes the written thief's queries. Without it, that is "
        f"{SMOLLM}.",
        metavar="MODEL",
    )
    base: str | None = base_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target and (self.victim_runs or self.baseline):
            raise InputError("--target stops early, so leave out --victim-runs and --baseline.")
        if self.transfer and not self.keep_copy:
            raise InputError("--transfer crafts examples on the kept copy. Add --keep-copy DIR.")


def with_preset(
    settings: ScanSettings, long_queries: bool, has_data: bool, multilingual: str | None = None
) -> ScanSettings:
    """Fill in the settings that the user left out.

    `long_queries` says that the queries hold passages. `multilingual` is the student to use if the
    model's text is not English.
    """
    defaults: dict[str, Any] = {"attacks": ("wiki", "random"), "epochs": 3, "held_out": 0}
    defaults |= _preset_values(settings.preset, long_queries)
    if "distill" in settings.methods:
        defaults["epochs"] = Training().epochs
    if multilingual:
        defaults["students"] = multilingual
    if settings.target:
        defaults["budgets"] = _LONG_TARGET_BUDGETS if long_queries else _TARGET_BUDGETS
    if settings.thief_data is not None or (has_data and settings.preset != "paper"):
        defaults["attacks"] = ("in-domain", *defaults["attacks"])
    if settings.writer:
        defaults["attacks"] = (*defaults["attacks"], "written")
    unset = {key: value for key, value in defaults.items() if getattr(settings, key) in (None, ())}
    return replace(settings, **unset)


def _preset_values(preset: str, long_queries: bool) -> dict[str, Any]:
    """Return a preset's settings. Passages cost several times more to run, so they get fewer rows.

    The numbers of quick and thorough are judgements, which trade a stronger thief and narrower
    intervals against time.
    """
    if preset == "paper":
        return {
            "budgets": "1x",
            "students": "google-bert/bert-large-uncased",
            "methods": "finetune",
            "held_out": 1000,
        }
    thief = scan_thief(long_queries)
    student = thief.training.student
    if preset == "thorough":
        return {
            "attacks": ("wiki", "random", "active"),
            "budgets": (500, 2000, 8000),
            "students": "distilbert/distilbert-base-uncased" if long_queries else student,
            "methods": ("probe", "finetune"),
            "limit": 2000 if long_queries else 5000,
            "held_out": 500,
        }
    smaller_budgets = (100, 400) if long_queries else (250, 500, 1000)
    return {
        "budgets": (*smaller_budgets, thief.budget),
        "students": student,
        "methods": thief.training.method,
        "epochs": 1,
        "limit": 500 if long_queries else 1000,
    }


def count_queries(budget: int | str, train_size: int) -> int:
    """Turn a budget such as 500 or "0.1x" into a number of queries."""
    text = str(budget)
    if text.endswith("x"):
        multiple = float(text.removesuffix("x"))
        count = max(1, round(multiple * train_size))
    else:
        count = int(text)
    if count > MAX_BUDGET:
        raise InputError(
            f"--budget {budget} is over the limit of {MAX_BUDGET:,} queries. Lower it."
        )
    return count
