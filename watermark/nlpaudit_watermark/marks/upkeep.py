"""This module deletes records from a ledger, and merges two ledgers.

Whether a record is kept never depends on whether it is a mark. If it did, the records that remain
would not be a fair sample, and a test of them could accuse an innocent model.
"""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.ledger import Entries, Erasure

CLOCK_SKEW_NS = 5 * 10**9
"""Replicas' clocks are trusted to differ by less than this.

It is a judgement. A wider allowance suits worse clocks, but more records count as contested, and
each of those weakens the test.
"""


def forget(entries: Entries, accounts: Collection[str], before_ns: int | None, now_ns: int) -> int:
    """Erase these accounts, and delete all records made before `before_ns`. Return how many went.

    Their tags stay closed, so that no later call or merge brings the text back.
    """
    count_before = entries.kinds().total()
    erased_until_ns = max(entries.now(), entries.last_call())
    if before_ns is not None:
        for record, made_ns in list(_records_with_dates(entries, now_ns)):
            if made_ns < before_ns:
                entries.close(record.tag, forgotten=True, marked=record.marked)
    names_in_ledger = {account.name for account in entries.accounts()}
    for name in set(accounts) & names_in_ledger:
        alias = f"erased-{secrets.token_hex(8)}"
        entries.erase_account(name, Erasure(Erasure.digest(name), alias, erased_until_ns))
    return count_before - entries.kinds().total()


def merge(target: Entries, source: Entries) -> tuple[int, bool]:
    """Add the source ledger to the target. Merging it a second time changes nothing.

    What was forgotten in either ledger is forgotten in the result. Return how many records were
    new, and whether anything that the target held had to be deleted.
    """
    earlier_tags = {record.tag for record in target.records()}
    _merge_counts_and_deletions(target, source)
    forgotten_tags = target.forgotten_tags()
    deleted = bool(earlier_tags & forgotten_tags)

    for record in source.records():
        if record.tag not in forgotten_tags:
            _merge_record(target, record)
    for tag in set(source.contested()) - forgotten_tags:
        target.contest(tag)
    for call in source.calls():
        if call.tag not in forgotten_tags:
            target.add_call(call)
    record_counts = Counter(record.account for record in target.records())
    for account in source.accounts():
        selected = max(account.selected, record_counts[account.name])
        target.grow_account(replace(account, selected=selected))
    for digest, time_ns, content in source.commitments():
        target.add_commitment(digest, time_ns, content)

    # Accounts are erased last, so that a query that another account sent first stays as theirs.
    erasures = target.erasures()
    for account in target.accounts():
        name_digest = Erasure.digest(account.name)
        if name_digest in erasures:
            deleted |= target.erase_account(account.name, erasures[name_digest])
    merged_tags = {record.tag for record in target.records()}
    return len(merged_tags - earlier_tags), deleted


def _merge_counts_and_deletions(target: Entries, source: Entries) -> None:
    """Copy the source's running totals, and its notes of what was lost, erased or closed."""
    for origin, event, total in source.counts():
        target.raise_counts(origin, {event: total})
    for name_digest, times_erased, total in source.wrong_answer_totals():
        target.raise_wrong_answers(name_digest, times_erased, total)
    for loss in source.losses():
        target.add_loss(loss)
    for erasure in source.erasure_history():
        target.add_erasure(erasure)
    for tag, forgotten, marked in source.closed():
        target.close(tag, forgotten=forgotten, marked=marked)


def _records_with_dates(entries: Entries, now_ns: int) -> Iterator[tuple[Record, int]]:
    """Yield each record with the time when it was made, oldest first.

    A record that a wrong clock dated in the future is taken to be as old as the one before it.
    """
    first_calls = entries.first_calls()
    last_plausible_ns = 0
    for record in entries.records():
        made_ns = min(record.time_ns, first_calls.get(record.tag, record.time_ns))
        if made_ns <= now_ns:
            last_plausible_ns = made_ns
        yield record, last_plausible_ns


def _merge_record(target: Entries, record: Record) -> None:
    """Add a record. If the target has one with the same tag, keep the earlier of the two.

    A client may have sent the query again because of the first answer, so only the first counts. If
    the clocks cannot tell which that was, the record is contested: see `AlphaBudget.contested`.
    """
    existing = target.record(record.tag)
    if existing is None:
        target.put(record)
        return
    if existing.leaf != record.leaf and abs(existing.time_ns - record.time_ns) < CLOCK_SKEW_NS:
        target.contest(record.tag)
    earlier = record if record.time_ns < existing.time_ns else existing
    shared = record.shared or existing.shared or record.account != existing.account
    target.put(replace(earlier, shared=shared))
