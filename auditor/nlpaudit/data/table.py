"""Rows and columns, whatever format they came in."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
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

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of these names that the header has."""
        header = [plain_name(name) for name in self.header or ()]
        return next((header.index(name) for name in map(plain_name, names) if name in header), None)

    def title(self, column: int) -> str:
        return repr(self.header[column]) if self.header else str(column + 1)


def plain_name(name: str) -> str:
    """A name without the case, spaces and separators that people vary."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def from_records(path: Path, records: Sequence[tuple[str, Mapping[str, Any]]]) -> Table:
    """Named records as a table. A key may be missing from some, or spelled another way."""
    header: dict[str, str] = {}
    for _, record in records:
        for key in record:
            header.setdefault(plain_name(key), key)
    rows = []
    for place, record in records:
        cells = {plain_name(key): value for key, value in record.items()}
        rows.append(Row(place, [cells.get(name) for name in header]))
    return Table(path, list(header.values()), rows)
