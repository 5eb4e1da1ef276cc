"""A database that processes share: a SQLite file, or PostgreSQL for several machines."""

from pathlib import Path

from nlpaudit.errors import AuditError
from nlpaudit.storage.database.base import Database, Schema
from nlpaudit.storage.database.sqlite import SqliteDatabase


def open_database(location: Path | str, schema: Schema, patience: float = 30.0) -> Database:
    """`location` is a SQLite file, or a PostgreSQL URL."""
    if isinstance(location, Path):
        return SqliteDatabase(location, schema, patience)
    try:
        from nlpaudit.storage.database.postgres import PostgresDatabase
    except ImportError as error:
        raise AuditError("PostgreSQL needs `pip install 'nlpaudit[postgres]'`.") from error
    return PostgresDatabase(location, schema, patience)
