"""What SQLite and PostgreSQL have in common. Callers write SQL that both take."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.errors import AuditError

Execute = Callable[..., Any]
"""Takes SQL with `?` for each value, and the values. Gives a cursor."""


def storable(name: str) -> str:
    """Escape the lone surrogates and NUL in a name, which databases refuse."""
    return name.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


class DatabaseError(AuditError):
    """A database cannot be read or written. The message holds no password or customer text."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem, fix)
        self.problem, self.fix = problem, fix

    def __str__(self) -> str:
        return f"Cannot use {self.problem}. {self.fix}"


class DamagedError(DatabaseError):
    """Its content is broken, so trying again will not help."""


@dataclass(frozen=True)
class Upgrade:
    """One step takes a database to its next version, by replacing some tables with new ones."""

    new_tables: Sequence[str]
    """These are `CREATE TABLE` statements."""
    fill: Callable[[Execute], None]
    """This fills the new tables. It must write to no other, as readers run it too."""
    old_tables: Sequence[str]
    """These are dropped, so an earlier release that is still running fails and writes nothing."""


@dataclass(frozen=True)
class Schema:
    name: str
    version: int
    application_id: int
    statements: Sequence[str]
    recovery: str = "If it is damaged, delete it."
    upgrades: Mapping[int, Upgrade] = field(default_factory=dict)
    """Each is listed under the version that it starts from."""


class Database(ABC):
    """One connection, shared by a process's threads. Opening it never creates anything."""

    name: str
    """For messages. It holds no password."""
    _fix: str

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
        """Open a transaction. Writers take turns, and a write is durable once the block ends.

        The block always sees the current version. A writer upgrades an older database, in this same
        transaction. A reader gets the new tables as temporary ones, and changes nothing.
        """

    @abstractmethod
    def scrub(self) -> None:
        """Leaves no deleted row in the database's files, or raises and says why not."""

    def inspect(self, thorough: bool = True) -> None:  # noqa: B027
        """Raises if it is damaged. To be `thorough` takes time in proportion to its size."""

    def checkpoint(self) -> None:  # noqa: B027
        """Upkeep to do now and then."""

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """Close the connection, and keep other threads from opening one until the block ends."""
        with self._lock:
            self._disconnect()
            yield

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def damaged(self, reason: object) -> DamagedError:
        problem = f"the {self._schema.name} {self.name}: {reason}"
        return DamagedError(problem, self._schema.recovery)

    def _not_scrubbed(self, reason: str, fix: str) -> AuditError:
        return AuditError(
            f"The rows are deleted, but their text is still in {self.name}: {reason}. "
            f"{fix}, and run this command again."
        )

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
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
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
