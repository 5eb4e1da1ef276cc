"""Rows and columns, whatever format they came in."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlpaudit.data.files import check_size
from nlpaudit.errors import InputError

MAX_KEYS = 1000


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Where a person finds it, such as "line 12"."""
    cells: Sequence[Any]


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str] | None
    rows: Sequence[Row]
    remarks: Sequence[str] = ()
    """What the reader passed over or assumed."""
    aliases: Mapping[str, int | None] = field(default_factory=dict)
    """Plain names that stand for another column than the header says, or for none."""
    split: str = ""
    """The part of a file of splits that these rows are."""

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    @property
    def sample(self) -> Sequence[Row]:
        """Up to 1,000 rows, from all over the file. An even step would fall in with a cycle."""
        if len(self.rows) <= 1000:
            return self.rows
        return [self.rows[i] for i in sorted(random.Random(0).sample(range(len(self.rows)), 1000))]

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of these names that the header has."""
        header = reversed(list(enumerate(self.header or ())))
        columns = {**{plain_name(name): column for column, name in header}, **self.aliases}
        found = (columns.get(plain_name(name)) for name in names)
        return next((column for column in found if column is not None), None)

    def title(self, column: int) -> str:
        return repr(self.header[column]) if self.header else str(column + 1)


def plain_name(name: str) -> str:
    """A name without the case, spaces and separators that people vary."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def from_records(path: Path, records: Iterable[tuple[str, Mapping[str, Any]]]) -> Table:
    """Named records as a table. A key may be missing from some, or spelled another way."""
    columns: dict[str, int] = {}
    places: dict[str, int] = {}
    header, rows = list[str](), list[Row]()
    for place, record in records:
        for key in record:
            if key not in columns:
                columns[key] = places.setdefault(plain_name(key), len(header))
                header += [key] * (columns[key] == len(header))
                if len(columns) > MAX_KEYS:
                    raise InputError(
                        f"{path} has over {MAX_KEYS} keys. Give one flat object a row."
                    )
        cells = [None] * len(header)
        for key, value in record.items():
            cells[columns[key]] = value
        rows.append(Row(place, tuple(cells)))
        if len(rows) % 1024 == 0:
            check_size(path, rows=len(rows), values=len(rows) * len(header))
    check_size(path, rows=len(rows), values=len(rows) * len(header))
    for number, row in enumerate(rows):
        if missing := len(header) - len(row.cells):
            rows[number] = Row(row.place, (*row.cells, *[None] * missing))
    return Table(path, header, rows)
