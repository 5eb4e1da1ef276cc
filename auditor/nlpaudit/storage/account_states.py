"""This module keeps a small state for each account, which processes share through a database.

A state changes by events, such as a charge against a quota. A process applies each event to its own
copy at once. About once a second it replays its new events on the stored state, and adopts the
result. So an account that spreads its queries over replicas hides them for only a second.
"""

import struct
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Database, DatabaseError, Execute, Schema, storable
from nlpaudit.storage.fleet import Fleet
from nlpaudit.storage.worker import Worker
from nlpaudit.storage.workspace import Workspace

S = TypeVar("S")
"""This is the type of a state."""
E = TypeVar("E")
"""This is the type of an event."""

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
"""This is the pause between saves. A shorter one shares events sooner, for more transactions."""
FRESH_SECONDS = 2 * SYNC_SECONDS
"""A fleet's state is read again before use if it is older than this. A busy account's never is."""
PATIENCE_SECONDS = 1.0
"""A server waits this long for the database. It is short, as a customer may be waiting too."""
_STALL_SECONDS = PATIENCE_SECONDS / 2
"""A failure that took this long came from a lock or a hung server, so the next would too."""
_AVOID_SECONDS = 5.0
"""Customers are answered from memory alone for this long after such a failure."""
_BATCH_ACCOUNTS = 100
"""A transaction takes this many. More would save commits, and make other replicas wait longer."""
MAX_ACCOUNTS = 10_000
"""A table keeps this many accounts in memory. Any other costs a read from the database."""
MAX_UNSAVED = 200_000
"""This bounds the events that wait for a database that is down. More count only in this process."""
IDLE_SECONDS = 90 * 86400.0
"""An idle account is forgotten after this long. Longer catches slower thieves, but keeps names."""
EXPIRY_SECONDS = 3600.0
"""This is the pause between two searches for idle states."""
DAMAGE = struct.error, TypeError, ValueError
"""Decoding a damaged state raises one of these."""
RATES = "quota"
USAGE = "usage"
ALLOWANCES = (RATES, USAGE)
"""These kinds hold what an account has used of its rate limit and of its quotas."""
_USED = "used: "
"""Beside each state, a row of this kind holds the time of its last change."""


@dataclass(frozen=True)
class Kind(Generic[S, E]):
    """A kind of state says how it is stored, and how events change it."""

    name: str
    decode: Callable[[bytes], S]
    """This reads a stored state. Given no bytes, it returns the state of a new account."""
    encode: Callable[[S], bytes]
    apply: Callable[[S, Iterable[E]], S]
    """This gives the state after some events. It must leave its argument unchanged."""
    idle_seconds: float = IDLE_SECONDS
    """A state that has not changed for this long is deleted, with its account's name."""
    stays: Callable[[S], bool] = lambda _: False
    """This says whether a state must be kept, however long it has been idle."""


@dataclass
class _Copy(Generic[S, E]):
    """This is a process's copy of one account's state, with the events that it has yet to save."""

    state: S
    unsaved: deque[E] = field(default_factory=deque)
    read_at: float = field(default_factory=time.monotonic)
    """This is when the stored state was last asked for."""
    base: bytes | None = None
    """If this is set, `state` is exactly this stored state followed by the unsaved events."""


class LocalStates(Generic[S, E]):
    """This stands in for `AccountStates` when a log is replayed. It keeps states in memory."""

    def __init__(self, kind: Kind[S, E]) -> None:
        self._kind = kind
        self.states: dict[str, S] = {}

    def update(self, account: str, choose: Callable[[S], Sequence[E]]) -> tuple[S, S]:
        """Apply the events that `choose` makes of the state. Give the state before and after."""
        if account not in self.states:
            self.states[account] = self._kind.decode(b"")
        before = self.states[account]
        after = self._kind.apply(before, choose(before))
        self.states[account] = after
        return before, after


def open_states(holder: Workspace | Fleet, patience: float = 30.0) -> Database:
    """Open a workspace's or a fleet's database of account states."""
    return open_database(holder.database(STATES), SCHEMA, patience)


@contextmanager
def states_transaction(holder: Workspace | Fleet, write: bool = True) -> Iterator[Execute]:
    """Open the database of account states for one transaction of a command."""
    if isinstance(holder, Fleet):
        holder.check_present()
    with closing(open_states(holder)) as database:
        database.create()
        with database.transaction(write) as execute:
            yield execute


def stored_states(execute: Execute, kind: str) -> dict[str, bytes]:
    """Give every account's state of one kind, still encoded."""
    return dict(execute("SELECT account, value FROM states WHERE kind = ?", (kind,)).fetchall())


