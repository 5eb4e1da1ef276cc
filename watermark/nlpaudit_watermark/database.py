"""The SQLite file under a ledger: its schema, its durability and its failures."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SCHEMA_VERSION = 1
_APPLICATION_ID = 0x4E4C5041

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE records (
    tag TEXT PRIMARY KEY, digest TEXT, key_id TEXT, model TEXT, account TEXT, time_ns INTEGER,
    texts TEXT, span INTEGER, truth TEXT, wrong TEXT, margin REAL, marked INTEGER, salt TEXT,
    shared INTEGER, text_id TEXT
);
CREATE INDEX records_by_text ON records (text_id);
CREATE INDEX records_by_time ON records (time_ns);
-- Selected queries that stay unmarked for good. Only their keyed tag is kept.
CREATE TABLE closed (tag TEXT PRIMARY KEY, forgotten INTEGER, marked INTEGER);
CREATE TABLE contested (tag TEXT PRIMARY KEY);
CREATE TABLE calls (
    tag TEXT, time_ns INTEGER, account TEXT, request TEXT, altered INTEGER, text_id TEXT,
    PRIMARY KEY (tag, time_ns, account)
) WITHOUT ROWID;
CREATE TABLE accounts (
    name TEXT PRIMARY KEY, seen BLOB, selected INTEGER, first_ns INTEGER, erased INTEGER
);
CREATE TABLE counts (origin TEXT, event TEXT, total INTEGER, PRIMARY KEY (origin, event));
CREATE TABLE commitments (digest TEXT PRIMARY KEY, time_ns INTEGER, content TEXT);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class LedgerError(Exception):
    """The ledger cannot be read or written. The message holds no customer text."""


class Database:
    """One connection, shared by a process's threads. Never creates a file by opening it."""

    def __init__(self, path: Path, patience: float = 30.0) -> None:
        """`patience` is how many seconds to wait for another writer."""
        self.path = path
        self._patience = patience
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None

    def create(self) -> None:
        os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        try:
            with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
                connection.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self.path.unlink()
            raise LedgerError(f"{self.path}: {error}") from error

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[sqlite3.Connection]:
        """When the block ends without an error, its writes are on disk."""
        with self._connected() as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                yield connection

    def scrub(self) -> None:
        """Leaves no deleted row in the file's free pages or in its write-ahead log."""
        with self._connected() as connection:
            connection.execute("VACUUM")
            busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise LedgerError(f"{self.path}: a reader still holds its log, with the deleted rows")

    def checkpoint(self) -> None:
        """Moves the log into the file if it can, so that a plain copy of the file is less stale."""
        with self._connected() as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def copy_to(self, path: Path) -> None:
        with self._connected() as connection, closing(sqlite3.connect(path)) as copy:
            connection.backup(copy)

    def suspend(self) -> None:
        """Around a fork: SQLite's connections must not cross one."""
        self._lock.acquire()
        self._disconnect()

    def resume(self) -> None:
        self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=self._patience):
            raise LedgerError(f"{self.path}: busy")
        try:
            # Writes to a file that was deleted or replaced would succeed, and be lost.
            status = self.path.stat()
            if self._connection is None or self._file != (status.st_dev, status.st_ino):
                self._disconnect()
                self._connection, self._file = self._connect(), (status.st_dev, status.st_ino)
            yield self._connection
        except (sqlite3.Error, OSError) as error:
            self._disconnect()
            raise LedgerError(f"{self.path}: {getattr(error, 'strerror', error)}") from error
        finally:
            self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?mode=rw",
            uri=True,
            timeout=self._patience,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise sqlite3.DatabaseError("not a ledger")
            if connection.execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
                raise sqlite3.DatabaseError("written by a later release, so upgrade nlpaudit")
            # fullfsync is for macOS, and temp_store keeps VACUUM's copy of the text off the disk.
            for pragma in ("synchronous=FULL", "fullfsync=1", "secure_delete=1", "temp_store=2"):
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
