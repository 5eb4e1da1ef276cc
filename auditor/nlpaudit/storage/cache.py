"""This module keeps finished work in the workspace, under a digest of all that went into it."""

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
_CHUNK_QUERIES = 500
"""Results are saved in chunks of this many.

Larger ones commit less often, but lose more in a crash.
"""


class Cache:
    """A cache holds bytes by key in a SQLite file. An interruption leaves whole entries or none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._transaction() as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
                raise AuditError(f"{path} is from a later release. Upgrade nlpaudit, or delete it.")
            database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
            database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @classmethod
    def of(cls, workspace: Workspace) -> "Cache":
        """Open the workspace's cache, and make it if there is none."""
        return cls(workspace.file("cache.sqlite"))

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Give the value of each of these keys that is in the cache."""
        with self._transaction() as database:
            query = "SELECT key, value FROM memo WHERE key IN (SELECT value FROM json_each(?))"
            return dict(database.execute(query, (json.dumps(list(keys)),)))

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store the entries in one transaction."""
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
        """Give a value for each query, and call `compute` only for those that are not cached.

        `scope` is a JSON value that holds everything, other than the query, that a value depends
        on. `title` names the work in the progress display.
        """
        scope_digest = digest(scope)
        keys = {query: digest([scope_digest, query.texts]) for query in queries}
        values = self.get(list(keys.values()))
        missing_keys = [key for key in keys.values() if key not in values]
        if missing_keys:
            # Chunks do not depend on what is cached, so a resumed run forms the same batches.
            by_length = sorted(keys, key=lambda query: sum(map(len, query.texts)))
            with progress.stage(title, len(missing_keys)) as advance:
                for start in range(0, len(by_length), _CHUNK_QUERIES):
                    chunk = by_length[start : start + _CHUNK_QUERIES]
                    uncached = [query for query in chunk if keys[query] not in values]
                    if not uncached:
                        continue
                    new_keys = [keys[query] for query in uncached]
                    computed = dict(zip(new_keys, compute(uncached, advance), strict=True))
                    self.put(computed)
                    values |= computed
        return [values[keys[query]] for query in queries]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                yield database
        except sqlite3.OperationalError as error:
            is_disk_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            code = errno.ENOSPC if is_disk_full else errno.EIO
            raise OSError(code, first_line(error), str(self._path)) from error
        except sqlite3.DatabaseError as error:
            raise AuditError(
                f"{self._path} is damaged ({first_line(error)}). It is only a cache: delete it."
            ) from error
