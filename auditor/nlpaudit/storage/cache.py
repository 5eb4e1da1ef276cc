"""Finished work, kept in the workspace under a digest of all that went into it."""

import errno
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from nlpaudit.errors import AuditError, first_line
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.files import digest
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query

SCHEMA_VERSION = 1
_CHUNK = 500


class Cache:
    """Each write is a transaction, so an interruption leaves whole entries or none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
                raise AuditError(f"{path} is from a later release. Upgrade nlpaudit, or delete it.")
            database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
            database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @classmethod
    def of(cls, workspace: Workspace) -> "Cache":
        return cls(workspace.file("cache.sqlite"))

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._transaction() as database:
            query = "SELECT key, value FROM memo WHERE key IN (SELECT value FROM json_each(?))"
            return dict(database.execute(query, (json.dumps(list(keys)),)))

    def put(self, entries: Mapping[str, bytes]) -> None:
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO memo VALUES (?, ?)", entries.items())

    def each(
        self,
        scope: object,
        queries: Sequence[Query],
        compute: Callable[[Sequence[Query], Advance], Sequence[bytes]],
        progress: Progress,
        title: str,
    ) -> list[bytes]:
        """A value for each query, computing only those not kept under `scope` before."""
        prefix = digest(scope)
        keys = {query: digest([prefix, query.texts]) for query in queries}
        known = self.get(list(keys.values()))
        missing = sum(key not in known for key in keys.values())
        if missing:
            # Chunks do not depend on what is known, so a resumed run forms the same batches.
            ordered = sorted(keys, key=lambda query: sum(map(len, query.texts)))
            with progress.stage(title, missing) as advance:
                for start in range(0, len(ordered), _CHUNK):
                    chunk = [q for q in ordered[start : start + _CHUNK] if keys[q] not in known]
                    if chunk:
                        fresh = dict(
                            zip([keys[q] for q in chunk], compute(chunk, advance), strict=True)
                        )
                        self.put(fresh)
                        known |= fresh
        return [known[keys[query]] for query in queries]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                yield database
        except sqlite3.OperationalError as error:
            full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            code = errno.ENOSPC if full else errno.EIO
            raise OSError(code, first_line(error), str(self._path)) from error
        except sqlite3.DatabaseError as error:
            raise AuditError(
                f"{self._path} is damaged ({first_line(error)}). It is only a cache: delete it."
            ) from error
