"""The watermark's ledger, checked against its high-water mark whenever it is written."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Schema
from nlpaudit.storage.high_water import HighWaterStore
from nlpaudit_watermark import upkeep
from nlpaudit_watermark.history import History
from nlpaudit_watermark.ledger import SCHEMA_VERSION, TABLES, DamagedRowError, Entries

SCHEMA = Schema(
    "ledger",
    SCHEMA_VERSION,
    application_id=0x4E4C5041,
    statements=TABLES,
    recovery="If it is damaged or lost, run `audit watermark restore`, with a backup if you can.",
)


class Ledger:
    def __init__(
        self, location: Path | str, patience: float = 30.0, workspace: Path | None = None
    ) -> None:
        """With the `workspace` that it belongs to, its high-water mark outlives the process."""
        self.database = open_database(location, SCHEMA, patience)
        self.close = self.database.close
        self._marks, self._is_file = HighWaterStore(workspace), isinstance(location, Path)

    @contextmanager
    def writing(self) -> Iterator[Entries]:
        """One writer at a time, across processes. Durable once the block has ended."""
        with self._entries(write=True) as entries:
            yield entries

    @contextmanager
    def reading(self) -> Iterator[Entries]:
        with self._entries(write=False) as entries:
            yield entries

    @contextmanager
    def continuing(self) -> Iterator[tuple[History, bool]]:
        """`writing`, with any new loss put on record first, and whether there was one."""
        with self.writing() as entries:
            history = History(entries, self._marks.read(), self._is_file)
            yield history, history.record_losses()
            mark = history.raised()
        self._marks.write(mark)

    @contextmanager
    def history(self) -> Iterator[History]:
        """To read. The marks come first, or a writer could raise them past this view."""
        marks = self._marks.read()
        with self.reading() as entries:
            yield History(entries, marks, self._is_file)

    def record_losses(self) -> None:
        with self.continuing():
            pass

    def forget(self, accounts: Collection[str], before_ns: int | None) -> int:
        with self.writing() as entries:
            count = upkeep.forget(entries, accounts, before_ns, time.time_ns())
        self.database.scrub()
        return count

    def merge(self, other: "Ledger") -> int:
        """Adds a replica's ledger, and returns how many records were new. Safe to repeat."""
        with other.reading() as theirs, self.writing() as ours:
            added, deleted = upkeep.merge(ours, theirs)
        if deleted:
            self.database.scrub()
        return added

    def restore(self, key_ids: Sequence[str], backup: "Ledger | None", at_ns: int | None) -> bool:
        """Stops the keys where the history ends. Says whether the backup had anything new."""
        if backup is None:
            with self.continuing() as (history, _):
                history.declare_rollback(key_ids, at_ns)
            return False
        with backup.reading() as theirs, self.continuing() as (history, _):
            extends = history.extends(theirs)
            _, deleted = upkeep.merge(history.entries, theirs)
            if not extends:
                history.declare_restore(key_ids, theirs)
            elif not history.has_hole(key_ids[-1]):
                history.stop(key_ids)
            if at_ns is not None:
                history.declare_rollback(key_ids, at_ns)
        if deleted:
            self.database.scrub()
        return not extends

    @contextmanager
    def _entries(self, write: bool) -> Iterator[Entries]:
        try:
            with self.database.transaction(write) as execute:
                yield Entries(execute)
        except DamagedRowError:
            raise self.database.damaged("a row is damaged") from None
