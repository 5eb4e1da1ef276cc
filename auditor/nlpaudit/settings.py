"""These settings say how to load a model and read a data file, for every command.

The choices and defaults that several commands share are here too.
"""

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
STATIC_INT8 = "static-int8"
FASTEST = "fastest"
PRECISIONS = ("fp32", "fp16", "bf16", "int8", STATIC_INT8, FASTEST)
ANONYMOUS = "anonymous"
"""Every caller has this account on a server that has no keys."""
FORMATS = ("html", "markdown", "sarif")
ALPHA = 1e-6
"""This is the default limit on the chance of a false accusation.

It is a judgement: a smaller one needs more evidence, and so lets more small thefts go untraced.
"""
MAX_SHIFT = 0.03
"""This is the default limit on how far the signature moves a score on average.

It is a judgement: a larger shift traces a copy from fewer queries, but customers see it.
"""
MARK_RATE = 0.003
"""This is the default share of queries to mark, for a model that cannot carry a signature.

It is a judgement: each mark is a wrong answer to a customer, and a verdict needs dozens of them.
"""
SCHEMES = ("marks", "signature")
ACTIONS = ("log", "reject", "decoy")
SCOPES = ("query", "account", "both")
"""An action applies to flagged queries, to all queries of an account under alert, or to both."""

ABOVE_ZERO = Range(0, includes_minimum=False)
SHARE = Range(0, 1, hint="For 85%, give 0.85.")

PathLike = str | os.PathLike[str]
PredictFunction = Callable[[list[Any]], Any]


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """These settings name a model, and say how to load and run it."""

    source: PathLike | PredictFunction = field(kw_only=False)
    """This is a folder, a Hugging Face id, `file.py:function`, or a predict function."""
    task: str | None = setting(
        "What the model does. Without it, the task is worked out from the model and the data.",
        allowed=TASKS,
        metavar="TASK",
    )
    tokenizer: str | None = setting(
        "Use this model's tokenizer, for a folder that has none.", metavar="MODEL"
    )
    graph: str | None = setting(
        "The ONNX file to run, if the model's folder holds several.", metavar="FILE"
    )
    label_words: str | None = setting(
        "For a text generator that is a guard or a reranker: the answers that it chooses among, as "
        "in safe,unsafe. Write \\n for a line break. Their logits are its scores.",
        metavar="WORD,...",
    )
    chat_template: str | None = setting(
        "Put each query through this chat template: a Jinja file, own for the tokenizer's, or "
        "none. Without it, a text generator gets its own, and a classifier gets none.",
        metavar="FILE",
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
    """These settings name a data file, and say how to read it."""

    path: PathLike = field(kw_only=False)
    """This is the file. A list of rows or a data frame is accepted too."""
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
    if isinstance(model, ModelSettings):
        return model
    return ModelSettings(model)


def as_data(data: DataLike) -> DataSettings:
    if isinstance(data, DataSettings):
        return data
    return DataSettings(as_file(data))


def as_file(data: object) -> PathLike:
    """Return a path as it is, and wrap rows from Python so that they can be read like a file."""
    if isinstance(data, str | os.PathLike):
        return data
    return GivenRows(data)


def as_optional_data(data: DataLike | None) -> DataSettings | PathLike | None:
    """Let a setting be given as rows, whose text then stays out of reports."""
    if data is None or isinstance(data, DataSettings):
        return data
    return as_file(data)


def ledger_setting() -> Any:
    """Declare --ledger, which several settings classes have."""
    return setting(
        "The address of a PostgreSQL ledger. Without it, that is AUDIT_LEDGER, or the one that "
        "this workspace last served with, or else a SQLite file in the workspace.",
        metavar="URL",
    )


def normalize_setting() -> Any:
    """Declare --normalize, which `audit serve` and `audit predict` share."""
    return setting(
        "Undo look-alike, invisible and styled letters before the model reads a text, and give a "
        "long text the scores of its worst window. This can change answers: `audit robustness "
        "--attack disguises` shows what it wins and costs.",
        False,
    )


def flagged_setting() -> Any:
    """Declare --flagged, which goes with --normalize."""
    return setting(
        "With --normalize, the labels by which a long text's worst window is chosen. Without it, "
        "they are found from their names, such as toxic or spam.",
        (),
        metavar="LABEL,...",
    )


def require_normalize_for(flagged: Sequence[str], normalize: bool) -> None:
    if flagged and not normalize:
        raise InputError("--flagged does nothing by itself. Add --normalize.")


def require_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} cannot be {value!r}. Choose from: {', '.join(choices)}.")
