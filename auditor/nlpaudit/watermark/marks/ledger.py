"""This module keeps the watermark's ledger in a SQLite file or in PostgreSQL."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Schema
from nlpaudit.storage.upgrades.ledger import UPGRADES, recover_erasures
from nlpaudit_watermark.marks import upkeep
from nlpaudit_watermark.marks.ledger import DamagedRowError, Entries
from nlpaudit_watermark.marks.schema import SCHEMA_VERSION, TABLES

SCHEMA = Schema(
    "ledger",
    SCHEMA_VERSION,
    application_id=0x4E4C5041,
    statements=TABLES,
    recovery="If it is damaged or lost, run `audit watermark restore`, with a backup if you can.",
    upgrades=UPGRADES,
)


class Ledger:
    """This is a connection to the ledger, which records each mark and control and its account."""

    def __init__(self, location: Path | str, patience: float = 30.0) -> None:
        """`patience` is how many seconds to wait for a database that is busy."""
        self.database = open_database(location, SCHEMA, patience)
        self.close = self.database.close

    @contextmanager
    def writing(self) -> Iterator[Entries]:
        """Open a transaction that excludes all other writers, in any process.

        What it wrote is on disk once the block has ended.
        """
        with self._entries(write=True) as entries:
            yield entries

    @contextmanager
    def reading(self) -> Iterator[Entries]:
        with self._entries(write=False) as entries:
            yield entries

    def forget(self, accounts: Collection[str], before_ns: int | None) -> int:
        """Erase the accounts' records and those from before `before_ns`, and count them."""
        with self.writing() as entries:
            count = upkeep.forget(entries, accounts, before_ns, time.time_ns())
        self.database.scrub()
        return count

    def merge(self, other: "Ledger") -> int:
        """Add a replica's ledger, and return how many records were new. It is safe to repeat."""
        with other.reading() as source, self.writing() as target:
            recover_erasures(target, source)
            added, deleted = upkeep.merge(target, source)
        if deleted:
            self.database.scrub()
        return added

    @contextmanager
    def _entries(self, write: bool) -> Iterator[Entries]:
        try:
            with self.database.transaction(write) as execute:
                yield Entries(execute)
        except DamagedRowError:
            raise self.database.damaged("a row is damaged") from None
