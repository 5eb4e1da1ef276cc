"""The watermark's ledger. Forgetting and merging never look at whether a record is a mark."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Schema
from nlpaudit_watermark.ledger import SCHEMA_VERSION, TABLES, Entries
from nlpaudit_watermark.records import Record

SCHEMA = Schema("ledger", SCHEMA_VERSION, application_id=0x4E4C5041, statements=TABLES)
CLOCK_SKEW_NS = 5 * 10**9
"""How far replicas' clocks may differ."""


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
        """Removes the records that these accounts sent first, and those older than a time.

        Their tags stay closed. A client that knew one to be a mark could otherwise send it again,
        and so choose a record's kind.
        """
        with self.writing() as entries:
            gone = [
                record
                for record in entries.records()
                if record.account in accounts
                or (before_ns is not None and record.time_ns < before_ns)
            ]
            for record in gone:
                entries.close(record.tag, forgotten=True, marked=record.marked)
            for account in accounts:
                entries.erase_account(account)
        self.database.scrub()
        return len(gone)

    def merge(self, other: "Ledger") -> int:
        """Adds a replica's ledger, and returns how many records were new. Safe to repeat."""
        with other.reading() as theirs, self.writing() as ours:
            for tag, forgotten, marked in theirs.closed():
                ours.close(tag, forgotten, marked)
            gone = {tag for tag, forgotten, _ in ours.closed() if forgotten}
            added = sum(_add(ours, record) for record in theirs.records() if record.tag not in gone)
            for tag in set(theirs.contested()) - gone:
                ours.contest(tag)
            for call in theirs.calls():
                if call.tag not in gone:
                    ours.add_call(call)
            held = Counter(record.account for record in ours.records())
            for account in theirs.accounts():
                ours.grow_account(
                    replace(account, selected=max(account.selected, held[account.name]))
                )
            for origin, event, total in theirs.counts():
                ours.raise_counts(origin, {event: total})
            for commitment in theirs.commitments():
                ours.add_commitment(*commitment)
        if gone:
            self.database.scrub()
        return added


def _add(entries: Entries, record: Record) -> bool:
    known = entries.record(record.tag)
    if known is None:
        entries.put(record)
        return True
    if known.leaf != record.leaf and abs(known.time_ns - record.time_ns) < CLOCK_SKEW_NS:
        entries.contest(record.tag)
    shared = record.shared or known.shared or record.account != known.account
    entries.put(replace(min(known, record, key=lambda each: each.time_ns), shared=shared))
    return False
