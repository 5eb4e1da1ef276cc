"""A SQLite file: its durability and its failures."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from nlpaudit.storage.database.base import Database, DatabaseError, Execute, Schema


class SqliteDatabase(Database):
    _fix = "Check the disk and the permissions, or restore it from a backup."

    def __init__(self, path: Path, schema: Schema, patience: float) -> None:
        super().__init__(schema, patience)
        self.path, self.name = path, str(path)
        self._file: tuple[int, int] | None = None

    def create(self) -> None:
        """Linked into place whole, since several processes may try at once."""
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
                with suppress(FileExistsError):
                    _place(draft, self.path)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(getattr(error, "strerror", error)) from error

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Execute]:
        with self._connected() as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                yield connection.execute

    def scrub(self) -> None:
        with self._connected() as connection:
            connection.execute("VACUUM")
            busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise self._failure("a reader still holds its log, with the deleted rows")

    def checkpoint(self) -> None:
        """Moves the log into the file if it can, so that a plain copy of the file is less stale."""
        with self._connected() as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._exclusive():
            try:
                # Writes to a file that was deleted or replaced would succeed, and be lost.
                status = self.path.stat()
                if self._connection is None or self._file != (status.st_dev, status.st_ino):
                    self._disconnect()
                    self._connection, self._file = self._connect(), (status.st_dev, status.st_ino)
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                raise self._failure(getattr(error, "strerror", error)) from error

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
                raise sqlite3.DatabaseError(f"not a {self._schema.name}")
            self._check_version(connection.execute("PRAGMA user_version").fetchone()[0])
            # fullfsync is for macOS, and temp_store keeps VACUUM's copy of the text off the disk.
            for pragma in ("synchronous=FULL", "fullfsync=1", "secure_delete=1", "temp_store=2"):
                connection.execute(f"PRAGMA {pragma}")
        except (sqlite3.Error, DatabaseError):
            connection.close()
            raise
        return connection


def _place(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except PermissionError:  # Some file systems have no hard links.
        if not path.exists():
            draft.rename(path)
