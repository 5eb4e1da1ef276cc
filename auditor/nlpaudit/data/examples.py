"""This module finds the text and label columns of a table, and turns its rows into examples.

The rules that judge a column by its content are judgements. Each trades reading a file without
flags against reading the wrong column, so the user is told whenever one of them has chosen.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.data.files import MAX_ROW_CHARS
from nlpaudit.data.log_lines import is_log_line
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings
from nlpaudit.types import Query

_NON_TEXT_NAMES = {"", "id", "idx", "index", "uid", "account", "date", "time", "timestamp"}
_NUMBER_OR_DATE = re.compile(r"[\d\s.,:;/+()%$-]*")
_ID = re.compile(r"(?=.*\d)[\w.:+-]+", re.ASCII)
_MIN_LONE_ID_CHARS = 16
"""In a file of plain lines, a shorter word with a digit in it may be a query, such as "mp3"."""
_PROSE_SAMPLE_ROWS = 200
"""This many rows are searched for prose. More would be surer, and slower."""
_MIN_PROSE_WORDS = 3
"""A cell of this many words counts as a sentence. Fewer would take names and labels for text."""
_FEW_LABELS = 3
"""This many different values may be labels, however few rows there are."""
_WIDE_TABLE_COLUMNS = 100
"""Comparing every column's name with every other's is slow in a table this wide."""


@dataclass(frozen=True)
class Fields:
    """This lists the usual names of a task's columns, with the likeliest first."""

    text: tuple[str, ...]
    pair: tuple[str, ...] | None
    """This is None for a task that takes one text."""
    label: tuple[str, ...]
    labelled: bool = True
    """This is False where labels are of no use, so that no column is guessed to hold them."""
    pair_is_document: bool = False
    """This is True where a list in the second column is several documents, never to be joined."""

    @property
    def names(self) -> tuple[str, ...]:
        """Give the usual names of all the columns."""
        return self.text + (self.pair or ()) + self.label


@dataclass(frozen=True, slots=True)
class Example:
    """This is one row of a user's data, as a query with its label."""

    query: Query | None
    """This is None for a row that has no text."""
    label: Any
    """This is the label cell as the file has it, or None. The task gives it a meaning."""
    place: str
    """This says where a person finds the row, such as "line 12"."""


def read_examples(
    table: Table, fields: Fields, settings: DataSettings, progress: Progress
) -> list[Example]:
    """Make an example of each row, and tell the user which columns were chosen or left unread."""
    for remark in table.remarks:
        progress.notice(remark)
    label_column = find_column(table, settings.label_column, "--label-column", fields.label)
    named_columns = [find_column(table, settings.text_column, "--text-column", fields.text)]
    if fields.pair is not None:
        named_columns.append(find_column(table, settings.pair_column, "--pair-column", fields.pair))
    elif settings.pair_column:
        raise InputError("--pair-column needs a task with two texts. Add --task pair.")
    text_columns = _complete_text_columns(table, named_columns, label_column)
    if label_column is None and table.header is None and fields.labelled:
        label_column = _guess_label_column(table, _columns_except(table, text_columns))

    if fields.pair_is_document:
        _refuse_lists_of_documents(table, text_columns[1])

    for column in text_columns:
        if any(isinstance(row.cells[column], list) for row in table.sample):
            title = table.title(column)
            progress.notice(f'Each list in {title} is joined into one text. Name batches "inputs".')

    found_nested_text = not settings.text_column and "." in table.title(text_columns[0])
    was_guessed = None in named_columns or table.header is None or found_nested_text
    if was_guessed and table.width > 1:
        progress.notice(_describe_columns(table, text_columns, label_column))

    unread_columns = [
        column
        for column in _columns_except(table, [*text_columns, label_column])
        if not _is_parent_column(table, column)
    ]
    if not settings.text_column and len(text_columns) == 1:
        _mention_unread_text(table, unread_columns, progress)
    if not settings.text_column:
        _mention_log_lines(table, text_columns[0], progress)
    if label_column is None and fields.labelled:
        _mention_unread_labels(table, unread_columns, progress)

    examples = [_make_example(table, row, text_columns, label_column) for row in table.rows]
    empty_places = [example.place for example in examples if example.query is None]
    if len(empty_places) == len(examples):
        raise InputError(f"No row of {table.path} has text. Name the column with --text-column.")
    if empty_places:
        progress.notice(
            f"Skipped {len(empty_places)} row(s) of {table.path} with no text: {empty_places[0]}…"
        )
    return examples


