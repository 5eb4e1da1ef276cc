"""Opens a model together with the data that it will be given."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from nlpaudit.data.accounts import ACCOUNT_COLUMNS
from nlpaudit.data.examples import Example, read_examples
from nlpaudit.data.formats import read_given, read_table
from nlpaudit.data.language import ENGLISH, language_of
from nlpaudit.data.logs import Names, flatten
from nlpaudit.data.table import Table
from nlpaudit.given_rows import GivenRows
from nlpaudit.model import fastest
from nlpaudit.model.loader import Loaded, load_model
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.settings import FASTEST, DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.choice import COLUMN_NAMES, TASK_TYPES, type_for_columns
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.zero_shot import ZeroShot
from nlpaudit.types import Query

T = TypeVar("T")
_TEXTS_TO_TELL = 20


@dataclass(frozen=True)
class Inputs:
    loaded: Loaded
    examples: list[Example]
    table: Table | None = None
    rows: Sequence[Sequence[Example]] = ()
    """The examples that each of the table's rows makes. Only zero-shot makes several."""


def open_inputs(
    model: ModelSettings,
    data: DataSettings | None,
    progress: Progress,
    features: bool = False,
    labelled: bool = True,
) -> Inputs:
    """Reads the file first: it fails faster, and its columns help to tell the task."""
    if model.precision == FASTEST and data:
        full = open_inputs(replace(model, precision="fp32"), data, progress, features, labelled)
        task = full.loaded.model.task
        sample = queries_to_score(task, queries_of(full.examples), fastest.ROWS)
        model = replace(model, task=task.name, no_answer=task.head.no_answer)
        return replace(
            full, loaded=load_model(model, full.table, progress, features, sample=sample)
        )
    accounts = () if labelled else ACCOUNT_COLUMNS
    whole = _read(data, accounts) if data else None
    table = _flatten(whole, data, accounts, paired=False) if whole and data else None
    if data and data.candidate_labels and not model.task:
        model = replace(model, task=ZeroShot.name)
    loaded = load_model(model, table, progress, features)
    if data and data.pair_column and not model.task and loaded.model.task.fields.pair is None:
        loaded = load_model(replace(model, task=Pair.name), table, progress, features)
    if whole is None or table is None or data is None:
        return Inputs(loaded, [])
    fields = replace(loaded.model.task.file_fields(), labelled=labelled)
    if fields.pair and table.find(fields.pair) is None:
        table = _flatten(whole, data, accounts, paired=True)
    rows = loaded.model.task.from_rows(read_examples(table, fields, data, progress), table, data)
    return Inputs(loaded, list(chain(*rows)), table, rows)


def language(model: Model, queries: Sequence[Query], progress: Progress) -> str:
    """That of the data, or with no data, that of the model's vocabulary."""
    texts, tokenizer, whose = [query.texts[-1] for query in queries], model.tokenizer, "data"
    if not texts and tokenizer:
        tokens = range(tokenizer.size // 20, tokenizer.size // 4, 3)
        words, whose = list(filter(None, map(tokenizer.word, tokens))), "model's vocabulary"
        texts = [" ".join(words[at : at + 5]) for at in range(0, len(words), 5)]
    code = language_of(texts) if len(texts) >= _TEXTS_TO_TELL else None
    if code not in (None, ENGLISH):
        progress.notice(
            f"The {whose} is not English ({code!r}), so the default corpus is that Wikipedia, and "
            "the default student is multilingual."
        )
    return code or ENGLISH


def remember(
    workspace: Workspace, model: ModelSettings, task: Task[Any], data: DataSettings | None
) -> None:
    """One text is what a model is taken to read when nothing tells, so that guess is not kept."""
    workspace.remember_inputs(replace(model, task=task.name) if task.fields.pair else model, data)


def identify(settings: ModelSettings, model: Model) -> dict[str, Any]:
    """For a report."""
    known = {"name": settings.name, "fingerprint": model.fingerprint, "revision": model.revision}
    return known | {"task": model.task.name}


def read_queries(data: DataSettings, task: Task[Any] | None, progress: Progress) -> list[Query]:
    """With no task, the file's columns decide whether a query has one text or two."""
    table = open_table(data, paired=bool(task and task.file_fields().pair))
    fields = task.file_fields() if task else (type_for_columns(table) or Sentence).fields
    examples = read_examples(table, fields, data, progress)
    return queries_of(list(chain(*task.from_rows(examples, table, data))) if task else examples)


def queries_of(examples: Sequence[Example]) -> list[Query]:
    return [example.query for example in examples if example.query is not None]


def sample_to_score(
    task: Task[Any], examples: Sequence[Example], size: int | None
) -> list[Example]:
    return task.comparison.sample(examples, size) or fixed_sample(examples, size)


def queries_to_score(task: Task[Any], queries: Sequence[Query], size: int | None) -> list[Query]:
    return queries_of(sample_to_score(task, [Example(q, None, "") for q in queries], size))


def fixed_sample(items: Sequence[T], size: int | None) -> list[T]:
    """The same items on every run, in their order. Files are often sorted by label or topic."""
    if size is None or len(items) <= size:
        return list(items)
    return [items[index] for index in sorted(random.Random(0).sample(range(len(items)), size))]


def open_table(
    data: DataSettings, other_columns: Sequence[str] = (), paired: bool = False
) -> Table:
    """One query a row. `paired` says that the model takes two texts."""
    return _flatten(_read(data, other_columns), data, other_columns, paired)


def _read(data: DataSettings, other_columns: Sequence[str]) -> Table:
    given = filter(None, (data.text_column, data.pair_column, data.label_column, *other_columns))
    names = [part for name in given for part in (name, name.partition(".")[0])]
    names = [*COLUMN_NAMES, *(name for name in names if not name.isdecimal())]
    if isinstance(data.path, GivenRows):
        return read_given(data.path, data.text_column)
    return read_table(Path(data.path).expanduser(), names, data.text_column)


def _flatten(table: Table, data: DataSettings, accounts: Sequence[str], paired: bool) -> Table:
    texts = [name for task in TASK_TYPES.values() for name in task.fields.text]
    return flatten(table, data, Names(texts, COLUMN_NAMES, accounts), paired)
