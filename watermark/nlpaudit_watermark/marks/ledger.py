"""This module reads and writes the ledger, which is the durable record of marks and controls.

Its SQL works in both SQLite and PostgreSQL, and `schema` has the tables. Most writes can be
repeated, or made in another order, with the same result. That is what lets ledgers be merged.
"""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.records import FRESH, STORED_FIELDS, Record, text_id
from nlpaudit_watermark.marks import sketch

_CALL_COLUMNS = ("tag", "time_ns", "account", "request", "altered", "text_id")
_ACCOUNT_COLUMNS = ("name", "seen", "selected", "first_ns", "erased")
_decode_answer = lru_cache(1024)(json.loads)
"""Most records repeat a few labels, so each is decoded, and held in memory, only once."""


class DamagedRowError(Exception):
    """The database gave a row that no release has written."""


@dataclass(frozen=True)
class Call:
    """A call is one time that a recorded query was sent."""

    tag: str
    time_ns: int
    account: str
    request: str | None
    altered: bool
    """This says whether the call got the wrong answer."""
    text_id: str
    """This can differ from the record's, if the texts differ where the model does not read."""


@dataclass(frozen=True)
class Account:
    """This is what the ledger holds about one account."""

    name: str
    seen: bytes = bytes(sketch.empty())
    """This is the sketch of all its queries."""
    selected: int = 0
    """This counts the records that were made for it."""
    first_ns: int | None = None
    """The time of its first record fixes its place, even when that record is gone."""
    erased: bool = False
    """This says whether the account was erased. If so, `name` is an alias."""


@dataclass(frozen=True)
class Erasure:
    """This notes that an account was erased, so that a merge can erase it again. It has no name."""

    name_digest: str
    alias: str
    time_ns: int
    """What the account sent up to this time is erased."""

    @staticmethod
    def digest(name: str) -> str:
        """Return the hash that stands for an account's name in rows that outlast its erasure."""
        return hashlib.sha256(f"erased {name}".encode(errors="replace")).hexdigest()


class Loss(NamedTuple):
    """The ledger may have lost records of this key that were made between these two times."""

    key_id: str
    start_ns: int
    end_ns: int


