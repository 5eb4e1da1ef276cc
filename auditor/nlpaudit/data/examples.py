"""Finds the text and label columns of a table, and turns its rows into examples."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.data.files import MAX_ROW_CHARS
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings
from nlpaudit.types import Query

_NEVER_TEXT = {"", "id", "idx", "index", "uid", "account", "date", "time", "timestamp"}
_NUMBER = re.compile(r"[\d\s.,:;/+()%$-]*")
_ID = re.compile(r"(?=.*\d)[\w.:+-]+", re.ASCII)


@dataclass(frozen=True)
class Fields:
    """The usual column names of a task, best first."""

    text: tuple[str, ...]
    pair: tuple[str, ...] | None
    label: tuple[str, ...]
    labelled: bool = True
    """False where labels are of no use, so that no column is taken or suggested for them."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.text + (self.pair or ()) + self.label


@dataclass(frozen=True, slots=True)
class Example:
    query: Query | None
    """None for a row that has no text."""
    label: Any
    """The label cell as the file has it, or None. The task gives it a meaning."""
    place: str


def read_examples(
    table: Table, fields: Fields, settings: DataSettings, progress: Progress
) -> list[Example]:
    for remark in table.remarks:
        progress.notice(remark)
    label = find_column(table, settings.label_column, "--label-column", fields.label)
    texts = [find_column(table, settings.text_column, "--text-column", fields.text)]
    if fields.pair is not None:
        texts.append(find_column(table, settings.pair_column, "--pair-column", fields.pair))
    elif settings.pair_column:
        raise InputError("--pair-column needs a task with two texts. Add --task pair.")
    columns = _complete(table, texts, label)
    if label is None and table.header is None and fields.labelled:
        label = _guess_label(table, [c for c in range(table.width) if c not in columns])
    nested = not settings.text_column and "." in table.title(columns[0])
    if table.width > 1 and (None in texts or table.header is None or nested):
        labels = "" if label is None else f", and labels from column {table.title(label)}"
        titles = " and ".join(map(table.title, columns))
        progress.notice(f"Reading text from column {titles} of {table.path}{labels}.")

    unread = [column for column in range(table.width) if column not in (*columns, label)]
    unread = [column for column in unread if not _holds_another(table, column)]
    if not settings.text_column and len(columns) == 1:
        for column in set(unread).intersection(prose_columns(table)):
            progress.notice(
                f"The text in column {table.title(column)} is not read. If the model takes two "
                "texts, give --pair-column."
            )
    if label is None and fields.labelled and (likely := _label_like(table, unread)):
        progress.notice(
            f"No labels are read. If column {table.title(likely[0])} has them, give --label-column."
        )

    examples = [_example(table, row, columns, label) for row in table.rows]
    empty = [example.place for example in examples if example.query is None]
    if len(empty) == len(examples):
        raise InputError(f"No row of {table.path} has text. Name the column with --text-column.")
    if empty:
        progress.notice(f"Skipped {len(empty)} row(s) of {table.path} with no text: {empty[0]}…")
    return examples


def prose_columns(table: Table) -> list[int]:
    """The columns that hold running text, as opposed to labels, ids and dates."""
    found = []
    for column in range(table.width):
        if table.header and plain_name(table.header[column]) in _NEVER_TEXT:
            continue
        cells = [cell_text(row.cells[column]) for row in table.rows[:200]]
        texts = [cell for cell in cells if cell and any(map(str.isalpha, cell))]
        wordy = [text for text in texts if len(text.split()) > 2 or not text.isascii()]
        if wordy and len(wordy) * 3 >= len(texts):
            found.append(column)
    return found


def find_column(table: Table, given: str | None, flag: str, usual: Sequence[str]) -> int | None:
    if given is None:
        return table.find(usual)
    column = table.find([given])
    if column is None and given == table.split:
        return table.find(usual)
    if column is None and given.isdecimal() and 1 <= int(given) <= table.width:
        return int(given) - 1
    if column is None:
        raise InputError(f"{table.path} has no column {given!r}. Give {flag} {_choices(table)}.")
    return column


