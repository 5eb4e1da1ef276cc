"""Each account's small state, shared by processes and replicas through a database.

A process applies events to its own copy at once, and about once a second replays them on the
stored state, which it then adopts. So spreading queries over replicas hides them for a second.
"""

import struct
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Database, DatabaseError, Execute, Schema, storable
from nlpaudit.storage.workspace import Workspace

S = TypeVar("S")
E = TypeVar("E")

STATES = "accounts.sqlite"
SCHEMA = Schema(
    name="store of accounts",
    version=1,
    application_id=0x4E4C5053,
    statements=(
        "CREATE TABLE states (kind TEXT, account TEXT, value BLOB, PRIMARY KEY (kind, account))",
    ),
)
SYNC_SECONDS = 1.0
PATIENCE_SECONDS = 1.0
MAX_ACCOUNTS = 10_000
"""In memory. The others wait in the database."""
MAX_UNSAVED = 200_000
"""Events, while the database is away. Past it they count in this process alone."""
IDLE_SECONDS = 90 * 86400.0
EXPIRY_SECONDS = 3600.0
"""Between two looks for idle states."""
DAMAGE = struct.error, TypeError, ValueError
"""What decoding a damaged state raises."""
ALLOWANCES = RATES, USAGE = "quota", "usage"
"""These kinds hold what an account has used of its rate limit and of its quotas."""
_USED = "used: "
"""Beside each state, a row of this kind holds the time of its last change."""


@dataclass(frozen=True)
class Kind(Generic[S, E]):
    name: str
    decode: Callable[[bytes], S]
    """No bytes stand for an account that has not been seen."""
    encode: Callable[[S], bytes]
    apply: Callable[[S, Iterable[E]], S]
    idle_seconds: float = IDLE_SECONDS
    """A state that has not changed for this long is deleted, with its account's name."""
    stays: Callable[[S], bool] = lambda _: False
    """Whether a state never expires."""


@dataclass
class _Copy(Generic[S, E]):
    state: S
    unsaved: deque[E] = field(default_factory=deque)


class LocalStates(Generic[S, E]):
    """The same in memory alone, for a replay."""

    def __init__(self, kind: Kind[S, E]) -> None:
        self._kind, self.states = kind, dict[str, S]()

    def update(self, account: str, choose: Callable[[S], Sequence[E]]) -> tuple[S, S]:
        before = self.states[account] if account in self.states else self._kind.decode(b"")
        after = self.states[account] = self._kind.apply(before, choose(before))
        return before, after


def open_states(workspace: Workspace, patience: float = 30.0) -> Database:
    return open_database(workspace.database(STATES), SCHEMA, patience)


def stored_states(execute: Execute, kind: str) -> dict[str, bytes]:
    return dict(execute("SELECT account, value FROM states WHERE kind = ?", (kind,)).fetchall())


def drop_states(execute: Execute, account: str, kind: str) -> int:
    query = "DELETE FROM states WHERE account = ? AND kind IN (?, ?)"
    return int(execute(query, (account, kind, _USED + kind)).rowcount)


def drop_all_but(execute: Execute, account: str, kept: Sequence[str]) -> None:
    kinds = execute("SELECT kind FROM states WHERE account = ?", (account,)).fetchall()
    for kind in {kind.removeprefix(_USED) for (kind,) in kinds}.difference(kept):
        drop_states(execute, account, kind)


def put_state(execute: Execute, kind: Kind[S, E], account: str, state: S) -> None:
    _put(execute, kind.name, account, kind.encode(state))
    _put(execute, _USED + kind.name, account, _stamp(time.time()))


