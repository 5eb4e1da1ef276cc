"""This module holds what SQLite and PostgreSQL have in common. Callers write SQL that both take."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.errors import AuditError

Execute = Callable[..., Any]
"""This function takes SQL with a `?` for each value, and then the values. It returns a cursor."""


def storable(name: str) -> str:
    """Escape the lone surrogates and NUL in a name, which databases refuse."""
    return name.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


class DatabaseError(AuditError):
    """A database cannot be read or written. The message holds no password or customer text."""

    def __init__(self, problem: str, fix: str) -> None:
        """Take a `problem` that completes the sentence "Cannot use ...", and its fix."""
        super().__init__(problem, fix)
        self.problem = problem
        self.fix = fix

    def __str__(self) -> str:
        return f"Cannot use {self.problem}. {self.fix}"


class DamagedError(DatabaseError):
    """A database's content is broken, so trying again will not help."""


@dataclass(frozen=True)
class Upgrade:
    """One step takes a database to its next version, by replacing some tables with new ones."""

    new_tables: Sequence[str]
    """These are `CREATE TABLE` statements."""
    fill: Callable[[Execute], None]
    """This fills the new tables.

    It must write only to them, because a read-only transaction also runs it, on temporary tables.
    """
    old_tables: Sequence[str]
    """These are dropped, so an earlier release that is still running fails and writes nothing."""


@dataclass(frozen=True)
class Schema:
    """A schema describes one kind of database: its tables, its version and how to upgrade it."""

    name: str
    """Messages call the database by this name, such as "store of accounts"."""
    version: int
    application_id: int
    """This number marks a SQLite file as being of this kind, and names its lock in PostgreSQL."""
    statements: Sequence[str]
    """These make the tables. They are written for SQLite."""
    recovery: str = "If it is damaged, delete it."
    """This tells the user what to do about a damaged database."""
    upgrades: Mapping[int, Upgrade] = field(default_factory=dict)
    """Each is listed under the version that it starts from."""


class Database(ABC):
    """A database is one connection that a process's threads share. Opening it creates nothing."""

    name: str
    """This names the database in messages. It holds no password."""
    _fix: str
    """This tells the user what to check when the database fails."""

    def __init__(self, schema: Schema, patience: float) -> None:
        """Prepare to connect. `patience` is how many seconds to wait for another writer."""
        self._schema = schema
        self._patience = patience
        self._lock = threading.Lock()
        self._connection: Any = None

    @abstractmethod
    def create(self) -> None:
        """Make the tables, unless they are there."""

    @abstractmethod
    def transaction(self, write: bool = True) -> AbstractContextManager[Execute]:
        """Open a transaction. Writers take turns, and a write is durable once the block ends.

        The block always sees the current version. A writer upgrades an older database, in this same
        transaction. A reader gets the new tables as temporary ones, and changes nothing.
        """

    @abstractmethod
    def scrub(self) -> None:
        """Remove every trace of deleted rows from the database's files, or raise and say why."""

    def check_integrity(self, thorough: bool = True) -> None:  # noqa: B027
        """Raise if the database is damaged. A `thorough` check is slower on a larger database."""

    def checkpoint(self) -> None:  # noqa: B027
        """Do the upkeep that this kind of database needs now and then, if any."""

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Close the connection, and keep other threads from opening one until the block ends.

        It is used around a fork, since a child process must not inherit a connection.
        """
        with self._lock:
            self._disconnect()
            yield

    def close(self) -> None:
        """Close the connection. The next transaction opens a new one."""
        with self._lock:
            self._disconnect()

    def damaged(self, reason: object) -> DamagedError:
        """Make the error that says that this database is damaged, and how to recover."""
        problem = f"the {self._schema.name} {self.name}: {reason}"
        return DamagedError(problem, self._schema.recovery)

    def _not_scrubbed(self, reason: str, fix: str) -> AuditError:
        return AuditError(
            f"The rows are deleted, but their text is still in {self.name}: {reason}. "
            f"{fix}, and run this command again."
        )

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Keep this process's other threads off the connection. Raise if the wait is too long."""
        if not self._lock.acquire(timeout=self._patience):
            raise self._failure("busy")
        try:
            yield
        finally:
            self._lock.release()

    def _check_version(self, version: int) -> None:
        if version > self._schema.version:
            raise DatabaseError(f"{self.name}: written by a later release", "Upgrade nlpaudit.")

    def _upgrade(self, execute: Execute, stored_version: int, write: bool) -> None:
        """Make and fill the tables of each later version. A reader must roll back afterwards."""
        for version in range(stored_version, self._schema.version):
            if version not in self._schema.upgrades:
                raise self.damaged(f"no release has written version {version}")
            upgrade = self._schema.upgrades[version]
            for statement in upgrade.new_tables:
                if not write:
                    statement = statement.replace("CREATE TABLE", "CREATE TEMP TABLE")
                execute(self._in_dialect(statement))
            try:
                upgrade.fill(execute)
            except (AttributeError, TypeError, ValueError):
                raise self.damaged("a row is damaged") from None
            if write:
                for table in upgrade.old_tables:
                    execute(f"DROP TABLE {table}")

    def _in_dialect(self, statement: str) -> str:
        """Translate a schema's statement, which is written for SQLite, for this database."""
        return statement

    def _failure(self, reason: object) -> DatabaseError:
        return DatabaseError(f"the {self._schema.name} {self.name}: {reason}", self._fix)

    def _disconnect(self) -> None:
        connection = self._connection
        self._connection = None
        if connection is not None:
            connection.close()
