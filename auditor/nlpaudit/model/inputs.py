"""This module opens a model together with the data that it will be given.

Each depends on the other: the file's columns help to tell the model's task, and the task decides
how the file's rows become queries.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from nlpaudit.data.accounts import ACCOUNT_COLUMNS
from nlpaudit.data.examples import Example, Fields, read_examples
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
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.zero_shot import ZeroShot
from nlpaudit.types import Query

T = TypeVar("T")
_FEWEST_TEXTS_FOR_LANGUAGE = 20
"""With fewer texts than this, a guess at their language is too unsure, and English is assumed."""


@dataclass(frozen=True)
class Inputs:
    """This is a loaded model, and the examples that were read for it."""

    loaded: Loaded
    examples: list[Example]
    table: Table | None = None
    rows: Sequence[Sequence[Example]] = ()
    """These are the examples of each of the table's rows. Only zero-shot makes several a row."""


def open_inputs(
    model: ModelSettings,
    data: DataSettings | None,
    progress: Progress,
    features: bool = False,
    labelled: bool = True,
) -> Inputs:
    """Load a model, and read its examples from the data, if there is any.

    `features` is as for `load_model`. If `labelled` is false, the file is a log of traffic, which
    has accounts and no labels.
    """
    if data is None:
        return Inputs(load_model(model, None, progress, features), examples=[])
    if model.precision == FASTEST:
        return _open_at_fastest(model, data, progress, features, labelled)

    # The file comes first, because a bad one fails much sooner than a model loads.
    account_columns = () if labelled else ACCOUNT_COLUMNS
    raw_table = _read(data, account_columns)
    table = _flatten(raw_table, data, account_columns, paired=False)

    if data.candidate_labels and not model.task:
        model = replace(model, task=ZeroShot.name)
    loaded = load_model(model, table, progress, features)
    if data.pair_column and not model.task and loaded.model.task.fields.pair is None:
        loaded = load_model(replace(model, task=Pair.name), table, progress, features)

    task = loaded.model.task
    fields = replace(task.file_fields(), labelled=labelled)
    if fields.pair and not _has_second_texts(table, fields):
        # A list of two texts is then one pair, and a list of documents is one pair for each.
        table = _flatten(raw_table, data, account_columns, paired=True)
    rows = task.from_rows(read_examples(table, fields, data, progress), table, data)
    return Inputs(loaded, list(chain.from_iterable(rows)), table, rows)


def _has_second_texts(table: Table, fields: Fields) -> bool:
    """Say whether a column of its own holds one second text in each row."""
    column = table.find(fields.pair or ())
    if column is None or column == table.find(fields.text):
        return False
    return not any(isinstance(row.cells[column], list) for row in table.sample)


def _open_at_fastest(
    model: ModelSettings, data: DataSettings, progress: Progress, features: bool, labelled: bool
) -> Inputs:
    """Open the inputs in fp32, and then choose the fastest precision on those examples."""
    inputs = open_inputs(replace(model, precision="fp32"), data, progress, features, labelled)
    task = inputs.loaded.model.task
    sample = queries_to_score(task, queries_of(inputs.examples), fastest.ROWS)
    model = replace(model, task=task.name, no_answer=task.head.no_answer)
    loaded = load_model(model, inputs.table, progress, features, sample=sample)
    return replace(inputs, loaded=loaded)


def language(model: Model, queries: Sequence[Query], progress: Progress) -> str:
    """Return the code of the queries' language, or with no queries, that of the vocabulary."""
    if not queries and model.tokenizer:
        texts = _vocabulary_texts(model.tokenizer)
        source = "model's vocabulary"
    else:
        texts = [query.texts[-1] for query in queries]
        source = "data"
    if len(texts) < _FEWEST_TEXTS_FOR_LANGUAGE:
        return ENGLISH
    code = language_of(texts)
    if code not in (None, ENGLISH):
        progress.notice(
            f"The {source} is not English ({code!r}), so the default corpus is that Wikipedia, and "
            "the default student is multilingual."
        )
    return code or ENGLISH