def find_column(
    table: Table, flag_value: str | None, flag: str, usual_names: Sequence[str]
) -> int | None:
    """Find the column that a flag gives by name or by number, or else one with a usual name."""
    if flag_value is None:
        return table.find(usual_names)
    column = table.find([flag_value])
    if column is not None:
        return column
    if flag_value == table.split:
        # The flag chose a split of the file, and no column in it.
        return table.find(usual_names)
    column = table.find_numbered(flag_value)
    if column is None:
        raise InputError(
            f"{table.path} has no column {flag_value!r}. Give {flag} {_column_choices(table)}."
        )
    return column


def prose_columns(table: Table) -> list[int]:
    """List the columns that hold running text, as opposed to labels, ids and dates."""
    rows = table.rows[:_PROSE_SAMPLE_ROWS]
    return [
        column
        for column in range(table.width)
        if not _has_non_text_name(table, column) and is_prose([row.cells[column] for row in rows])
    ]


def is_prose(cells: Sequence[Any]) -> bool:
    """Say whether at least a third of the cells that have letters are running text."""
    texts = [cell_text(cell) or "" for cell in cells[:_PROSE_SAMPLE_ROWS]]
    with_letters = [text for text in texts if any(character.isalpha() for character in text)]
    # Some scripts put no spaces between words, so any text outside ASCII counts.
    sentences = [
        text for text in with_letters if len(text.split()) >= _MIN_PROSE_WORDS or not text.isascii()
    ]
    return bool(sentences) and len(sentences) >= len(with_letters) / 3


