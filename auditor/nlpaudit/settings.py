"""How to load a model and how to read a data file. Shared by every workflow."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.given_rows import GivenRows

TASKS = (
    "sentence",
    "pair",
    "yes-no",
    "qa",
    "tokens",
    "embedding",
    "rerank",
    "zero-shot",
)
DEVICES = ("auto", "cpu", "cuda")
STATIC_INT8, FASTEST = "static-int8", "fastest"
PRECISIONS = ("fp32", "fp16", "bf16", "int8", STATIC_INT8, FASTEST)
ANONYMOUS = "anonymous"
"""The account of everyone on a server that has no keys."""
FORMATS = ("html", "markdown", "sarif")
ALPHA = 1e-6
"""The usual limit on the chance of a false accusation."""
MAX_SHIFT = 0.03
"""The usual limit on the mean move of a score."""
MARK_RATE = 0.003
"""The usual share of marks for a model that takes no signature."""
SCHEMES = ("marks", "signature")
ACTIONS = ("log", "reject", "decoy")
SCOPES = ("query", "account", "both")
"""What an action falls on: flagged queries, all from an account under alert, or either."""

PathLike = str | os.PathLike[str]
PredictFunction = Callable[[list[Any]], Any]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    source: PathLike | PredictFunction = field(kw_only=False)
    """A folder, a Hugging Face id, `file.py:function`, or a predict function."""
    task: str | None = None
    tokenizer: str | None = None
    graph: str | None = None
    no_answer: bool | None = None
    """Whether a question-answering model may answer "no answer". None: work it out."""
    device: str = "auto"
    precision: str = "fp32"
    threads: int | None = None
    tensorrt: bool = False

    def __post_init__(self) -> None:
        if self.task is not None:
            require_choice("--task", self.task, TASKS)
        require_choice("--device", self.device, DEVICES)
        require_choice("--precision", self.precision, PRECISIONS)
        require_at_least(self, 1, "threads")

    @property
    def name(self) -> str:
        if callable(self.source):
            return getattr(self.source, "__name__", "function")
        return os.fspath(self.source)


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    path: PathLike = field(kw_only=False)
    """A file. A list of rows or a data frame can stand here too."""
    text_column: str | None = None
    """A column's name, or its number from 1. The usual names are found without it."""
    pair_column: str | None = None
    label_column: str | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    """From the file's labels to the model's."""
    candidate_labels: Sequence[str] = ()
    """For zero-shot. Default: each row's own, or else all the labels in the file."""
    hypothesis_template: str | None = None

    def __post_init__(self) -> None:
        as_files(self, "path")


ModelLike = ModelSettings | PathLike | PredictFunction
DataLike = DataSettings | PathLike | Iterable[Any]


def as_model(model: ModelLike) -> ModelSettings:
    return model if isinstance(model, ModelSettings) else ModelSettings(model)


def as_data(data: DataLike) -> DataSettings:
    return data if isinstance(data, DataSettings) else DataSettings(as_file(data))


def as_file(data: object) -> PathLike:
    return data if isinstance(data, str | os.PathLike) else GivenRows(data)


def as_files(settings: object, *names: str) -> None:
    """Let those fields of a frozen dataclass be given as rows, and keep the text out of reports."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not isinstance(value, DataSettings):
            object.__setattr__(settings, name, as_file(value))


def require_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} cannot be {value!r}. Choose from: {', '.join(choices)}.")


def require_at_least(settings: object, least: float, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not least <= value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be {least:g} or more.")


def as_tuples(settings: object, *names: str) -> None:
    """Lets those fields of a frozen dataclass be given as one value, or with repeats."""
    for name in names:
        value = getattr(settings, name)
        items = value if isinstance(value, list | tuple | range | set) else [value]
        object.__setattr__(settings, name, tuple(dict.fromkeys(items)))