def copy_states(source: Database, target: Database) -> None:
    """Those that the target lacks."""
    with source.transaction(write=False) as read, target.transaction() as write:
        for row in read("SELECT kind, account, value FROM states"):
            write("INSERT INTO states VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)


def _value(execute: Execute, kind: str, account: str) -> bytes:
    query = "SELECT value FROM states WHERE kind = ? AND account = ?"
    row = execute(query, (kind, account)).fetchone()
    return row[0] if row else b""


def _put(execute: Execute, kind: str, account: str, value: bytes) -> None:
    execute(
        "INSERT INTO states VALUES (?, ?, ?) ON CONFLICT (kind, account) "
        "DO UPDATE SET value = excluded.value",
        (kind, account, value),
    )


def _stamp(seconds: float) -> bytes:
    """Big-endian, so that a database orders these as times."""
    return max(0, int(seconds)).to_bytes(8)


class AccountStates(Generic[S, E]):
    def __init__(self, database: Database, kind: Kind[S, E], fault: Callable[[str], None]) -> None:
        self._database, self._kind, self._fault = database, kind, fault
        self._created, self._shunned_until = False, 0.0
        self._start()
        database.survive_forks(self._start)

    def _start(self) -> None:
        self._copies: OrderedDict[str, _Copy[S, E]] = OrderedDict()
        self._dirty: dict[str, _Copy[S, E]] = {}
        self._unsaved = 0
        self._lock, self._syncing = threading.Lock(), threading.Lock()
        self._stopped, self._syncer_started = threading.Event(), threading.Lock()

    def knows(self, account: str) -> bool:
        """Whether `update` will return without asking the database."""
        return storable(account) in self._copies

    def update(self, account: str, choose: Callable[[S], Sequence[E]]) -> tuple[S, S]:
        """Applies the events that `choose` makes of the state. Gives the state before and after."""
        name = storable(account)
        fresh = self._copies.get(name) or self._dirty.get(name) or _Copy(self._fetch(name))
        with self._lock:
            copy = self._copies.setdefault(name, fresh)
            self._copies.move_to_end(name)
            if len(self._copies) > MAX_ACCOUNTS:
                self._copies.popitem(last=False)
            before, events = copy.state, choose(copy.state)
            after = copy.state = self._kind.apply(before, events)
            room = name in self._dirty or len(self._dirty) < MAX_ACCOUNTS
            if room and self._unsaved < MAX_UNSAVED:
                copy.unsaved.extend(events)
                self._unsaved += len(events)
                self._dirty[name] = copy
        self.keep_up()
        return before, after

    def keep_up(self) -> None:
        """Starts saving and expiring, unless that has started."""
        if self._syncer_started.acquire(blocking=False):
            threading.Thread(target=self._keep_syncing, name="nlpaudit-states", daemon=True).start()

    def sync(self, account: str | None = None) -> None:
        """Saves one account's events, or everyone's, and adopts the stored states."""
        if not self._syncing.acquire(
            timeout=PATIENCE_SECONDS if account else 10 * PATIENCE_SECONDS
        ):
            return
        try:
            with self._lock:
                names = [storable(account)] if account else list(self._dirty)
            # In small transactions, so that no replica waits long behind them.
            for start in range(0, len(names), 100):
                if not self._save(names[start : start + 100]):
                    return
        finally:
            self._syncing.release()

    def expire(self) -> None:
        """A state with no time, or one in the future, starts to age now."""
        kind, now = self._kind, time.time()
        used, cutoff = _USED + kind.name, _stamp(now - kind.idle_seconds)
        due = """
            SELECT s.account FROM states s
            LEFT JOIN states u ON u.kind = ? AND u.account = s.account
            WHERE s.kind = ? AND (u.value IS NULL OR u.value < ? OR u.value > ?)"""
        try:
            with self._ready().transaction(write=False) as execute:
                names = execute(due, (used, kind.name, cutoff, _stamp(now))).fetchall()
            for start in range(0, len(names), 100):
                with self._ready().transaction() as execute:
                    for (name,) in names[start : start + 100]:
                        idle = (_value(execute, used, name) or cutoff) < cutoff
                        if idle and not kind.stays(self._read(execute, name)):
                            drop_states(execute, name, kind.name)
                            with self._lock:
                                self._copies.pop(name, None)
                        elif _value(execute, kind.name, name):
                            _put(execute, used, name, _stamp(now))
        except DatabaseError as error:
            self._failed(error)

    def close(self) -> None:
        self._stopped.set()
        self.sync()
        self._database.close()

    def _keep_syncing(self) -> None:
        next_expiry = 0.0
        while not self._stopped.wait(SYNC_SECONDS):
            self.sync()
            if time.monotonic() >= next_expiry:
                next_expiry = time.monotonic() + EXPIRY_SECONDS
                self.expire()

    def _save(self, names: Sequence[str]) -> bool:
        with self._lock:
            batch = {n: list(self._dirty[n].unsaved) for n in names if n in self._dirty}
        if not batch:
            return True
        kind, merged = self._kind, {}
        try:
            with self._ready().transaction() as execute:
                for name, events in batch.items():
                    merged[name] = kind.apply(self._read(execute, name), events)
                    if events:
                        put_state(execute, kind, name, merged[name])
        except DatabaseError as error:
            self._failed(error)
            return False
        with self._lock:
            for name, events in batch.items():
                copy = self._dirty[name]
                for _ in events:
                    copy.unsaved.popleft()
                self._unsaved -= len(events)
                copy.state = kind.apply(merged[name], copy.unsaved)
                if not copy.unsaved:
                    del self._dirty[name]
        return True

    def _fetch(self, name: str) -> S:
        try:
            if time.monotonic() >= self._shunned_until:
                with self._ready().transaction(write=False) as execute:
                    return self._read(execute, name)
        except DatabaseError as error:
            self._failed(error)
        return self._kind.decode(b"")

    def _read(self, execute: Execute, name: str) -> S:
        try:
            return self._kind.decode(_value(execute, self._kind.name, name))
        except DAMAGE:
            self._fault(f"The stored state of {name!r} is damaged, and starts anew.")
            return self._kind.decode(b"")

    def _ready(self) -> Database:
        if not self._created:
            self._database.create()
            self._created = True
        return self._database

    def _failed(self, error: DatabaseError) -> None:
        # Customers need not each wait to learn the same. The next sync brings their state.
        self._created, self._shunned_until = False, time.monotonic() + 5 * SYNC_SECONDS
        self._fault(f"Account states are not being shared or saved. {error}")