def cell_text(cell: Any) -> str | None:
    """Give a cell as text, or None if it is nested. A list of sentences is one text."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return " ".join(cell)
    if isinstance(cell, list | dict):
        return None
    if isinstance(cell, bytes):
        # A binary column of Parquet may hold UTF-8, or something that is never read, like images.
        return cell.decode(errors="replace")
    return str(cell)


def _refuse_lists_of_documents(table: Table, column: int) -> None:
    """Refuse lists that were not recognised as the documents of a search."""
    for row in table.rows:
        cell = row.cells[column]
        if isinstance(cell, list) and len(cell) > 1:
            raise InputError(
                f"{table.path}, {row.place}: column {table.title(column)} holds a list, and a "
                'document is one text. To score each item, name the list "documents", and give '
                'it one "query".'
            )


def _columns_except(table: Table, taken: Sequence[int | None]) -> list[int]:
    return [column for column in range(table.width) if column not in taken]


def _complete_text_columns(
    table: Table, named_columns: Sequence[int | None], label_column: int | None
) -> list[int]:
    """Fill in each text column that is None, if the content leaves only one way to do so."""
    missing_count = named_columns.count(None)
    if missing_count == 0:
        if len(set(named_columns)) < len(named_columns):
            raise _unclear_columns_error(table, text_count=len(named_columns))
        return [column for column in named_columns if column is not None]

    candidates = _columns_except(table, [*named_columns, label_column])
    none_is_named = missing_count == len(named_columns)
    if none_is_named and not any(_may_hold_text(table, column) for column in candidates):
        raise InputError(
            f"No column of {table.path} holds text: it has only labels, numbers or ids. "
            f"Give another file, or --text-column {_column_choices(table)}."
        )
    # The only column left for the only text need not look like prose.
    if len(named_columns) > 1 or len(candidates) > 1:
        candidates = [column for column in prose_columns(table) if column in candidates]
    if len(candidates) != missing_count:
        raise _unclear_columns_error(table, text_count=len(named_columns))
    return [candidates.pop(0) if column is None else column for column in named_columns]


def _unclear_columns_error(table: Table, text_count: int) -> InputError:
    """Make the error for a table whose text columns cannot be told from the others."""
    if table.width < text_count:
        return InputError(
            f"{table.path} has one column, and this task needs two texts a row. "
            "Give another file, or --task sentence if the model takes one text."
        )
    place = table.rows[0].place
    choices = _column_choices(table)
    if text_count == 1:
        return InputError(
            f"Cannot tell which columns of {table.path} hold the text ({place}). "
            f"Give --text-column {choices}. If the model takes two texts, add --pair-column."
        )
    return InputError(
        f"Cannot tell which columns of {table.path} hold the two texts that this task needs "
        f"({place}). Give --text-column and --pair-column {choices}."
    )


def _has_non_text_name(table: Table, column: int) -> bool:
    if not table.header:
        return False
    return plain_name(table.header[column]) in _NON_TEXT_NAMES


def _may_hold_text(table: Table, column: int) -> bool:
    """Say whether a column with an unusual name could be text, however short, or nested text."""
    cells = [cell_text(row.cells[column]) for row in table.sample]
    if None in cells:
        return True
    texts = [cell.strip() for cell in cells if cell and not _NUMBER_OR_DATE.fullmatch(cell)]
    if any(" " in text or not text.isascii() for text in texts):
        return True
    if table.header is None and table.width == 1:
        first_cell = plain_name(cell_text(table.rows[0].cells[0]) or "")
        if first_cell in _NON_TEXT_NAMES and len(set(texts)) < len(texts) / 2:
            # This is a header such as "account", above a few names that repeat.
            return False
        return any(len(text) < _MIN_LONE_ID_CHARS or not _ID.fullmatch(text) for text in texts)
    if _has_non_text_name(table, column):
        return False
    # Single words that mostly differ are text. Those that repeat are labels.
    distinct_words = {text for text in texts if not _ID.fullmatch(text)}
    return len(distinct_words) > len(texts) / 2


def _is_parent_column(table: Table, column: int) -> bool:
    """Say whether another column was taken out of this one, as `body.text` is out of `body`."""
    if not table.header or len(table.header) >= _WIDE_TABLE_COLUMNS:
        return False
    prefix = f"{table.header[column]}."
    return any(name.startswith(prefix) for name in table.header)


def _label_like_columns(table: Table, columns: Sequence[int]) -> list[int]:
    """Keep the columns whose values both differ and repeat, unlike a constant's or an id's."""
    max_labels = max(_FEW_LABELS, len(table.rows) // 2)
    label_like = []
    for column in columns:
        values = {str(row.cells[column]).strip() for row in table.rows} - {"", "None"}
        if 1 < len(values) <= max_labels:
            label_like.append(column)
    return label_like


def _guess_label_column(table: Table, columns: Sequence[int]) -> int | None:
    """Find the labels in a table that has no header."""
    candidates = _label_like_columns(table, columns)
    if len(candidates) > 1:
        raise InputError(
            f"{table.path} has no header and several columns that could be labels. "
            f"Give --label-column {_column_choices(table)}."
        )
    return candidates[0] if candidates else None


def _column_choices(table: Table) -> str:
    """Say, for a message, what a column flag can be given."""
    if table.header:
        return "one of: " + ", ".join(name[:30] for name in table.header[:20] if name)
    return f"a number from 1 to {table.width}"


def _describe_columns(table: Table, text_columns: Sequence[int], label_column: int | None) -> str:
    titles = " and ".join(table.title(column) for column in text_columns)
    message = f"Reading text from column {titles} of {table.path}"
    if label_column is not None:
        message += f", and labels from column {table.title(label_column)}"
    return f"{message}."


def _mention_unread_text(table: Table, unread_columns: Sequence[int], progress: Progress) -> None:
    for column in prose_columns(table):
        if column in unread_columns:
            progress.notice(
                f"The text in column {table.title(column)} is not read. If the model takes two "
                "texts, give --pair-column."
            )


def _mention_log_lines(table: Table, column: int, progress: Progress) -> None:
    """Caution that a column holds whole log lines, as `log` does in Docker's JSON files."""
    if table.find(["text"]) == column:
        return
    rows = table.rows[:_PROSE_SAMPLE_ROWS]
    log_rows = [row for row in rows if is_log_line(cell_text(row.cells[column]) or "")]
    if len(log_rows) > len(rows) / 2:
        progress.caution(
            f"Column {table.title(column)} of {table.path} holds whole log lines, and each is read "
            "as a text. Requests are read from such lines only if they hold a JSON body."
        )


def _mention_unread_labels(table: Table, unread_columns: Sequence[int], progress: Progress) -> None:
    if candidates := _label_like_columns(table, unread_columns):
        title = table.title(candidates[0])
        progress.notice(f"No labels are read. If column {title} has them, give --label-column.")


def _make_example(
    table: Table, row: Row, text_columns: Sequence[int], label_column: int | None
) -> Example:
    """Make an example of a row. It has a query only if none of its texts is blank."""
    texts = []
    for column in text_columns:
        text = cell_text(row.cells[column])
        if text is None:
            raise InputError(
                f"{table.path}, {row.place}: the text is a nested value. "
                "Give --text-column a column of strings, or a dotted path such as data.text."
            )
        texts.append(text)
    if sum(len(text) for text in texts) > MAX_ROW_CHARS:
        raise InputError(
            f"{table.path}, {row.place}: over {MAX_ROW_CHARS:,} characters, the limit for a row. "
            "Shorten or remove it."
        )
    query = None
    if all(text.strip() for text in texts):
        query = Query(*texts)
    label = None if label_column is None else row.cells[label_column]
    return Example(query, label, row.place)
