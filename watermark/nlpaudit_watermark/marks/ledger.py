"""The durable record of marks and controls, in SQL that SQLite and PostgreSQL both take."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import starmap
from sys import intern
from typing import Any, NamedTuple

from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.records import FRESH, STORED_FIELDS, Record, text_id
from nlpaudit_watermark.marks import sketch

SCHEMA_VERSION = 2
TABLES = (
    """CREATE TABLE records (
        tag TEXT PRIMARY KEY, digest TEXT, key_id TEXT, model TEXT, account TEXT,
        time_ns INTEGER, texts TEXT, span INTEGER, truth TEXT, wrong TEXT, margin REAL,
        marked INTEGER, salt TEXT, shared INTEGER, text_id TEXT
    )""",
    "CREATE INDEX records_by_text ON records (text_id)",
    "CREATE INDEX records_by_time ON records (time_ns)",
    # Selected queries that stay unmarked for good. Only their keyed tag is kept.
    "CREATE TABLE closed (tag TEXT PRIMARY KEY, forgotten INTEGER, marked INTEGER)",
    "CREATE TABLE contested (tag TEXT PRIMARY KEY)",
    """CREATE TABLE calls (
        tag TEXT, time_ns INTEGER, account TEXT, request TEXT, altered INTEGER, text_id TEXT,
        PRIMARY KEY (tag, time_ns, account)
    ) WITHOUT ROWID""",
    """CREATE TABLE accounts (
        name TEXT PRIMARY KEY, seen BLOB, selected INTEGER, first_ns INTEGER, erased INTEGER
    )""",
    "CREATE TABLE commitments (digest TEXT PRIMARY KEY, time_ns INTEGER, content TEXT)",
    # Each process that serves has an `origin` of its own, and running totals under it.
    """CREATE TABLE event_counts (
        origin TEXT, event TEXT, total INTEGER, PRIMARY KEY (origin, event)
    )""",
    """CREATE TABLE losses (
        key_id TEXT, start_ns INTEGER, end_ns INTEGER, PRIMARY KEY (key_id, start_ns, end_ns)
    )""",
    """CREATE TABLE erasures (
        name_digest TEXT, alias TEXT, time_ns INTEGER, PRIMARY KEY (name_digest, alias, time_ns)
    )""",
    # An account's total starts anew each time that it is erased.
    """CREATE TABLE wrong_answers (
        name_digest TEXT, times_erased INTEGER, total INTEGER,
        PRIMARY KEY (name_digest, times_erased)
    )""",
)
_CALL_COLUMNS = ("tag", "time_ns", "account", "request", "altered", "text_id")
_ACCOUNT_COLUMNS = ("name", "seen", "selected", "first_ns", "erased")
_decoded = lru_cache(1024)(json.loads)


class DamagedRowError(Exception):
    """The database gave a row that no release has written."""


@dataclass(frozen=True)
class Call:
    """One time that a recorded query was asked."""

    tag: str
    time_ns: int
    account: str
    request: str | None
    altered: bool
    text_id: str
    """It can differ from the record's, in text that the model does not read."""


@dataclass(frozen=True)
class Account:
    name: str
    seen: bytes = bytes(sketch.empty())
    """The sketch of all its queries."""
    selected: int = 0
    first_ns: int | None = None
    """The time of its first record, which fixes its place even when that record is gone."""
    erased: bool = False


@dataclass(frozen=True)
class Erasure:
    """An account was erased. This lets a merge erase it again, without keeping its name."""

    name_digest: str
    alias: str
    time_ns: int

    @staticmethod
    def digest(name: str) -> str:
        return hashlib.sha256(f"erased {name}".encode(errors="replace")).hexdigest()


class Loss(NamedTuple):
    """The ledger may have lost records of this key that were made between these two times."""

    key_id: str
    start_ns: int
    end_ns: int


