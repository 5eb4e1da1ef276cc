"""The watermark's ledger in its database."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Schema
from nlpaudit_watermark import upkeep
from nlpaudit_watermark.ledger import SCHEMA_VERSION, TABLES, Entries

SCHEMA = Schema("ledger", SCHEMA_VERSION, application_id=0x4E4C5041, statements=TABLES)


class Ledger:
    def __init__(self, location: Path | str, patience: float = 30.0) -> None:
        self.database = open_database(location, SCHEMA, patience)
        self.close = self.database.close

    @contextmanager
    def writing(self) -> Iterator[Entries]:
        """One writer at a time, across processes. Durable once the block has ended."""
        with self.database.transaction() as execute:
            yield Entries(execute)

    @contextmanager
    def reading(self) -> Iterator[Entries]:
        with self.database.transaction(write=False) as execute:
            yield Entries(execute)

    def forget(self, accounts: Collection[str], before_ns: int | None) -> int:
        with self.writing() as entries:
            count = upkeep.forget(entries, accounts, before_ns)
        self.database.scrub()
        return count

    def merge(self, other: "Ledger") -> int:
        """Takes the other as of one moment, and returns how many records were new."""
        with other.reading() as theirs, self.writing() as ours:
            added, forgotten = upkeep.merge(ours, theirs), ours.forgotten()
        if forgotten:
            self.database.scrub()
        return added
