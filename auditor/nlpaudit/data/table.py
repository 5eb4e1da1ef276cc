"""Rows and columns, whatever format they came in."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlpaudit.data.files import check_size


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


def from_records(path: Path, records: Sequence[tuple[str, Mapping[str, Any]]]) -> Table:
    """Named records as a table. A key may be missing from some, or spelled another way."""
    plain = {key: plain_name(key) for key in {key: 0 for _, record in records for key in record}}
    header: dict[str, str] = {}
    for key, name in plain.items():
        header.setdefault(name, key)
    check_size(path, rows=len(records), values=len(records) * len(header))
    rows = []
    for place, record in records:
        cells = {plain[key]: value for key, value in record.items()}
        rows.append(Row(place, [cells.get(name) for name in header]))
    return Table(path, list(header.values()), rows)
