"""This module reads CSV, TSV, fastText and plain lines. It finds the delimiter and the header.

The counts and shares below are judgements. Each trades reading an untidy table without a flag
against mistaking plain lines of prose for a table.
"""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

from nlpaudit.data.conll import is_conll, read_conll
from nlpaudit.data.files import MAX_ROW_CHARS, check_size
from nlpaudit.data.log_lines import WHOLE_LINES_FIX, is_log_line, read_log
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError

_TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\uffff"
"""Unicode reserves this code as no character, so splitting on it leaves each line whole."""
_MAX_COLUMNS = 20_000
"""This is a judgement. A wider table is refused, as every row gets a cell for every column."""
_MAX_FIELD_CHARS = 2**31 - 1
"""This is the most that `csv` allows on every platform. Rows have a lower limit of their own."""

# The rest are judgements for guessing a file's layout. Larger samples are surer but slower, and
# looser thresholds recognise more odd tables but take more plain text for one.
_SAMPLE_LINES = 200
_FASTTEXT_SAMPLE_LINES = 1000
_MAX_HEADER_ROW = 20
"""The header must be among this many first rows. The rows above it are titles."""
_MAX_HEADER_ROW_OF_ONE_COLUMN = 5
_MAX_WORDS_BESIDE_USUAL_NAME = 6
"""A row with one usual column name is no header if another of its cells is longer than this."""
_MAX_WORDS_IN_UNUSUAL_NAME = 4
"""A row without a usual column name is no header if one of its cells is longer than this."""
_MIN_SPLIT_SHARE_UNDER_HEADER = 0.9
_MIN_SPLIT_SHARE_WITHOUT_HEADER = 0.6
"""A delimiter must split these shares of the lines, with a header and without one."""
_MIN_DIGIT_LABEL_SHARE = 0.8
"""Digits are read as labels only if this share of the lines has one."""
_MIN_FASTTEXT_SHARE = 0.1
"""A file may be in fastText's format only if this share of the lines has a label."""
_MIN_LOG_SHARE = 0.5
"""A file that is not named .log is a log if over this share of its lines look like a log's."""
_MIN_ROWS_PER_LABEL = 4
"""A column holds labels if it has at least this many rows for each distinct value."""

_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_DIGIT_THEN_TEXT = re.compile(r"(?P<label>\d)(?: (?P<text>.*))?")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?:\s+,(?=\s))?\s*")
_EXCEL_SEPARATOR_HINT = re.compile(r"sep=.\n")
_LINE_WITH_END = re.compile(r".*\n|.+")
_NUMBER = re.compile(r"\s*-?\d+([.,]\d+)?\s*")


class _Line(NamedTuple):
    """This is a line that is not blank, with its number in the file."""

    number: int
    text: str

    def as_row(self, cells: Sequence[Any]) -> Row:
        return Row(f"line {self.number}", cells)


class _QuoteError(Exception):
    """A quoted cell is not closed properly, in the row that starts on `line_number`."""

    def __init__(self, line_number: int) -> None:
        self.line_number = line_number