def decoded_states(execute: Execute, kind: Kind[S, Any]) -> dict[str, S]:
    """Give every account's state of one kind. A damaged state is left out, as in the guard."""
    states = {}
    for account, stored in stored_states(execute, kind.name).items():
        with suppress(*DAMAGE):
            states[account] = kind.decode(stored)
    return states


def drop_states(execute: Execute, account: str, kind: str) -> int:
    """Delete an account's state of one kind, and its time. Give the number of rows deleted."""
    query = "DELETE FROM states WHERE account = ? AND kind IN (?, ?)"
    return int(execute(query, (account, kind, _USED + kind)).rowcount)


def drop_all_but(execute: Execute, account: str, kinds_to_keep: Sequence[str]) -> None:
    """Delete all of an account's states, except those of the kinds named."""
    rows = execute("SELECT kind FROM states WHERE account = ?", (account,)).fetchall()
    kinds = {kind.removeprefix(_USED) for (kind,) in rows}
    for kind in kinds.difference(kinds_to_keep):
        drop_states(execute, account, kind)


def put_state(execute: Execute, kind: Kind[S, E], account: str, state: S) -> None:
    """Store an account's state, and note that it changed now."""
    _put(execute, kind.name, account, kind.encode(state))
    _put(execute, _USED + kind.name, account, _stamp(time.time()))


def copy_states(source: Database, target: Database) -> None:
    """Copy the states that `target` lacks, so that alerts survive a move to another database."""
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
    """Encode a time as big-endian bytes, which a database compares in the order of time."""
    return max(0, int(seconds)).to_bytes(8)


class AccountStore:
    """This holds the connection and the thread that all of a process's tables of states share."""

    def __init__(self, database: Database, worker: Worker, is_fleets: bool = False) -> None:
        self.worker = worker
        self.is_fleets = is_fleets
        self._database = database
        self._is_created = False
        self._avoid_until = 0.0

    @property
    def is_stalled(self) -> bool:
        """This is true just after a long wait for the database failed. No customer waits then."""
        return time.monotonic() < self._avoid_until

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Execute]:
        """Open a transaction, after making the database if it is new or may have been lost."""
        start = time.monotonic()
        try:
            if not self._is_created:
                self._database.create()
                self._is_created = True
            with self._database.transaction(write) as execute:
                yield execute
        except DatabaseError:
            self._is_created = False
            now = time.monotonic()
            if now - start >= _STALL_SECONDS:
                self._avoid_until = now + _AVOID_SECONDS
            raise


