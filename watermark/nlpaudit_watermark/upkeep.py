"""Forgetting and merging. Neither looks at whether a record is a mark or a control."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from nlpaudit_watermark.ledger import Ledger


def forget(ledger: Ledger, accounts: Collection[str], before_ns: int | None) -> int:
    """Removes the records that these accounts sent first, and those older than a time.

    Their tags stay closed. A client that knew one to be a mark could otherwise send it again,
    and so choose a record's kind.
    """
    with ledger.writing() as entries:
        gone = [
            record
            for record in entries.records()
            if record.account in accounts or (before_ns is not None and record.time_ns < before_ns)
        ]
        for record in gone:
            entries.close(record.tag, forgotten=True)
        for account in accounts:
            entries.drop_account(account)
    ledger.scrub()
    return len(gone)


def merge(ledger: Ledger, other: Ledger) -> int:
    """Adds a replica's ledger, and returns how many records were new. Safe to repeat."""
    added = 0
    with other.reading() as theirs, ledger.writing() as ours:
        for tag, forgotten in theirs.closed().items():
            ours.close(tag, forgotten)
        gone = {tag for tag, forgotten in ours.closed().items() if forgotten}
        for record in theirs.records():
            if record.tag not in gone:
                known = ours.record(record.tag) or record
                added += known is record
                shared = record.shared or known.shared or record.account != known.account
                ours.put(replace(min(known, record, key=lambda r: r.time_ns), shared=shared))
        for call in theirs.calls():
            if call.tag not in gone:
                ours.add_call(call)
        held = Counter(record.account for record in ours.records())
        for name, (selected, seen) in theirs.accounts().items():
            ours.update_account(name, seen, max(selected, held[name]))
        for origin, event, total in theirs.counts():
            ours.raise_counts(origin, {event: total})
        for commitment in theirs.commitments():
            ours.add_commitment(*commitment)
    if gone:
        ledger.scrub()
    return added
