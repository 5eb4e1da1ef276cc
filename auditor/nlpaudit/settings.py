"""How to load a model and how to read a data file. Shared by every workflow."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.flags import Range, Settings, setting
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

ABOVE_ZERO = Range(0, includes_minimum=False)
SHARE = Range(0, 1, hint="For 85%, give 0.85.")

PathLike = str | os.PathLike[str]
PredictFunction = Callable[[list[Any]], Any]


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """A model, and how to load and run it."""

    source: PathLike | PredictFunction = field(kw_only=False)
    """A folder, a Hugging Face id, `file.py:function`, or a predict function."""
    task: str | None = setting(
        "What the model does. Without it, the task is worked out from the model and the data.",
        allowed=TASKS,
        metavar="TASK",
    )
    tokenizer: str | None = setting(
        "Use this model's tokenizer, for a folder that has none.", metavar="MODEL"
    )
    graph: str | None = setting(
        "Run this ONNX graph, out of those in the model's folder.", metavar="FILE"
    )
    no_answer: bool | None = setting(
        'Whether a question-answering model may say "no answer", as in SQuAD 2.0. Without either '
        "flag, this is worked out.",
        flag="--no-answer/--always-answer",
    )
    device: str = setting(
        "Where to run models. auto takes a GPU if it can.", "auto", allowed=DEVICES
    )
    precision: str = setting(
        "The number format to run the model in. fastest times the others on this machine, and "
        "takes the quickest that changes under 0.5% of answers.",
        "fp32",
        allowed=PRECISIONS,
        metavar="NAME",
    )
    threads: int | None = setting(
        "How many CPU threads to use. Without it, there is one for each core that you may use.",
        allowed=Range(1),
    )
    tensorrt: bool = setting("Run the model on TensorRT, and fail if that is not possible.", False)

    @property
    def name(self) -> str:
        if callable(self.source):
            return getattr(self.source, "__name__", "function")
        return os.fspath(self.source)


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    """A data file, and how to read it."""

    path: PathLike = field(kw_only=False)
    """A file. A list of rows or a data frame can stand here too."""
    text_column: str | None = setting(
        "The column that holds the text: its name, its number from 1, or a dotted path into JSON. "
        "The usual names are found without it.",
        metavar="NAME",
    )
    pair_column: str | None = setting(
        "The column that holds the second text of a pair, or the passage of a question.",
        metavar="NAME",
    )
    label_column: str | None = setting(
        "The column that holds the true label: its name, its number from 1, or a dotted path into "
        "JSON.",
        metavar="NAME",
    )
    label_map: Mapping[str, str] = setting(
        "Translate the file's labels to the model's, as in 0=bad,1=good.", {}, metavar="A=B,..."
    )
    candidate_labels: Sequence[str] = setting(
        "Run the model as a zero-shot classifier that chooses among these labels. Without them, a "
        "zero-shot task takes each row's own candidates, or else all the labels in the file.",
        (),
        metavar="LABEL,...",
    )
    hypothesis_template: str | None = setting(
        "The sentence that a zero-shot classifier tests, with {} in place of the label. Without "
        "it, the sentence is 'This example is {}.'",
        metavar="TEXT",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "path", as_file(self.path))


ModelLike = ModelSettings | PathLike | PredictFunction
DataLike = DataSettings | PathLike | Iterable[Any]


def as_model(model: ModelLike) -> ModelSettings:
    return model if isinstance(model, ModelSettings) else ModelSettings(model)


def as_data(data: DataLike) -> DataSettings:
    return data if isinstance(data, DataSettings) else DataSettings(as_file(data))


def as_file(data: object) -> PathLike:
    return data if isinstance(data, str | os.PathLike) else GivenRows(data)


def as_optional_data(data: DataLike | None) -> DataSettings | PathLike | None:
    """Let a setting be given as rows, whose text then stays out of reports."""
    if data is None or isinstance(data, DataSettings):
        return data
    return as_file(data)


def ledger_setting() -> Any:
    return setting(
        "The address of a PostgreSQL ledger. Without it, the ledger is the one that this "
        "workspace last served with.",
        metavar="URL",
    )


def require_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} cannot be {value!r}. Choose from: {', '.join(choices)}.")