def read_delimited(text: str, path: Path, suffix: str, column_names: Collection[str]) -> Table:
    """Read text as rows. A header is known by `column_names`, which are plain names."""
    if hint := _EXCEL_SEPARATOR_HINT.match(text):
        text = text[hint.end() :]
    csv.field_size_limit(_MAX_FIELD_CHARS)
    lines = filled_lines(text, path)
    sample = [line.text for line in lines[:_SAMPLE_LINES]]
    delimiter = _find_delimiter(sample, suffix, column_names)

    is_csv_table = delimiter is not None and suffix == ".csv"
    if not is_csv_table and _is_fasttext(lines[:_FASTTEXT_SAMPLE_LINES]):
        return Table(path, ["text", "label"], [_fasttext_row(line) for line in lines])

    if is_conll(lines[:_SAMPLE_LINES], suffix):
        return read_conll(lines, path)

    if suffix == ".log" and delimiter and is_log_line(lines[0].text):
        # Some loggers put tabs between the parts of a line. Without JSON, they make a table.
        with suppress(InputError):
            return read_log(lines, path)

    remarks = []
    if delimiter is None and (log_lines := _log_lines(lines, column_names)):
        if suffix == ".log" or len(log_lines) > _MIN_LOG_SHARE * len(lines):
            return read_log(lines, path)
        remarks.append(
            f"{len(log_lines):,} line(s) of {path} look like a log's, such as line "
            f"{log_lines[0].number}, and are read whole. {WHOLE_LINES_FIX}"
        )

    if delimiter is None:
        rows = _undelimited_rows(text, lines, suffix)
        # In a file of one column, a lone pair of quotes is an empty cell and not a blank row.
        rows = [row for row in rows if row.cells == [""] or _count_filled(row.cells)]
    else:
        check_size(path, len(text), len(lines), len(lines) + text.count(delimiter))
        rows = _delimited_rows(text, lines, delimiter, path)
        rows = [row for row in rows if _count_filled(row.cells)]
    if not rows:
        return Table(path, None, [])
    # Any line of a plain text file may be the word "review". In a CSV file, that is a header.
    is_one_column_table = delimiter is None and suffix in _TABLE_SUFFIXES
    table = _make_table(rows, path, column_names, is_one_column_table)
    return replace(table, remarks=[*remarks, *table.remarks])


def _log_lines(lines: Sequence[_Line], column_names: Collection[str]) -> list[_Line]:
    """List the lines that are a log's. Under a header such as "text", they are meant as texts."""
    if lines and plain_name(lines[0].text.strip('"')) in column_names:
        return []
    return [line for line in lines if is_log_line(line.text)]


def filled_lines(text: str, path: Path) -> list[_Line]:
    """List the lines that are not blank, and refuse one that is too long."""
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if len(line) > MAX_ROW_CHARS:
            raise InputError(
                f"{path}, line {number}: over {MAX_ROW_CHARS:,} characters, the limit for a row. "
                "Put each text on a line of its own."
            )
        lines.append(_Line(number, line))
    return lines


def _count_filled(cells: Sequence[str]) -> int:
    """Count the cells that are not blank."""
    return len([cell for cell in cells if cell.strip()])


def _find_delimiter(lines: Sequence[str], suffix: str, column_names: Collection[str]) -> str | None:
    """Find the delimiter, or give None if each line is one text."""
    for index, line in enumerate(lines[:_MAX_HEADER_ROW]):
        for delimiter in _DELIMITERS:
            cells = [cell.strip(' "') for cell in line.split(delimiter)]
            name_count = _count_usual_names(cells, column_names)
            if len(cells) == 1 or name_count == 0:
                continue
            if suffix in _TABLE_SUFFIXES or (index == 0 and name_count > 1):
                return delimiter
            # "Question, can I return this?" is no header, unless columns stand under it.
            if _splits_most(lines[index + 1 :], delimiter, _MIN_SPLIT_SHARE_UNDER_HEADER):
                return delimiter

    if lines and plain_name(lines[0].strip('"')) in column_names:
        return None
    # Prose is full of commas, so they divide a file without a header only if it is named .csv.
    candidates = _DELIMITERS if suffix == ".csv" else "\t"
    for delimiter in candidates:
        if _splits_most(lines, delimiter, _MIN_SPLIT_SHARE_WITHOUT_HEADER):
            return delimiter
    return None


def _splits_most(lines: Sequence[str], delimiter: str, share: float) -> bool:
    """Say whether a delimiter splits more than `share` of the rows."""
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    rows = list(csv.reader(lines, delimiter=delimiter, quoting=quoting))
    split_rows = [cells for cells in rows if len(cells) > 1]
    return len(split_rows) > share * len(rows)


def _count_usual_names(cells: Sequence[str], column_names: Collection[str]) -> int:
    """Count the cells that are usual column names. A lone one among sentences does not count."""
    count = len({plain_name(cell) for cell in cells}.intersection(column_names))
    if count == 1 and any(_is_sentence(cell) for cell in cells):
        return 0
    return count


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > _MAX_WORDS_BESIDE_USUAL_NAME or cell.endswith((".", "!"))


