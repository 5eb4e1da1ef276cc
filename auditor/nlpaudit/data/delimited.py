"""CSV, TSV and plain lines: the delimiter, the quoting, and where the header is."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.data.files import MAX_ROW_CHARS, check_size
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError

_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\uffff"
_TITLE_ROWS, _TITLE_ROWS_OVER_ONE_COLUMN = 20, 5
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_DIGIT_FIRST = re.compile(r"(\d)(?: (.*))?")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?:\s+,(?=\s))?\s*")
_MAX_COLUMNS = 20_000
_EXCEL_HINT = re.compile(r"sep=.\n")


def read_delimited(text: str, path: Path, suffix: str, names: Collection[str]) -> Table:
    """`names` are the plain column names by which a header row is known."""
    if _EXCEL_HINT.match(text):
        text = text[5:]
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    for number, line in lines:
        if len(line) > MAX_ROW_CHARS:
            raise InputError(
                f"{path}, line {number}: over {MAX_ROW_CHARS:,} characters, the limit for a row. "
                "Put each text on a line of its own."
            )
    delimiter = _delimiter([line for _, line in lines[:200]], suffix, names)
    if (delimiter is None or suffix != ".csv") and _is_fasttext([line for _, line in lines[:1000]]):
        return Table(path, ["text", "label"], [_fasttext_row(*line) for line in lines])
    if delimiter is None:
        rows = _one_column(text, lines, suffix)
    else:
        check_size(path, len(text), len(lines), len(lines) + text.count(delimiter))
        rows = _split(text, lines, delimiter, path)
    # In a file of one column, a lone pair of quotes is an empty cell and not a blank row.
    empty = [""] if delimiter is None else None
    rows = [row for row in rows if row.cells == empty or any(cell.strip() for cell in row.cells)]
    # Any line of a plain text file may be the word "review". In a CSV, that is a header.
    titled = delimiter is None and suffix in (".csv", ".tsv")
    return _with_header(rows, path, names, titled) if rows else Table(path, None, [])


def _delimiter(lines: Sequence[str], suffix: str, names: Collection[str]) -> str | None:
    """The delimiter, or None when each line is one text."""
    for index, line in enumerate(lines[:_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            cells = [cell.strip(' "') for cell in line.split(delimiter)]
            if len(cells) > 1 and (known := _known_names(cells, names)):
                # "Question, can I return this?" is no header, unless columns stand under it.
                sure = suffix in (".csv", ".tsv") or (known > 1 and index == 0)
                if sure or _mostly_split(lines[index + 1 :], delimiter, 0.9):
                    return delimiter
    if lines and plain_name(lines[0].strip('"')) in names:
        return None
    # Prose is full of commas, so they divide a file without a header only if it is named so.
    candidates = _DELIMITERS if suffix == ".csv" else "\t"
    return next((each for each in candidates if _mostly_split(lines, each, 0.6)), None)


def _mostly_split(lines: Sequence[str], delimiter: str, share: float) -> bool:
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    csv.field_size_limit(2**31 - 1)
    widths = [len(row) for row in csv.reader(lines, delimiter=delimiter, quoting=quoting)]
    return sum(width > 1 for width in widths) > share * len(widths)


def _known_names(cells: Sequence[str], names: Collection[str]) -> int:
    """How many cells are usual column names. One among sentences is a coincidence."""
    count = len({plain_name(cell) for cell in cells}.intersection(names))
    short = all(len(cell.split()) <= 6 and not cell.endswith((".", "!")) for cell in cells)
    return count if short or count > 1 else 0


def _is_header(rows: Sequence[Row], index: int, names: Collection[str], first: bool) -> bool:
    """`first` says that no full row stands above. A label such as "comment" is a name as well."""
    cells = rows[index].cells
    known = _known_names(cells, names)
    others = [row.cells for row in rows[index + 1 : 200] if row.cells != cells]
    repeated = any(
        plain_name(name) in names and name == cell
        for row in others
        for name, cell in zip(cells, row, strict=False)
    )
    return known > 1 or (known == 1 and first and not repeated)


def _one_column(text: str, lines: Sequence[tuple[int, str]], suffix: str) -> list[Row]:
    if suffix in (".csv", ".tsv"):
        try:
            rows = _parse(text, _NO_DELIMITER)
        except _QuoteError:
            pass
        else:
            return rows
    digits = [match[1] for _, line in lines if (match := _DIGIT_FIRST.fullmatch(line))]
    # Three lines that start with 1, 2 and 3 are a numbered list, not labels.
    if len(digits) >= 0.8 * len(lines) and len(set(digits)) * 2 <= len(digits):
        matches = ((number, line, _DIGIT_FIRST.fullmatch(line)) for number, line in lines)
        return [
            Row(f"line {number}", [match[2] or "", match[1]] if match else [line, ""])
            for number, line, match in matches
        ]
    return [Row(f"line {number}", [line]) for number, line in lines]


def _is_fasttext(lines: Sequence[str]) -> bool:
    """Some lines may have no label. A table with such labels has a header, or more fields."""
    marked = [line for line in lines if _FASTTEXT_LABEL.search(line)]
    if len(marked) * 10 < len(lines) or ("\t" in lines[0] and lines[0] != marked[0]):
        return False
    return sum("\t" in _FASTTEXT_LABEL.sub("", line).strip() for line in marked) * 2 < len(marked)


def _fasttext_row(number: int, line: str) -> Row:
    labels = _FASTTEXT_LABEL.findall(line)
    text = _FASTTEXT_LABEL.sub("", line).strip()
    return Row(f"line {number}", [text, labels if len(labels) > 1 else "".join(labels)])


class _QuoteError(Exception):
    """Carries the line on which the faulty row starts."""


def _parse(text: str, delimiter: str) -> list[Row]:
    csv.field_size_limit(2**31 - 1)
    # Not StringIO, which copies the text at four bytes a character.
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(
        lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter in ",;|"
    )
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append(Row(f"line {start}", cells))
            start = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(start) from None
    return rows


def _split(text: str, lines: Sequence[tuple[int, str]], delimiter: str, path: Path) -> list[Row]:
    literal = []
    if delimiter == "\t":
        # GLUE's files never quote, and a text that opens a quote would swallow the next rows.
        literal = [Row(f"line {number}", line.split("\t")) for number, line in lines]
        body = literal[next((i for i, row in enumerate(literal) if len(row.cells) > 1), 0) :]
        stray = any('"' in c and not _QUOTED.fullmatch(c) for row in body for c in row.cells)
        opened = '"' in literal[0].cells[0] and len(body) < len(literal)
        if stray and not opened and len({len(row.cells) for row in body}) == 1:
            return literal
    try:
        return _parse(text, delimiter)
    except _QuoteError as error:
        if literal:
            return literal
        raise InputError(
            f"{path}, line {error}: a quoted text is not closed properly. "
            'Write a quote inside a text as "", or save the file as TSV or JSON Lines.'
        ) from None


def _with_header(rows: list[Row], path: Path, names: Collection[str], titled: bool) -> Table:
    """`titled` says that the file has one column, whose header may stand under a title."""
    if max(len(row.cells) for row in rows[:_TITLE_ROWS]) > _MAX_COLUMNS:
        raise InputError(f"{path} has over {_MAX_COLUMNS:,} columns, the limit. Keep fewer.")
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows[:200]]
    usual = max(Counter(filled).most_common(), key=lambda item: (item[1], item[0]))[0]
    candidates = range(min(len(rows), _TITLE_ROWS if usual > 1 else 1))
    full = [index for index in candidates if filled[index] >= usual]
    start = next((i for i in full if _is_header(rows, i, names, first=i == full[0])), None)
    if start is None and titled:
        top = range(min(len(rows), _TITLE_ROWS_OVER_ONE_COLUMN))
        start = next((i for i in top if plain_name(rows[i].cells[0]) in names), None)
    named = start is not None
    if start is None:
        start = next((i for i in candidates if filled[i] > 1), 0)
        named = _unlike_the_rest(rows[start], rows[start + 1 : 200])
    remarks = [f"Passed over {start} title row(s) at the top of {path}."] if start else []
    header = [cell.strip() for cell in rows[start].cells] if named else None
    width = len(rows[start].cells)
    check_size(path, rows=len(rows), values=len(rows) * width)
    # Files joined end to end repeat their header.
    body = [row for row in rows[start:] if not named or row.cells != rows[start].cells]
    return Table(path, header, [_fit(row, width, path) for row in body], remarks)


def _unlike_the_rest(first: Row, rest: Sequence[Row]) -> bool:
    """Whether a first row of unknown names is a header: it stands over numbers or labels."""
    if not rest or len(first.cells) < 2 or any(len(cell.split()) > 4 for cell in first.cells):
        return False
    for column, name in enumerate(first.cells):
        values = {row.cells[column].strip() for row in rest if column < len(row.cells)} - {""}
        numbers = bool(values) and all(map(_is_number, values))
        labels = 0 < len(values) * 4 <= len(rest) and name.strip() not in values
        if name.strip() and not _is_number(name) and (numbers or labels):
            return True
    return False


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*-?\d+([.,]\d+)?\s*", cell) is not None


def _fit(row: Row, width: int, path: Path) -> Row:
    if any(cell.strip() for cell in row.cells[width:]):
        raise InputError(
            f"{path}, {row.place}: {len(row.cells)} fields where the first row has {width}. "
            "Put quotes around a text that holds the delimiter, or name a file of plain lines .txt."
        )
    if len(row.cells) == width:
        return row
    return Row(row.place, [*row.cells[:width], *[""] * (width - len(row.cells))])
