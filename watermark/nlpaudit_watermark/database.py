"""What a ledger needs of its database. Its SQL is what SQLite and PostgreSQL both take."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Execute = Callable[..., Any]
"""Takes SQL with `?` for each value, and the values. Gives a cursor."""
Location = Path | str
"""A SQLite file, or a PostgreSQL URL."""


class LedgerError(Exception):
    """The ledger cannot be read or written. The message holds no customer text."""


@dataclass(frozen=True)
class Schema:
    name: str
    version: int
    application_id: int
    statements: Sequence[str]


class Database(ABC):
    """One connection, shared by a process's threads. Opening it never creates anything."""

    name: str
    """For messages. It holds no password."""

    def __init__(self, schema: Schema, patience: float) -> None:
        """`patience` is how many seconds to wait for another writer."""
        self._schema, self._patience = schema, patience
        self._lock = threading.Lock()
        self._connection: Any = None

    @abstractmethod
    def create(self) -> None:
        """Makes the tables, unless they are there."""

    @abstractmethod
    def transaction(self, write: bool = True) -> AbstractContextManager[Execute]:
        """One writer at a time, across processes. Durable once the block has ended."""

    @abstractmethod
    def scrub(self) -> None:
        """Leaves no deleted row in the database's free space."""

    def checkpoint(self) -> None:  # noqa: B027
        """Upkeep to do now and then."""

    def suspend(self) -> None:
        """Around a fork, which connections must not cross."""
        self._lock.acquire()
        self._disconnect()

    def resume(self) -> None:
        self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=self._patience):
            raise LedgerError(f"{self.name}: busy")
        try:
            yield
        finally:
            self._lock.release()

    def _check_version(self, version: int) -> None:
        if version > self._schema.version:
            raise LedgerError(f"{self.name}: written by a later release, so upgrade nlpaudit")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def open_database(location: Location, schema: Schema, patience: float = 30.0) -> Database:
    if isinstance(location, Path):
        from nlpaudit_watermark.sqlite import SqliteDatabase

        return SqliteDatabase(location, schema, patience)
    try:
        from nlpaudit_watermark.postgres import PostgresDatabase
    except ImportError as error:
        raise LedgerError("on PostgreSQL: run `pip install 'nlpaudit[postgres]'`") from error
    return PostgresDatabase(location, schema, patience)