class AccountStates(Generic[S, E]):
    """This table holds one kind of state for every account. Get one from `SharedState.table`.

    A failure to read or save is counted and logged, and never raised.
    """

    def __init__(self, store: AccountStore, kind: Kind[S, E]) -> None:
        self._store = store
        self._kind = kind
        self.reset()
        store.worker.repeat(self.sync, SYNC_SECONDS)
        store.worker.repeat(self.expire, EXPIRY_SECONDS, first_after=SYNC_SECONDS)

    def reset(self) -> None:
        """Drop all that is in memory. A forked process must, as its parent saves those events."""
        self._copies: OrderedDict[str, _Copy[S, E]] = OrderedDict()
        self._dirty: dict[str, _Copy[S, E]] = {}
        """These copies await a save. They stay here even when `_copies` has no room for them."""
        self._unsaved_count = 0
        self._lock = threading.Lock()
        """This guards what is in memory. It is never held while the database is asked."""
        self._syncing = threading.Lock()
        """This lets one thread save at a time, so that no event is stored twice."""

    def knows(self, account: str) -> bool:
        """Say whether `refresh` and `update` will return without asking the database."""
        copy = self._copies.get(storable(account))
        return copy is not None and not self._is_stale(copy)

    def refresh(self, account: str) -> None:
        """Read a fleet's state again after a pause, which the account may have spent elsewhere."""
        copy = self._copies.get(storable(account))
        if copy is not None and self._is_stale(copy):
            # This is set first, so that a database that is down is not asked by every request.
            copy.read_at = time.monotonic()
            self.update(account, lambda _: ())
            self.sync(account)

    def _is_stale(self, copy: _Copy[S, E]) -> bool:
        return self._store.is_fleets and time.monotonic() - copy.read_at >= FRESH_SECONDS

    def update(self, account: str, choose: Callable[[S], Sequence[E]]) -> tuple[S, S]:
        """Apply the events that `choose` makes of the state. Give the state before and after."""
        name = storable(account)
        candidate = self._copies.get(name) or self._dirty.get(name)
        if candidate is None:
            candidate = _Copy(self._fetch(name))
        with self._lock:
            # Another thread may have fetched the account meanwhile, and then its copy is used.
            copy = self._copies.setdefault(name, candidate)
            self._copies.move_to_end(name)
            if len(self._copies) > MAX_ACCOUNTS:
                self._copies.popitem(last=False)
            before = copy.state
            events = choose(before)
            after = self._kind.apply(before, events)
            copy.state = after
            has_room = name in self._dirty or len(self._dirty) < MAX_ACCOUNTS
            if has_room and self._unsaved_count < MAX_UNSAVED:
                copy.unsaved.extend(events)
                self._unsaved_count += len(events)
                self._dirty[name] = copy
            else:
                copy.base = None
        self._store.worker.start()
        return before, after

    def sync(self, account: str | None = None) -> None:
        """Save everyone's events, and adopt the stored states.

        With `account`, do so for that one alone, unless its customer would have to wait long.
        """
        patience = PATIENCE_SECONDS if account else 10 * PATIENCE_SECONDS
        if not self._syncing.acquire(timeout=patience):
            return
        try:
            if account and self._store.is_stalled:
                return
            with self._lock:
                names = [storable(account)] if account else list(self._dirty)
            with self._store.worker.reporting_failure():
                for start in range(0, len(names), _BATCH_ACCOUNTS):
                    self._save(names[start : start + _BATCH_ACCOUNTS])
        finally:
            self._syncing.release()

    def expire(self) -> None:
        """Delete the idle states. One with no time, or a time in the future, starts to age now."""
        now = time.time()
        cutoff = _stamp(now - self._kind.idle_seconds)
        query = """
            SELECT s.account FROM states s
            LEFT JOIN states u ON u.kind = ? AND u.account = s.account
            WHERE s.kind = ? AND (u.value IS NULL OR u.value < ? OR u.value > ?)"""
        values = (_USED + self._kind.name, self._kind.name, cutoff, _stamp(now))
        with self._store.worker.reporting_failure():
            with self._store.transaction(write=False) as execute:
                names = [name for (name,) in execute(query, values).fetchall()]
            for start in range(0, len(names), _BATCH_ACCOUNTS):
                if self._store.worker.is_stopped:
                    return
                with self._store.transaction() as execute:
                    for name in names[start : start + _BATCH_ACCOUNTS]:
                        self._expire_account(execute, name, cutoff, now)

    def _expire_account(self, execute: Execute, name: str, cutoff: bytes, now: float) -> None:
        """Delete one state if it is still idle and need not stay. Otherwise restart its clock."""
        kind = self._kind
        last_used = _value(execute, _USED + kind.name, name)
        is_idle = bool(last_used) and last_used < cutoff
        if is_idle and not kind.stays(self._read(execute, name)):
            drop_states(execute, name, kind.name)
            with self._lock:
                self._copies.pop(name, None)
        elif _value(execute, kind.name, name):
            _put(execute, _USED + kind.name, name, _stamp(now))

    def _save(self, names: Sequence[str]) -> None:
        """Replay these accounts' unsaved events on their stored states, and adopt the results."""
        with self._lock:
            copies = {name: self._dirty[name] for name in names if name in self._dirty}
            batch = {
                name: replace(copy, unsaved=copy.unsaved.copy()) for name, copy in copies.items()
            }
        if not batch:
            return
        merged = {}
        with self._store.transaction() as execute:
            for name, snapshot in batch.items():
                # If no other process has changed the state, the replay would only repeat our work.
                if _value(execute, self._kind.name, name) == snapshot.base:
                    merged[name] = snapshot.state
                else:
                    merged[name] = self._kind.apply(self._read(execute, name), snapshot.unsaved)
                if snapshot.unsaved:
                    put_state(execute, self._kind, name, merged[name])
        for name, snapshot in batch.items():
            base = self._kind.encode(merged[name])
            with self._lock:
                copy = self._dirty[name]
                for _ in snapshot.unsaved:
                    copy.unsaved.popleft()
                self._unsaved_count -= len(snapshot.unsaved)
                # Events that came during the transaction still count, and wait for the next one.
                copy.state = self._kind.apply(merged[name], copy.unsaved)
                copy.base = base
                copy.read_at = time.monotonic()
                if not copy.unsaved:
                    del self._dirty[name]

    def _fetch(self, name: str) -> S:
        """Read an account's state. If that fails it starts as new, until the next sync."""
        state = self._kind.decode(b"")
        if not self._store.is_stalled:
            with (
                self._store.worker.reporting_failure(),
                self._store.transaction(write=False) as execute,
            ):
                state = self._read(execute, name)
        return state

    def _read(self, execute: Execute, name: str) -> S:
        try:
            return self._kind.decode(_value(execute, self._kind.name, name))
        except DAMAGE:
            self._store.worker.report(f"The stored state of {name!r} is damaged, and starts anew.")
            return self._kind.decode(b"")