def _is_fasttext(lines: Sequence[_Line]) -> bool:
    """Say whether lines are in fastText's format, though some of them may have no label."""
    labelled = [line for line in lines if _FASTTEXT_LABEL.search(line.text)]
    if not labelled or len(labelled) / len(lines) < _MIN_FASTTEXT_SHARE:
        return False
    # A TSV file may hold such labels too. It has a header, or fields besides the text.
    if "\t" in lines[0].text and lines[0] != labelled[0]:
        return False
    with_more_fields = [line for line in labelled if "\t" in _without_fasttext_labels(line)]
    return len(with_more_fields) < len(labelled) / 2


def _without_fasttext_labels(line: _Line) -> str:
    return _FASTTEXT_LABEL.sub("", line.text).strip()


def _fasttext_row(line: _Line) -> Row:
    """Split a fastText line into its text and its label. Several labels make a list."""
    labels = _FASTTEXT_LABEL.findall(line.text)
    label_cell = labels if len(labels) > 1 else "".join(labels)
    return line.as_row([_without_fasttext_labels(line), label_cell])


def _undelimited_rows(text: str, lines: Sequence[_Line], suffix: str) -> list[Row]:
    """Make rows of a file that has one text on each line, perhaps after a one-digit label."""
    if suffix in _TABLE_SUFFIXES:
        # If the quotes do not pair up, they are part of the texts.
        with suppress(_QuoteError):
            return _parse_quoted(text, _NO_DELIMITER)
    if not _has_digit_labels(lines):
        return [line.as_row([line.text]) for line in lines]
    rows = []
    for line in lines:
        if match := _DIGIT_THEN_TEXT.fullmatch(line.text):
            rows.append(line.as_row([match["text"] or "", match["label"]]))
        else:
            rows.append(line.as_row([line.text, ""]))
    return rows


def _has_digit_labels(lines: Sequence[_Line]) -> bool:
    """Say whether most lines start with a one-digit label, as in "1 a fine film"."""
    matches = (_DIGIT_THEN_TEXT.fullmatch(line.text) for line in lines)
    digits = [match["label"] for match in matches if match]
    # Labels repeat. Three lines that start with 1, 2 and 3 are a numbered list.
    digits_repeat = len(set(digits)) <= len(digits) / 2
    return digits_repeat and len(digits) >= _MIN_DIGIT_LABEL_SHARE * len(lines)


def _delimited_rows(text: str, lines: Sequence[_Line], delimiter: str, path: Path) -> list[Row]:
    """Split text into rows of cells. A TSV file may use quotes as CSV does, or not at all."""
    unquoted_rows = []
    if delimiter == "\t":
        unquoted_rows = [line.as_row(line.text.split("\t")) for line in lines]
        if _quotes_are_text(unquoted_rows):
            return unquoted_rows
    try:
        return _parse_quoted(text, delimiter)
    except _QuoteError as error:
        if unquoted_rows:
            return unquoted_rows
        raise InputError(
            f"{path}, line {error.line_number}: a quoted text is not closed properly. "
            'Write a quote inside a text as "", or save the file as TSV or JSON Lines.'
        ) from None


def _quotes_are_text(rows: Sequence[Row]) -> bool:
    """Say whether the quotes in rows that were split at every tab are ordinary characters.

    GLUE's files never quote, so a text that opened a quote would swallow the rows after it.
    """
    start = next((index for index, row in enumerate(rows) if len(row.cells) > 1), 0)
    if start > 0 and '"' in rows[0].cells[0]:
        # The first row may be a quoted cell that runs over several lines.
        return False
    body = rows[start:]
    if len({len(row.cells) for row in body}) > 1:
        return False
    cells = (cell for row in body for cell in row.cells)
    return any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)


def _parse_quoted(text: str, delimiter: str) -> list[Row]:
    """Parse text by CSV's rules for quotes."""
    # StringIO would copy the whole text, at four bytes a character.
    lines = (match[0] for match in _LINE_WITH_END.finditer(text))
    reader = csv.reader(
        lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;|"
    )
    rows = []
    line_number = 1
    try:
        for cells in reader:
            rows.append(Row(f"line {line_number}", cells))
            line_number = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(line_number) from None
    return rows