def _complete(table: Table, known: list[int | None], label: int | None) -> list[int]:
    """Fills in the text columns that no name gave, if the content leaves one way to do so."""
    if None not in known:
        if len(set(known)) < len(known):
            raise InputError(f"Both texts are one column. Give --pair-column {_choices(table)}.")
        return [column for column in known if column is not None]
    others = [column for column in range(table.width) if column not in (*known, label)]
    if set(known) == {None} and not any(_holds_text(table, column) for column in others):
        raise InputError(
            f"No column of {table.path} holds text: it has only labels, numbers or ids. "
            f"Give another file, or --text-column {_choices(table)}."
        )
    free = others if len(others) == known.count(None) == len(known) == 1 else None
    free = free or [column for column in prose_columns(table) if column in others]
    if len(free) != known.count(None):
        flags = "--text-column" if len(known) == 1 else "--text-column and --pair-column"
        wanted = "the text" if len(known) == 1 else "the two texts that this task needs"
        if table.width < len(known):
            raise InputError(
                f"{table.path} has one column, and this task needs two texts a row. "
                "Give another file, or --task sentence."
            )
        raise InputError(
            f"Cannot tell which columns of {table.path} hold {wanted} ({table.rows[0].place}). "
            f"Give {flags} {_choices(table)}."
            + (" If the model takes two texts, add --pair-column." if len(known) == 1 else "")
        )
    return [free.pop(0) if column is None else column for column in known]


def _holds_another(table: Table, column: int) -> bool:
    header = table.header or ()
    return len(header) < 100 and any(name.startswith(f"{header[column]}.") for name in header)


def _holds_text(table: Table, column: int) -> bool:
    """Whether a column of an unusual name could be text, however short. A nested one could."""
    cells = [cell_text(row.cells[column]) for row in table.sample]
    texts = [cell.strip() for cell in cells if cell and not _NUMBER.fullmatch(cell)]
    if None in cells or any(" " in text or not text.isascii() for text in texts):
        return True
    if table.header is None and table.width == 1:
        return any(len(text) < 16 or not _ID.fullmatch(text) for text in texts)
    words = {text for text in texts if not _ID.fullmatch(text)}
    named = table.header and plain_name(table.header[column]) in _NEVER_TEXT
    return not named and len(words) * 2 > len(texts)


def _label_like(table: Table, columns: Sequence[int]) -> list[int]:
    """Those of the columns whose values differ and repeat, as an id's and a constant's do not."""
    sizes = (len({str(row.cells[c]).strip() for row in table.rows} - {"", "None"}) for c in columns)
    most = max(3, len(table.rows) // 2)
    return [column for column, size in zip(columns, sizes, strict=True) if 1 < size <= most]


def _guess_label(table: Table, others: Sequence[int]) -> int | None:
    found = _label_like(table, others)
    if len(found) > 1:
        raise InputError(
            f"{table.path} has no header and several columns that could be labels. "
            f"Give --label-column {_choices(table)}."
        )
    return found[0] if found else None


def _choices(table: Table) -> str:
    if table.header:
        return "one of: " + ", ".join(name[:30] for name in table.header[:20] if name)
    return f"a number from 1 to {table.width}"


def _example(table: Table, row: Row, columns: Sequence[int], label: int | None) -> Example:
    texts = [cell_text(row.cells[column]) for column in columns]
    parts = [text for text in texts if text is not None]
    if len(parts) < len(texts):
        raise InputError(
            f"{table.path}, {row.place}: the text is a nested value. "
            "Give --text-column a column of strings, or a dotted path such as data.text."
        )
    if sum(map(len, parts)) > MAX_ROW_CHARS:
        raise InputError(
            f"{table.path}, {row.place}: over {MAX_ROW_CHARS:,} characters, the limit for a row. "
            "Shorten or remove it."
        )
    query = Query(*parts) if all(part.strip() for part in parts) else None
    return Example(query, None if label is None else row.cells[label], row.place)


def cell_text(cell: Any) -> str | None:
    """A cell as text, or None if it is nested. A list of sentences is one text."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return " ".join(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return None if isinstance(cell, list | dict) else str(cell)