def _vocabulary_texts(tokenizer: Tokenizer) -> list[str]:
    """Make texts of five words each from a sample of the vocabulary's common words.

    A vocabulary usually opens with special tokens and single characters, and ends with rare words.
    """
    tokens = range(tokenizer.size // 20, tokenizer.size // 4, 3)
    words = [tokenizer.word(token) for token in tokens]
    whole_words = [word for word in words if word]
    return [" ".join(whole_words[start : start + 5]) for start in range(0, len(whole_words), 5)]


def remember(
    workspace: Workspace, model: ModelSettings, task: Task[Any], data: DataSettings | None
) -> None:
    """Record the model and the data in the workspace, as the defaults of later commands.

    The task is added only if it takes pairs. A single text is what a model is assumed to read when
    nothing says otherwise, and that guess must not overrule a later file's columns.
    """
    if task.fields.pair:
        model = replace(model, task=task.name)
    workspace.remember_inputs(model, data)


def identify(settings: ModelSettings, model: Model) -> dict[str, Any]:
    """Return the fields by which a report says which model it is about."""
    return {
        "name": settings.name,
        "fingerprint": model.fingerprint,
        "revision": model.revision,
        "task": model.task.name,
    }


def read_queries(data: DataSettings, task: Task[Any] | None, progress: Progress) -> list[Query]:
    """Read a file's queries. With no task, its columns decide whether a query is a pair."""
    if task is None:
        table = open_table(data)
        task_type = type_for_columns(table) or Sentence
        return queries_of(read_examples(table, task_type.fields, data, progress))
    return queries_of(read_for_task(data, task, progress))


def read_for_task(data: DataSettings, task: Task[Any], progress: Progress) -> list[Example]:
    """Read a further file's examples, for a model whose task is known."""
    fields = task.file_fields()
    table = open_table(data, paired=bool(fields.pair))
    rows = task.from_rows(read_examples(table, fields, data, progress), table, data)
    return list(chain.from_iterable(rows))


def queries_of(examples: Sequence[Example]) -> list[Query]:
    """Return the examples' queries, leaving out the rows that have no text."""
    return [example.query for example in examples if example.query is not None]


def sample_to_score(
    task: Task[Any], examples: Sequence[Example], size: int | None
) -> list[Example]:
    """Return a fixed sample of the examples, drawn in the task's own way if it has one."""
    return task.comparison.sample(examples, size) or fixed_sample(examples, size)


def queries_to_score(task: Task[Any], queries: Sequence[Query], size: int | None) -> list[Query]:
    """Sample queries that have no labels, as `sample_to_score` samples examples."""
    examples = [Example(query, None, "") for query in queries]
    return queries_of(sample_to_score(task, examples, size))


def fixed_sample(items: Sequence[T], size: int | None) -> list[T]:
    """Return a random sample that is the same on every run, in the items' order.

    The first items would not do, since files are often sorted by label or topic.
    """
    if size is None or len(items) <= size:
        return list(items)
    indices = random.Random(0).sample(range(len(items)), size)
    return [items[index] for index in sorted(indices)]


def open_table(
    data: DataSettings, other_columns: Sequence[str] = (), paired: bool = False
) -> Table:
    """Read a file as a table with one query a row. `paired` says that the model takes two texts."""
    return _flatten(_read(data, other_columns), data, other_columns, paired)


def _read(data: DataSettings, other_columns: Sequence[str]) -> Table:
    """Read the data as it stands, telling the reader which names would show a header row."""
    if isinstance(data.path, GivenRows):
        return read_given(data.path, data.text_column)
    header_names = list(COLUMN_NAMES)
    for column in (data.text_column, data.pair_column, data.label_column, *other_columns):
        if not column:
            continue
        # A column can be given by its number, or as a path into a cell, such as request.text.
        outer_name = column.partition(".")[0]
        header_names += [name for name in (column, outer_name) if not name.isdecimal()]
    return read_table(Path(data.path).expanduser(), header_names, data.text_column)


def _flatten(table: Table, data: DataSettings, accounts: Sequence[str], paired: bool) -> Table:
    """Unpack a log's nested requests and batches, so that each row holds one query."""
    text_names = [name for task in TASK_TYPES.values() for name in task.fields.text]
    return flatten(table, data, Names(text_names, COLUMN_NAMES, accounts), paired)
