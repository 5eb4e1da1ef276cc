"""A SQLite file: its durability and its failures."""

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
"""A file this small is read through in milliseconds, so it is whenever it has changed."""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class _Stamp(NamedTuple):
    """Taken without opening the file: closing it again would drop the process's locks on it."""

    identity: tuple[int, int]
    size: int
    changed_ns: int


class SqliteDatabase(Database):
    def __init__(self, path: Path, schema: Schema, patience: float) -> None:
        super().__init__(schema, patience)
        self.path, self.name = path, str(path)
        self._fix = f"Check the disk and the permissions. {schema.recovery}"
        self._stamp: _Stamp | None = None
        self._log: int | None = None
        self._inspected: _Stamp | None = None

    def create(self) -> None:
        """Put into place whole, since several processes may try at once."""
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
        """Moves the log into the file if it can, so that a plain copy of the file is less stale."""
        with self._connected() as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def inspect(self, thorough: bool = True) -> None:
        with self._connected() as connection:
            _read_some(connection)
            if thorough and self._inspected != self._stamp:
                self._read_all(connection, self._stamp)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._exclusive():
            try:
                yield self._checked()
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
                if damaged:
                    raise self.damaged(error) from error
                raise self._failure(getattr(error, "strerror", error)) from error

    def _checked(self) -> sqlite3.Connection:
        """Writes to a file that was deleted, replaced or overwritten would succeed, and be lost."""
        status, known = self.path.stat(), self._stamp
        stamp = _Stamp((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)
        if not stamp.size:
            raise self.damaged("the file is empty")
        if known is None or known.identity != stamp.identity or self._log != self._log_identity():
            self._disconnect()
        if self._connection is None:
            self._connection = self._connect()
            self._log = self._log_identity()
        connection: sqlite3.Connection = self._connection
        # Pages in memory would hide what has become of those on the disk.
        connection.execute("PRAGMA shrink_memory")
        if stamp != known:
            _read_some(connection)
            if stamp.size <= QUICK_BYTES or (known and stamp.size < known.size):
                self._read_all(connection, stamp)
            self._stamp = stamp
        return connection

    def _read_all(self, connection: sqlite3.Connection, stamp: _Stamp | None) -> None:
        if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise self.damaged("it fails SQLite's integrity check")
        self._inspected = stamp

    def _log_identity(self) -> int | None:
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
            (kind,) = connection.execute("PRAGMA application_id").fetchone()
            if kind != self._schema.application_id:
                raise self.damaged(f"not a {self._schema.name}")
            self._check_version(connection.execute("PRAGMA user_version").fetchone()[0])
            # fullfsync is for macOS, and temp_store keeps VACUUM's copy of the text off the disk.
            for pragma in ("synchronous=FULL", "fullfsync=1", "secure_delete=1", "temp_store=2"):
                connection.execute(f"PRAGMA {pragma}")
        except (sqlite3.Error, DatabaseError):
            connection.close()
            raise
        return connection


def _read_some(connection: sqlite3.Connection) -> None:
    """Each table's first page is seldom in the log, so this reaches the file itself."""
    tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    for (table,) in tables:
        connection.execute(f"SELECT * FROM {table} LIMIT 1").fetchall()


def _place(draft: Path, path: Path) -> None:
    """Never over a file that another process has made meanwhile."""
    try:
        os.link(draft, path)
    except FileExistsError:
        pass
    except OSError:  # File systems without hard links differ in the error that they give.
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                draft.rename(path)