class Entries:
    """This is the ledger's content, within one transaction."""

    def __init__(self, execute: Callable[..., Any]) -> None:
        """Wrap `execute`, which takes SQL with `?` marks and their values, and returns a cursor."""
        self._sql = execute

    # Records

    def now(self) -> int:
        """Return a time later than every record's, even if the clock has stepped back.

        The test relies on the records being in the order in which they were drawn.
        """
        latest_ns = self._number("SELECT max(time_ns) FROM records")
        return max(time.time_ns(), latest_ns + 1)

    def last_time(self, up_to_ns: int) -> int:
        """Return the time of the last record up to `up_to_ns`, or 0 if there is none."""
        return self._number("SELECT max(time_ns) FROM records WHERE time_ns <= ?", up_to_ns)

    def has_key(self, key_id: str) -> bool:
        """Say whether any record was made with this key."""
        return self._has_row("SELECT 1 FROM records WHERE key_id = ? LIMIT 1", key_id)

    def record(self, tag: str) -> Record | None:
        records = self._records("WHERE tag = ?", tag)
        return records[0] if records else None

    def records(self) -> list[Record]:
        """List every record, oldest first."""
        return self._records("")

    def outlines(self) -> Iterator[Record]:
        """Yield the records, oldest first, with only what it takes to test a file of replies.

        To save memory they have no digest, and only the start of their salt. Only spans, and
        queries with several records, have texts.
        """
        repeated = "SELECT text_id FROM records GROUP BY text_id HAVING count(*) > 1"
        shortened = {
            "digest": "''",
            "salt": f"substr(salt, 1, {len(FRESH)})",
            "texts": f"CASE WHEN span = 1 OR text_id IN ({repeated}) THEN texts ELSE '[]' END",
        }
        columns = [shortened.get(name, name) for name in STORED_FIELDS]
        return self._read_records(columns, where="")

    def kinds(self) -> Counter[tuple[str, bool]]:
        """Count the records by their account, and by whether they are marks."""
        rows = self._sql("SELECT account, marked, count(*) FROM records GROUP BY account, marked")
        return Counter({(account, bool(marked)): int(count) for account, marked, count in rows})

    def records_like(self, texts: Sequence[str]) -> list[Record]:
        """List the records that have these texts, or that answered a call with them."""
        where = "WHERE text_id = ? OR tag IN (SELECT tag FROM calls WHERE text_id = ?)"
        return self._records(where, text_id(texts), text_id(texts))

    def text_counts(self) -> set[int]:
        """Return how many texts the latest queries have: {1}, {2}, or both."""
        latest = self._sql("SELECT texts FROM records ORDER BY time_ns DESC LIMIT 1000")
        return {len(json.loads(texts)) for (texts,) in latest}

    def put(self, record: Record) -> None:
        """Store a record, in place of any that has the same tag."""
        row = record.to_json() | {"text_id": text_id(record.texts)}
        for name in ("texts", "truth", "wrong"):
            row[name] = json.dumps(row[name])
        self._replace("records", row)

    def share(self, tag: str) -> None:
        """Note that another account has got this record's answer too."""
        self._sql("UPDATE records SET shared = 1 WHERE tag = ?", (tag,))

    def contest(self, tag: str) -> None:
        """Note that two replicas made this record at about the same time."""
        self._sql("INSERT INTO contested VALUES (?) ON CONFLICT DO NOTHING", (tag,))

    def contested(self) -> list[str]:
        """List the tags of the contested records."""
        return [tag for (tag,) in self._sql("SELECT tag FROM contested")]

    def alpha_budget(self) -> AlphaBudget:
        """Return the budget for testing this ledger. Each account that had a record has a place."""
        accounts = [account for account in self.accounts() if account.first_ns is not None]
        places = {account.name: place for place, account in enumerate(accounts, 1)}
        erased = [places[account.name] for account in accounts if account.erased]
        return AlphaBudget(places, erased, contested=len(self.contested()))

    # Closed tags, whose queries can never get a new record

    def close(self, tag: str, forgotten: bool = False, marked: bool = False) -> None:
        """Close a tag. If it is `forgotten`, delete its record and its calls too."""
        self._sql(
            "INSERT INTO closed VALUES (?, ?, ?) ON CONFLICT (tag) DO UPDATE SET forgotten = "
            "closed.forgotten | excluded.forgotten, marked = closed.marked | excluded.marked",
            (tag, forgotten, marked),
        )
        if forgotten:
            for table in ("records", "calls", "contested"):
                self._sql(f"DELETE FROM {table} WHERE tag = ?", (tag,))

    def is_closed(self, tag: str) -> bool:
        return self._has_row("SELECT 1 FROM closed WHERE tag = ?", tag)

    def closed(self) -> list[tuple[str, bool, bool]]:
        """List each closed tag, whether it once had a record, and whether that was a mark."""
        rows = self._sql("SELECT tag, forgotten, marked FROM closed")
        return [(tag, bool(forgotten), bool(marked)) for tag, forgotten, marked in rows]

    def forgotten_tags(self) -> set[str]:
        """Return the tags whose records were deleted, and must never come back."""
        return {tag for (tag,) in self._sql("SELECT tag FROM closed WHERE forgotten = 1")}

    # Calls

    def add_call(self, call: Call) -> None:
        row = [getattr(call, name) for name in _CALL_COLUMNS]
        self._sql("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)

    def next_call(self, tag: str) -> tuple[int, int]:
        """Return how many calls a record has had, and a time for the next that is after theirs."""
        query = "SELECT count(*), max(time_ns) FROM calls WHERE tag = ?"
        count, latest_ns = self._sql(query, (tag,)).fetchone()
        return int(count), max(time.time_ns(), int(latest_ns or 0) + 1)

    def last_call(self) -> int:
        """Return the time of the latest call, or 0 if there is none."""
        return self._number("SELECT max(time_ns) FROM calls")

    def first_calls(self) -> dict[str, int]:
        """Return the time of each record's first call, by tag.

        That is what the clock said. The record's own time may be later, to keep records in order.
        """
        return dict(self._sql("SELECT tag, min(time_ns) FROM calls GROUP BY tag").fetchall())

    def calls(self, tag: str | None = None, request: str | None = None) -> list[Call]:
        """List the calls, oldest first. Pass a tag or a request id to get only those with it."""
        query = "SELECT * FROM calls WHERE 1 = 1"
        values = []
        if tag is not None:
            query += " AND tag = ?"
            values.append(tag)
        if request is not None:
            query += " AND request = ?"
            values.append(request)
        return [_call_from_row(row) for row in self._sql(f"{query} ORDER BY time_ns", values)]

    def most_altered(self, count: int) -> list[tuple[str, int]]:
        """List the tags of the marks that gave the most wrong answers, with how many each gave."""
        query = "SELECT tag, count(*) AS n FROM calls WHERE altered = 1 GROUP BY tag"
        return list(self._sql(f"{query} ORDER BY n DESC LIMIT ?", (count,)))

    def count_altered(self) -> int:
        """Count the calls that got a wrong answer."""
        return self._number("SELECT count(*) FROM calls WHERE altered = 1")

    # Accounts

    def account(self, name: str) -> Account:
        """Return the account with this name, which is empty if the ledger does not have it."""
        row = self._sql("SELECT * FROM accounts WHERE name = ?", (name,)).fetchone()
        return _account_from_row(row) if row else Account(name)

    def accounts(self) -> list[Account]:
        """List the accounts in the order of their first records."""
        rows = self._sql("SELECT * FROM accounts ORDER BY first_ns, name")
        return [_account_from_row(row) for row in rows]

    def distinct_queries(self) -> int:
        """Estimate how many distinct queries all accounts have sent, to within about 3%."""
        seen = bytes(sketch.empty())
        for account in self.accounts():
            seen = sketch.union(seen, account.seen)
        return round(sketch.count(seen))

    def grow_account(self, update: Account) -> None:
        """Join an update with the stored account. The order of updates, or a repeat, is no harm."""
        stored = self.account(update.name)
        first_times = [time_ns for time_ns in (stored.first_ns, update.first_ns) if time_ns]
        joined = Account(
            name=update.name,
            seen=sketch.union(stored.seen, update.seen),
            selected=max(stored.selected, update.selected),
            first_ns=min(first_times, default=None),
            erased=update.erased,
        )
        self._replace("accounts", {name: getattr(joined, name) for name in _ACCOUNT_COLUMNS})

    def wrong_answers(self, account: str) -> int:
        """Count the wrong answers that marks have given an account since it was last erased."""
        name_digest = Erasure.digest(account)
        query = "SELECT total FROM wrong_answers WHERE name_digest = ? AND times_erased = ?"
        row = self._sql(query, (name_digest, self._times_erased(name_digest))).fetchone()
        return int(row[0]) if row else 0

    def count_wrong_answer(self, account: str) -> None:
        """Add one to an account's total of wrong answers."""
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

    # Erasures

    def erasure_history(self) -> list[Erasure]:
        """List every erasure, oldest first."""
        query = "SELECT name_digest, alias, time_ns FROM erasures ORDER BY time_ns, alias"
        return [Erasure(*row) for row in self._sql(query)]

    def erasures(self) -> dict[str, Erasure]:
        """Return the latest erasure of each account, by its name's digest."""
        return {erasure.name_digest: erasure for erasure in self.erasure_history()}

    def add_erasure(self, erasure: Erasure) -> None:
        """Note an erasure. This deletes nothing: `erase_account` does."""
        self._sql(
            "INSERT INTO erasures VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (erasure.name_digest, erasure.alias, erasure.time_ns),
        )

    def erase_account(self, name: str, erasure: Erasure) -> bool:
        """Delete an account's records, calls and name. Say whether anything was deleted.

        Its place and its counts stay, under the alias, so other accounts keep their share of alpha.
        What the account has sent since the erasure stays, under its name and in a new place.
        """
        self.add_erasure(erasure)
        account = self.account(name)
        where = "WHERE account = ? AND time_ns <= ?"
        values = (name, erasure.time_ns)
        erased_records = self._sql(f"SELECT tag, marked FROM records {where}", values).fetchall()
        for tag, marked in erased_records:
            self.close(tag, forgotten=True, marked=bool(marked))
        erased_calls = self._sql(f"DELETE FROM calls {where}", values).rowcount
        self._sql("DELETE FROM accounts WHERE name = ?", (name,))

        query = "SELECT count(*), min(time_ns) FROM records WHERE account = ?"
        later_records, later_first_ns = self._sql(query, (name,)).fetchone()
        # If the account's first record is later than the erasure, its place is not the alias's.
        alias_first_ns = None if account.first_ns == later_first_ns else account.first_ns
        alias = Account(erasure.alias, account.seen, account.selected, alias_first_ns, erased=True)
        self.grow_account(alias)
        if later_records or self._has_row("SELECT 1 FROM calls WHERE account = ?", name):
            self.grow_account(Account(name, account.seen, later_records, later_first_ns))
            return bool(erased_records or erased_calls)
        # The name, at least, is gone.
        return True

    def _times_erased(self, name_digest: str) -> int:
        return self._number("SELECT count(*) FROM erasures WHERE name_digest = ?", name_digest)

    # Losses, counts of events, and commitments

    def losses(self) -> list[Loss]:
        return [Loss(*row) for row in self._sql("SELECT key_id, start_ns, end_ns FROM losses")]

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
        """List each commitment as (digest, time, content), oldest first."""
        return list(self._sql("SELECT * FROM commitments ORDER BY time_ns"))

    def add_commitment(self, digest: str, time_ns: int, content: str) -> None:
        self._sql(
            "INSERT INTO commitments VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            (digest, time_ns, content),
        )

    # SQL

    def _number(self, query: str, *values: str | int) -> int:
        """Run a query for one aggregate. A maximum of no rows is NULL, and is returned as 0."""
        return int(self._sql(query, values).fetchone()[0] or 0)

    def _has_row(self, query: str, *values: str) -> bool:
        return self._sql(query, values).fetchone() is not None

    def _replace(self, table: str, row: Mapping[str, Any]) -> None:
        """Insert a row, or overwrite the one with its key. Its first column must be the key."""
        key_column, *other_columns = row
        columns = ", ".join(row)
        placeholders = ", ".join("?" * len(row))
        updates = ", ".join(f"{column} = excluded.{column}" for column in other_columns)
        self._sql(
            f"INSERT INTO {table} ({columns}) VALUES ({placeholders}) "
            f"ON CONFLICT ({key_column}) DO UPDATE SET {updates}",
            list(row.values()),
        )

    def _records(self, where: str, *values: str) -> list[Record]:
        return list(self._read_records(STORED_FIELDS, where, values))

    def _read_records(
        self, columns: Sequence[str], where: str, values: Sequence[str] = ()
    ) -> Iterator[Record]:
        query = f"SELECT {', '.join(columns)} FROM records {where} ORDER BY time_ns, tag"
        return map(_record_from_row, self._sql(query, values))


def _record_from_row(row: Sequence[Any]) -> Record:
    """Build a record from `STORED_FIELDS`. Strings that most records repeat are held only once."""
    tag, digest, key_id, model, account, time_ns, texts = row[:7]
    span, truth, wrong, margin, marked, salt, shared = row[7:]
    try:
        return Record(
            tag=tag,
            digest=digest,
            key_id=intern(key_id),
            model=intern(model),
            account=intern(account),
            time_ns=time_ns,
            texts=_decode_texts(texts),
            span=bool(span),
            truth=_decode_answer(truth),
            wrong=_decode_answer(wrong),
            margin=margin,
            marked=bool(marked),
            salt=salt,
            shared=bool(shared),
        )
    except (TypeError, ValueError):
        raise DamagedRowError from None


def _decode_texts(texts: str) -> tuple[str, ...]:
    # Most outlines have no texts, and a large ledger is read sooner if those are not parsed.
    if texts == "[]":
        return ()
    return tuple(json.loads(texts))


def _call_from_row(row: Sequence[Any]) -> Call:
    tag, time_ns, account, request, altered, call_text_id = row
    return Call(tag, time_ns, account, request, bool(altered), call_text_id)


def _account_from_row(row: Sequence[Any]) -> Account:
    account = Account(*row)
    if not isinstance(account.seen, bytes) or len(account.seen) != sketch.REGISTERS:
        raise DamagedRowError
    return account
