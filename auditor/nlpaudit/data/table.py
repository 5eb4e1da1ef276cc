"""This module holds a file's rows and columns, whatever format they came in."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlpaudit.data.files import check_size
from nlpaudit.errors import InputError

MAX_KEYS = 1000
"""Every row gets a cell for every key, so a file with more would be mostly empty cells."""
SAMPLE_ROWS = 1000
"""A column's content is judged on this many rows. More would find rarer values, more slowly."""
_ROWS_BETWEEN_SIZE_CHECKS = 1024


@dataclass(frozen=True, slots=True)
class Row:
    """This is one row of a file, with its cells as the file has them."""

    place: str
    """This says where a person finds the row, such as "line 12"."""
    cells: Sequence[Any]


@dataclass(frozen=True)
class Table:
    """This is a file's content as rows of equal width, with a header if the file has one."""

    path: Path
    header: Sequence[str] | None
    rows: Sequence[Row]
    remarks: Sequence[str] = ()
    """These tell the user what the reader passed over or assumed."""
    aliases: Mapping[str, int | None] = field(default_factory=dict)
    """These plain names stand for another column than the header says, or for no column."""
    split: str = ""
    """This names the split that the rows come from, if the file has splits such as "train"."""

    @property
    def width(self) -> int:
        """Give the number of columns."""
        return len(self.rows[0].cells)

    @property
    def sample(self) -> Sequence[Row]:
        """Give the same random rows each time. Every nth row could miss a kind that recurs."""
        if len(self.rows) <= SAMPLE_ROWS:
            return self.rows
        indexes = random.Random(0).sample(range(len(self.rows)), SAMPLE_ROWS)
        return [self.rows[index] for index in sorted(indexes)]

    def find(self, names: Iterable[str]) -> int | None:
        """Find the column with the first of these names that the table has."""
        columns: dict[str, int | None] = dict(self.aliases)
        for index, name in enumerate(self.header or ()):
            columns.setdefault(plain_name(name), index)
        for name in names:
            column = columns.get(plain_name(name))
            if column is not None:
                return column
        return None

    def find_numbered(self, number: str) -> int | None:
        """Find the column that a user means by a number, counting from 1."""
        if number.isdecimal() and 1 <= int(number) <= self.width:
            return int(number) - 1
        return None

    def title(self, column: int) -> str:
        """Name a column for a message: by its quoted header, or else by its number."""
        return repr(self.header[column]) if self.header else str(column + 1)


def plain_name(name: str) -> str:
    """Strip a name of the case, spaces and separators that people vary."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def from_records(path: Path, records: Iterable[tuple[str, Mapping[str, Any]]]) -> Table:
    """Make a table from records, each given with its place in the file.

    A record may lack a key, or spell it another way.
    """
    header: list[str] = []
    rows: list[Row] = []
    column_by_key: dict[str, int] = {}
    column_by_plain_name: dict[str, int] = {}
    for place, record in records:
        for key in record:
            if key in column_by_key:
                continue
            name = plain_name(key)
            if name not in column_by_plain_name:
                column_by_plain_name[name] = len(header)
                header.append(key)
            column_by_key[key] = column_by_plain_name[name]
            if len(column_by_key) > MAX_KEYS:
                raise InputError(f"{path} has over {MAX_KEYS} keys. Give one flat object a row.")
        cells = [None] * len(header)
        for key, value in record.items():
            cells[column_by_key[key]] = value
        rows.append(Row(place, tuple(cells)))
        if len(rows) % _ROWS_BETWEEN_SIZE_CHECKS == 0:
            check_size(path, rows=len(rows), values=len(rows) * len(header))
    check_size(path, rows=len(rows), values=len(rows) * len(header))

    # Early rows have no cells yet for the keys that first appeared after them.
    for index, row in enumerate(rows):
        padding = (None,) * (len(header) - len(row.cells))
        if padding:
            rows[index] = Row(row.place, (*row.cells, *padding))
    return Table(path, header, rows)