def _make_table(
    rows: list[Row], path: Path, column_names: Collection[str], is_one_column_table: bool
) -> Table:
    """Drop the title rows, take the header if there is one, and give every row one width."""
    if max(len(row.cells) for row in rows[:_MAX_HEADER_ROW]) > _MAX_COLUMNS:
        raise InputError(f"{path} has over {_MAX_COLUMNS:,} columns, the limit. Keep fewer.")
    start, has_header = _find_first_row(rows, column_names, is_one_column_table)
    first_cells = rows[start].cells
    width = len(first_cells)
    check_size(path, rows=len(rows), values=len(rows) * width)

    header = None
    body = rows[start:]
    if has_header:
        header = [cell.strip() for cell in first_cells]
        # Files that were joined end to end repeat their header.
        body = [row for row in body if row.cells != first_cells]
    remarks = []
    if start > 0:
        remarks.append(f"Passed over {start} title row(s) at the top of {path}.")
    return Table(path, header, [_fit_to_width(row, width, path) for row in body], remarks)


def _find_first_row(
    rows: Sequence[Row], column_names: Collection[str], is_one_column_table: bool
) -> tuple[int, bool]:
    """Give the index of the first row under any titles, and say whether that row is a header."""
    filled_counts = [_count_filled(row.cells) for row in rows[:_SAMPLE_LINES]]
    usual_count = max(multimode(filled_counts))
    top_counts = filled_counts[:_MAX_HEADER_ROW] if usual_count > 1 else filled_counts[:1]

    full_rows = [index for index, count in enumerate(top_counts) if count >= usual_count]
    for index in full_rows:
        name_count = _count_usual_names(rows[index].cells, column_names)
        if name_count > 1:
            return index, True
        is_first = index == full_rows[0]
        if name_count == 1 and is_first and not _name_recurs_below(rows, index, column_names):
            return index, True

    if is_one_column_table:
        for index, row in enumerate(rows[:_MAX_HEADER_ROW_OF_ONE_COLUMN]):
            if plain_name(row.cells[0]) in column_names:
                return index, True

    start = next((index for index, count in enumerate(top_counts) if count > 1), 0)
    return start, _is_unusual_header(rows[start], rows[start + 1 : _SAMPLE_LINES])


def _name_recurs_below(rows: Sequence[Row], index: int, column_names: Collection[str]) -> bool:
    """Say whether a usual name recurs in its column. Then it is a label, such as "comment"."""
    cells = rows[index].cells
    for row in rows[index + 1 : _SAMPLE_LINES]:
        if row.cells == cells:
            continue
        for cell, cell_below in zip(cells, row.cells, strict=False):
            if cell == cell_below and plain_name(cell) in column_names:
                return True
    return False


def _is_unusual_header(first_row: Row, later_rows: Sequence[Row]) -> bool:
    """Say whether a row with no usual name is a header, as it stands over numbers or labels."""
    if not later_rows or len(first_row.cells) < 2:
        return False
    if any(len(cell.split()) > _MAX_WORDS_IN_UNUSUAL_NAME for cell in first_row.cells):
        return False
    for column, cell in enumerate(first_row.cells):
        name = cell.strip()
        values = {row.cells[column].strip() for row in later_rows if column < len(row.cells)}
        values.discard("")
        if not name or not values or _NUMBER.fullmatch(name):
            continue
        if all(_NUMBER.fullmatch(value) for value in values):
            return True
        values_are_labels = len(values) * _MIN_ROWS_PER_LABEL <= len(later_rows)
        if values_are_labels and name not in values:
            return True
    return False


def _fit_to_width(row: Row, width: int, path: Path) -> Row:
    """Pad a short row, or cut blank cells off a long one."""
    if len(row.cells) == width:
        return row
    if _count_filled(row.cells[width:]):
        raise InputError(
            f"{path}, {row.place}: {len(row.cells)} fields where the first row has {width}. "
            "Put quotes around a text that holds the delimiter, or name a file of plain lines .txt."
        )
    padding = [""] * (width - len(row.cells))
    return Row(row.place, [*row.cells[:width], *padding])
