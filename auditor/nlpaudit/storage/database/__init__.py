"""This package opens a database that processes share: a SQLite file, or PostgreSQL."""

from pathlib import Path

from nlpaudit.errors import AuditError
from nlpaudit.storage.database.base import Database, Schema
from nlpaudit.storage.database.sqlite import SqliteDatabase


def open_database(location: Path | str, schema: Schema, patience: float = 30.0) -> Database:
    """Open the SQLite file or the PostgreSQL URL at `location`. It connects on first use.

    `patience` is how many seconds to wait for another writer. The default suits a command, and a
    server gives less, as a customer may be waiting.
    """
    if isinstance(location, Path):
        return SqliteDatabase(location, schema, patience)
    try:
        from nlpaudit.storage.database.postgres import PostgresDatabase
    except ImportError as error:
        raise AuditError("PostgreSQL needs `pip install 'nlpaudit[postgres]'`.") from error
    return PostgresDatabase(location, schema, patience)
