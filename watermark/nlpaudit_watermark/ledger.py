"""The durable record of marks and controls."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from nlpaudit_watermark import sketch
from nlpaudit_watermark.database import Database
from nlpaudit_watermark.records import Record, text_id

_FIELDS = [field.name for field in fields(Record)]
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM records"


@dataclass(frozen=True)
class Call:
    """One time that a recorded query was asked."""

    tag: str
    time_ns: int
    account: str
    request: str | None
    altered: bool


class Ledger:
    def __init__(self, path: Path, patience: float = 30.0) -> None:
        """`patience` is how many seconds to wait for another writer."""
        self.path = path
        self._database = Database(path, patience)

    def create(self) -> None:
        self._database.create()

    def close(self) -> None:
        self._database.close()

    def scrub(self) -> None:
        self._database.scrub()

    @contextmanager
    def writing(self) -> Iterator["Entries"]:
        """One writer at a time, across processes. Durable once the block has ended."""
        with self._database.transaction() as connection:
            yield Entries(connection)

    @contextmanager
    def reading(self) -> Iterator["Entries"]:
        with self._database.transaction(write=False) as connection:
            yield Entries(connection)


class Entries:
    """The ledger's content, within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def now(self) -> int:
        """Later than every record, even if the clock steps back. The test relies on the order."""
        latest = self._sql("SELECT max(time_ns) FROM records").fetchone()[0]
        return max(time.time_ns(), int(latest or 0) + 1)

    def record(self, tag: str) -> Record | None:
        return next(iter(self._records("WHERE tag = ?", tag)), None)

    def records(self) -> list[Record]:
        """Oldest first."""
        return self._records("")

    def records_like(self, texts: Sequence[str]) -> list[Record]:
        return self._records("WHERE text_id = ?", text_id(texts))

    def put(self, record: Record) -> None:
        row = vars(record) | {"texts": json.dumps(record.texts), "text_id": text_id(record.texts)}
        # JSON, since an answer can hold what SQLite's text cannot.
        row |= {name: json.dumps(row[name]) for name in ("truth", "wrong")}
        places = ", ".join(f":{name}" for name in row)
        self._sql(f"INSERT OR REPLACE INTO records ({', '.join(row)}) VALUES ({places})", row)

    def share(self, tag: str) -> None:
        self._sql("UPDATE records SET shared = 1 WHERE tag = ?", (tag,))

    def is_closed(self, tag: str) -> bool:
        return self._sql("SELECT 1 FROM closed WHERE tag = ?", (tag,)).fetchone() is not None

    def closed(self) -> dict[str, bool]:
        """Each closed tag, and whether it once had a record."""
        return {tag: bool(forgotten) for tag, forgotten in self._sql("SELECT * FROM closed")}

    def close(self, tag: str, forgotten: bool = False) -> None:
        self._sql(
            "INSERT INTO closed VALUES (?, ?) ON CONFLICT DO "
            "UPDATE SET forgotten = max(forgotten, excluded.forgotten)",
            (tag, forgotten),
        )
        if forgotten:
            self._sql("DELETE FROM records WHERE tag = ?", (tag,))
            self._sql("DELETE FROM calls WHERE tag = ?", (tag,))

    def add_call(self, call: Call) -> None:
        self._sql("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", tuple(vars(call).values()))

    def count_calls(self, tag: str) -> int:
        return int(self._sql("SELECT count(*) FROM calls WHERE tag = ?", (tag,)).fetchone()[0])

    def calls(self, tag: str | None = None, request: str | None = None) -> list[Call]:
        given = {k: v for k, v in {"tag": tag, "request": request}.items() if v is not None}
        where = " AND ".join(["1", *(f"{name} = :{name}" for name in given)])
        rows = self._sql(f"SELECT * FROM calls WHERE {where} ORDER BY time_ns", given)
        return [Call(row[0], row[1], row[2], row[3], bool(row[4])) for row in rows]

    def most_altered(self, count: int) -> list[tuple[str, int]]:
        """Tags, with how many wrong answers each has caused."""
        query = "SELECT tag, count(*) AS n FROM calls WHERE altered GROUP BY tag ORDER BY n DESC"
        return self._sql(f"{query} LIMIT ?", (count,)).fetchall()

    def count_altered(self) -> int:
        return int(self._sql("SELECT count(*) FROM calls WHERE altered").fetchone()[0])

    def account(self, name: str) -> tuple[int, bytes]:
        """How many of its queries were selected, and the sketch of all that it sent."""
        row = self._sql("SELECT selected, sketch FROM accounts WHERE account = ?", (name,))
        return row.fetchone() or (0, bytes(sketch.empty()))

    def accounts(self) -> dict[str, tuple[int, bytes]]:
        return {name: (count, seen) for name, count, seen in self._sql("SELECT * FROM accounts")}

    def update_account(self, name: str, seen: bytes, selected: int = 0) -> None:
        """Both only grow: the sketch by union, and the count to `selected`."""
        count, known = self.account(name)
        row = name, max(count, selected), sketch.union(known, seen)
        self._sql("INSERT OR REPLACE INTO accounts VALUES (?, ?, ?)", row)

    def drop_account(self, name: str) -> None:
        self._sql("DELETE FROM accounts WHERE account = ?", (name,))
        self._sql("DELETE FROM calls WHERE account = ?", (name,))

    def counts(self) -> list[tuple[str, str, int]]:
        """(origin, event, total)."""
        return self._sql("SELECT * FROM counts").fetchall()

    def raise_counts(self, origin: str, totals: Mapping[str, int]) -> None:
        for event, total in totals.items():
            self._sql(
                "INSERT INTO counts VALUES (?, ?, ?) ON CONFLICT DO "
                "UPDATE SET total = max(total, excluded.total)",
                (origin, event, total),
            )

    def commitments(self) -> list[tuple[str, int, str]]:
        """(digest, time, content), oldest first."""
        return self._sql("SELECT * FROM commitments ORDER BY time_ns").fetchall()

    def add_commitment(self, digest: str, time_ns: int, content: str) -> None:
        self._sql("INSERT OR IGNORE INTO commitments VALUES (?, ?, ?)", (digest, time_ns, content))

    def _records(self, where: str, *values: str) -> list[Record]:
        rows = self._sql(f"{_SELECT} {where} ORDER BY time_ns, tag", values)
        return [_record(dict(zip(_FIELDS, row, strict=True))) for row in rows]


def _record(row: dict[str, Any]) -> Record:
    row |= {name: bool(row[name]) for name in ("span", "marked", "shared")}
    row |= {name: json.loads(row[name]) for name in ("truth", "wrong")}
    row["texts"] = tuple(json.loads(row["texts"]))
    return Record(**row)
