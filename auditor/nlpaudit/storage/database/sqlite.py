"""This module keeps a database in a SQLite file, and notices if that is damaged or replaced."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from nlpaudit.storage.database.base import Database, DatabaseError, Execute, Schema

QUICK_BYTES = 2**21
"""A file up to this size is checked in full whenever it changes, as that takes only milliseconds.
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
"""These error codes mean that the content is broken, and not just out of reach."""


class _Stamp(NamedTuple):
    """A stamp tells whether a file has changed.

    It is taken without opening the file, because closing it again would drop the process's locks on
    it.
    """

    identity: tuple[int, int]
    """These are the file's device and inode."""
    size: int
    changed_ns: int


class SqliteDatabase(Database):
    """This database is one SQLite file with a write-ahead log. Every commit is synced to disk."""

    def __init__(self, path: Path, schema: Schema, patience: float) -> None:
        super().__init__(schema, patience)
        self.path = path
        self.name = str(path)
        self._fix = f"Check the disk and the permissions. {schema.recovery}"
        self._stamp: _Stamp | None = None
        self._log_inode: int | None = None
        self._inspected_stamp: _Stamp | None = None

    def create(self) -> None:
        """Make the file under another name and move it into place, as processes may race to."""
        if self.path.exists():
            return
        script = [
            *self._schema.statements,
            f"PRAGMA application_id = {self._schema.application_id}",
            f"PRAGMA user_version = {self._schema.version}",
            "PRAGMA journal_mode = WAL",
        ]
        try:
            with tempfile.TemporaryDirectory(dir=self.path.parent, prefix=".draft-") as scratch:
                draft = Path(scratch, self.path.name)
                draft.touch(0o600)
                with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                    connection.executescript(";".join(script))
                _place(draft, self.path)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(getattr(error, "strerror", error)) from error

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Execute]:
        with self._connected() as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                self._check_version(version)
                self._upgrade(connection.execute, version, write)
                if write and version < self._schema.version:
                    connection.execute(f"PRAGMA user_version = {self._schema.version}")
                yield connection.execute
                if not write:
                    connection.rollback()

    def scrub(self) -> None:
        with self._connected() as connection:
            connection.execute("VACUUM")
            busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise self._not_scrubbed("a reader still holds its log", "Let that reader finish")

    def checkpoint(self) -> None:
        """Move the log into the file if possible, so that a plain copy of it is less stale."""
        with self._connected() as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def check_integrity(self, thorough: bool = True) -> None:
        with self._connected() as connection:
            _read_first_rows(connection)
            if thorough and self._inspected_stamp != self._stamp:
                self._check_integrity(connection, self._stamp)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._exclusive():
            try:
                yield self._checked_connection()
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                # The low byte of an extended error code is the primary code.
                primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if primary_code in _DAMAGE:
                    raise self.damaged(error) from error
                raise self._failure(getattr(error, "strerror", error)) from error

    def _checked_connection(self) -> sqlite3.Connection:
        """Give a connection to the file that is at the path now, checking it if it has changed.

        Writes to a file that was deleted, replaced or overwritten would succeed, and be lost.
        """
        status = self.path.stat()
        previous = self._stamp
        stamp = _Stamp((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)
        if not stamp.size:
            raise self.damaged("the file is empty")
        is_same_file = previous is not None and previous.identity == stamp.identity
        if not is_same_file or self._log_inode != self._current_log_inode():
            self._disconnect()
        if self._connection is None:
            self._connection = self._connect()
            self._log_inode = self._current_log_inode()
        connection: sqlite3.Connection = self._connection
        # Pages in memory would hide what has become of those on the disk.
        connection.execute("PRAGMA shrink_memory")
        if stamp != previous:
            _read_first_rows(connection)
            has_shrunk = previous is not None and stamp.size < previous.size
            if stamp.size <= QUICK_BYTES or has_shrunk:
                self._check_integrity(connection, stamp)
            self._stamp = stamp
        return connection

    def _check_integrity(self, connection: sqlite3.Connection, stamp: _Stamp | None) -> None:
        if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise self.damaged("it fails SQLite's integrity check")
        self._inspected_stamp = stamp

    def _current_log_inode(self) -> int | None:
        with suppress(FileNotFoundError):
            return os.stat(f"{self.path}-wal").st_ino
        return None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?mode=rw",
            uri=True,
            timeout=self._patience,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            (application_id,) = connection.execute("PRAGMA application_id").fetchone()
            if application_id != self._schema.application_id:
                raise self.damaged(f"not a {self._schema.name}")
            self._check_version(connection.execute("PRAGMA user_version").fetchone()[0])
            # fullfsync is for macOS, and temp_store keeps VACUUM's copy of the text off the disk.
            for pragma in ("synchronous=FULL", "fullfsync=1", "secure_delete=1", "temp_store=2"):
                connection.execute(f"PRAGMA {pragma}")
        except (sqlite3.Error, DatabaseError):
            connection.close()
            raise
        return connection


def _read_first_rows(connection: sqlite3.Connection) -> None:
    """Read a row of each table, as a quick check for damage.

    A table's first page is seldom in the log, so this reaches the file itself.
    """
    tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    for (table,) in tables:
        connection.execute(f"SELECT * FROM {table} LIMIT 1").fetchall()


def _place(draft: Path, path: Path) -> None:
    """Move the draft to `path`, unless another process has made a file there meanwhile."""
    try:
        os.link(draft, path)
    except FileExistsError:
        pass
    except OSError:  # File systems without hard links differ in the error that they give.
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                draft.rename(path)