class Entries:
    """The ledger's content, within one transaction."""

    def __init__(self, execute: Callable[..., Any]) -> None:
        """`execute` takes SQL with `?` for each value, and the values, and gives a cursor."""
        self._sql = execute

    def now(self) -> int:
        """Later than every record, even if the clock steps back. The test relies on the order."""
        latest = self._sql("SELECT max(time_ns) FROM records").fetchone()[0]
        return max(time.time_ns(), int(latest or 0) + 1)

    def last_time(self, up_to_ns: int) -> int:
        """Of the records up to a time, or 0."""
        query = "SELECT max(time_ns) FROM records WHERE time_ns <= ?"
        return int(self._sql(query, (up_to_ns,)).fetchone()[0] or 0)

    def has_key(self, key_id: str) -> bool:
        query = "SELECT 1 FROM records WHERE key_id = ? LIMIT 1"
        return self._sql(query, (key_id,)).fetchone() is not None

    def record(self, tag: str) -> Record | None:
        return next(iter(self._records("WHERE tag = ?", tag)), None)

    def records(self) -> list[Record]:
        """Oldest first."""
        return self._records("")

    def outlines(self) -> Iterator[Record]:
        """The records, oldest first, with only what it takes to test a file of replies.

        They have no digest, and only the start of their salt. Only spans, and queries with several
        records, have texts.
        """
        repeated = "SELECT text_id FROM records GROUP BY text_id HAVING count(*) > 1"
        texts = f"CASE WHEN span = 1 OR text_id IN ({repeated}) THEN texts ELSE '[]' END"
        left_out = {"digest": "''", "salt": f"substr(salt, 1, {len(FRESH)})", "texts": texts}
        return self._read(", ".join(left_out.get(name, name) for name in STORED_FIELDS), "")

    def kinds(self) -> Counter[tuple[str, bool]]:
        """How many marks (True) and controls (False) each account has."""
        rows = self._sql("SELECT account, marked, count(*) FROM records GROUP BY account, marked")
        return Counter({(account, bool(marked)): int(count) for account, marked, count in rows})

    def records_like(self, texts: Sequence[str]) -> list[Record]:
        where = "WHERE text_id = ? OR tag IN (SELECT tag FROM calls WHERE text_id = ?)"
        return self._records(where, text_id(texts), text_id(texts))

    def text_counts(self) -> set[int]:
        """Whether the latest queries have one text, two, or both."""
        latest = self._sql("SELECT texts FROM records ORDER BY time_ns DESC LIMIT 1000")
        return {len(json.loads(texts)) for (texts,) in latest}

    def put(self, record: Record) -> None:
        row = record.to_json() | {"text_id": text_id(record.texts)}
        # JSON, since an answer can hold what SQLite's text cannot.
        row |= {name: json.dumps(row[name]) for name in ("texts", "truth", "wrong")}
        self._replace("records", row)

    def share(self, tag: str) -> None:
        self._sql("UPDATE records SET shared = 1 WHERE tag = ?", (tag,))

    def wrong_answers(self, account: str) -> int:
        """Count the wrong answers that marks have given an account since it was last erased."""
        name_digest = Erasure.digest(account)
        query = "SELECT total FROM wrong_answers WHERE name_digest = ? AND times_erased = ?"
        row = self._sql(query, (name_digest, self._times_erased(name_digest))).fetchone()
        return int(row[0]) if row else 0

    def count_wrong_answer(self, account: str) -> None:
        name_digest = Erasure.digest(account)
        total = self.wrong_answers(account) + 1
        self.raise_wrong_answers(name_digest, self._times_erased(name_digest), total)

    def wrong_answer_totals(self) -> list[tuple[str, int, int]]:
        """List each total of wrong answers as (name's digest, times erased, total)."""
        return list(self._sql("SELECT name_digest, times_erased, total FROM wrong_answers"))

    def raise_wrong_answers(self, name_digest: str, times_erased: int, total: int) -> None:
        """Store a total of wrong answers, unless a higher one is stored already."""
        self._sql(
            "INSERT INTO wrong_answers VALUES (?, ?, ?) ON CONFLICT (name_digest, times_erased) "
            "DO UPDATE SET total = excluded.total WHERE excluded.total > wrong_answers.total",
            (name_digest, times_erased, total),
        )

    def _times_erased(self, name_digest: str) -> int:
        query = "SELECT count(*) FROM erasures WHERE name_digest = ?"
        return int(self._sql(query, (name_digest,)).fetchone()[0])

    def is_closed(self, tag: str) -> bool:
        return self._sql("SELECT 1 FROM closed WHERE tag = ?", (tag,)).fetchone() is not None

    def closed(self) -> list[tuple[str, bool, bool]]:
        """Each closed tag, whether it once had a record, and whether that was a mark."""
        return [(row[0], bool(row[1]), bool(row[2])) for row in self._sql("SELECT * FROM closed")]

    def forgotten_tags(self) -> set[str]:
        """Give the tags whose records were deleted, and must never come back."""
        return {tag for (tag,) in self._sql("SELECT tag FROM closed WHERE forgotten = 1")}

    def contest(self, tag: str) -> None:
        self._sql("INSERT INTO contested VALUES (?) ON CONFLICT DO NOTHING", (tag,))

    def contested(self) -> list[str]:
        return [tag for (tag,) in self._sql("SELECT tag FROM contested")]

    def close(self, tag: str, forgotten: bool = False, marked: bool = False) -> None:
        self._sql(
            "INSERT INTO closed VALUES (?, ?, ?) ON CONFLICT (tag) DO UPDATE SET forgotten = "
            "closed.forgotten | excluded.forgotten, marked = closed.marked | excluded.marked",
            (tag, forgotten, marked),
        )
        if forgotten:
            for table in ("records", "calls", "contested"):
                self._sql(f"DELETE FROM {table} WHERE tag = ?", (tag,))

    def add_call(self, call: Call) -> None:
        row = [getattr(call, name) for name in _CALL_COLUMNS]
        self._sql("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)

    def next_call(self, tag: str) -> tuple[int, int]:
        """How many calls came before it, and its time: the clock's, or just after those."""
        query = "SELECT count(*), max(time_ns) FROM calls WHERE tag = ?"
        count, last = self._sql(query, (tag,)).fetchone()
        return int(count), max(time.time_ns(), int(last or 0) + 1)

    def last_call(self) -> int:
        return int(self._sql("SELECT max(time_ns) FROM calls").fetchone()[0] or 0)

    def first_calls(self) -> dict[str, int]:
        """By tag. Unlike a record's time, which keeps the order, it is what the clock said."""
        return dict(self._sql("SELECT tag, min(time_ns) FROM calls GROUP BY tag").fetchall())

    def calls(self, tag: str | None = None, request: str | None = None) -> list[Call]:
        given = {k: v for k, v in {"tag": tag, "request": request}.items() if v is not None}
        where = " AND ".join(["1 = 1", *(f"{name} = ?" for name in given)])
        rows = self._sql(f"SELECT * FROM calls WHERE {where} ORDER BY time_ns", [*given.values()])
        return [Call(row[0], row[1], row[2], row[3], bool(row[4]), row[5]) for row in rows]

    def most_altered(self, count: int) -> list[tuple[str, int]]:
        """Tags, with how many wrong answers each has caused."""
        query = "SELECT tag, count(*) AS n FROM calls WHERE altered = 1 GROUP BY tag"
        return list(self._sql(f"{query} ORDER BY n DESC LIMIT ?", (count,)))

    def count_altered(self) -> int:
        return int(self._sql("SELECT count(*) FROM calls WHERE altered = 1").fetchone()[0])

    def account(self, name: str) -> Account:
        row = self._sql("SELECT * FROM accounts WHERE name = ?", (name,)).fetchone()
        return _account(row) if row else Account(name)

    def accounts(self) -> list[Account]:
        return [*map(_account, self._sql("SELECT * FROM accounts ORDER BY first_ns, name"))]

    def distinct_queries(self) -> int:
        """Over all accounts, within about 3%."""
        seen = (account.seen for account in self.accounts())
        return round(sketch.count(reduce(sketch.union, seen, bytes(sketch.empty()))))

    def grow_account(self, more: Account) -> None:
        """Joins it with what is known, so the order and any repeats do not matter."""
        known = self.account(more.name)
        joined = Account(
            more.name,
            sketch.union(known.seen, more.seen),
            max(known.selected, more.selected),
            min(filter(None, (known.first_ns, more.first_ns)), default=None),
            more.erased,
        )
        self._replace("accounts", {name: getattr(joined, name) for name in _ACCOUNT_COLUMNS})

    def erasure_history(self) -> list[Erasure]:
        """List every erasure, oldest first."""
        query = "SELECT name_digest, alias, time_ns FROM erasures ORDER BY time_ns, alias"
        return list(starmap(Erasure, self._sql(query)))

    def erasures(self) -> dict[str, Erasure]:
        """Give the latest erasure of each account, by its name's digest."""
        return {erasure.name_digest: erasure for erasure in self.erasure_history()}

    def add_erasure(self, erasure: Erasure) -> None:
        """Note an erasure. This deletes nothing: `erase_account` does."""
        self._sql(
            "INSERT INTO erasures VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (erasure.name_digest, erasure.alias, erasure.time_ns),
        )

    def erase_account(self, name: str, erasure: Erasure) -> bool:
        """Its place and its counts stay, under the alias. Says whether anything was deleted.

        What the account has sent since the erasure stays, under its name and in a new place.
        """
        self.add_erasure(erasure)
        known, until = self.account(name), (name, erasure.time_ns)
        old = self._sql("SELECT tag, marked FROM records WHERE account = ? AND time_ns <= ?", until)
        gone = old.fetchall()
        for tag, marked in gone:
            self.close(tag, forgotten=True, marked=bool(marked))
        calls = self._sql("DELETE FROM calls WHERE account = ? AND time_ns <= ?", until).rowcount
        self._sql("DELETE FROM accounts WHERE name = ?", (name,))
        query = "SELECT count(*), min(time_ns) FROM records WHERE account = ?"
        later, first_ns = self._sql(query, (name,)).fetchone()
        place = None if known.first_ns == first_ns else known.first_ns
        self.grow_account(Account(erasure.alias, known.seen, known.selected, place, erased=True))
        active = later or self._sql("SELECT 1 FROM calls WHERE account = ?", (name,)).fetchone()
        if active:
            self.grow_account(Account(name, known.seen, later, first_ns))
        return bool(gone or calls or not active)

    def alpha_budget(self) -> AlphaBudget:
        ranked = list(enumerate((a for a in self.accounts() if a.first_ns is not None), 1))
        places = {account.name: place for place, account in ranked}
        erased = [place for place, account in ranked if account.erased]
        return AlphaBudget(places, erased, len(self.contested()))

    def losses(self) -> list[Loss]:
        return list(starmap(Loss, self._sql("SELECT key_id, start_ns, end_ns FROM losses")))

    def add_loss(self, loss: Loss) -> None:
        self._sql("INSERT INTO losses VALUES (?, ?, ?) ON CONFLICT DO NOTHING", loss)

    def counts(self) -> list[tuple[str, str, int]]:
        """List each process's count of each event as (origin, event, total)."""
        return list(self._sql("SELECT origin, event, total FROM event_counts"))

    def totals(self) -> Counter[str]:
        """Count each event over all processes."""
        sums = self._sql("SELECT event, sum(total) FROM event_counts GROUP BY event")
        return Counter({event: int(total) for event, total in sums})

    def raise_counts(self, origin: str, totals: Mapping[str, int]) -> None:
        """Store one process's totals, except where a higher one is stored already."""
        for event, total in totals.items():
            self._sql(
                "INSERT INTO event_counts VALUES (?, ?, ?) ON CONFLICT (origin, event) DO "
                "UPDATE SET total = excluded.total WHERE excluded.total > event_counts.total",
                (origin, event, total),
            )

    def commitments(self) -> list[tuple[str, int, str]]:
        """(digest, time, content), oldest first."""
        return list(self._sql("SELECT * FROM commitments ORDER BY time_ns"))

    def add_commitment(self, digest: str, time_ns: int, content: str) -> None:
        self._sql(
            "INSERT INTO commitments VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (digest, time_ns, content),
        )

    def _replace(self, table: str, row: Mapping[str, Any]) -> None:
        """The row's first column is the table's key."""
        key, *others = row
        self._sql(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in others)}",
            [*row.values()],
        )

    def _records(self, where: str, *values: str) -> list[Record]:
        return list(self._read(", ".join(STORED_FIELDS), where, *values))

    def _read(self, columns: str, where: str, *values: str) -> Iterator[Record]:
        rows = self._sql(f"SELECT {columns} FROM records {where} ORDER BY time_ns, tag", values)
        return starmap(_record, rows)


def _record(*row: Any) -> Record:
    """The strings that most records repeat are held once."""
    tag, digest, key_id, model, account, time_ns, texts, span, truth, wrong, margin, *rest = row
    try:
        return Record(
            tag=tag,
            digest=digest,
            key_id=intern(key_id),
            model=intern(model),
            account=intern(account),
            time_ns=time_ns,
            texts=() if texts == "[]" else tuple(json.loads(texts)),
            span=bool(span),
            truth=_decoded(truth),
            wrong=_decoded(wrong),
            margin=margin,
            marked=bool(rest[0]),
            salt=rest[1],
            shared=bool(rest[2]),
        )
    except (TypeError, ValueError):
        raise DamagedRowError from None


def _account(row: Sequence[Any]) -> Account:
    if not isinstance(row[1], bytes) or len(row[1]) != sketch.REGISTERS:
        raise DamagedRowError
    return Account(*row)
