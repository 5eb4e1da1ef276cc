"""Forgetting and merging. Neither ever looks at whether a record is a mark."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.ledger import Entries, Erasure

CLOCK_SKEW_NS = 5 * 10**9
"""How far replicas' clocks may differ."""


def forget(entries: Entries, accounts: Collection[str], before_ns: int | None, now_ns: int) -> int:
    """Removes the records that these accounts sent first, and those older than a time.

    Their tags stay closed, so that no later call or merge brings the text back.
    """
    held, until = entries.kinds().total(), max(entries.now(), entries.last_call())
    if before_ns is not None:
        for record, made_ns in list(_dated(entries, now_ns)):
            if made_ns < before_ns:
                entries.close(record.tag, forgotten=True, marked=record.marked)
    for name in set(accounts) & {account.name for account in entries.accounts()}:
        alias = f"erased-{secrets.token_hex(8)}"
        entries.erase_account(name, Erasure(Erasure.digest(name), alias, until))
    return held - entries.kinds().total()


def merge(ours: Entries, theirs: Entries) -> tuple[int, bool]:
    """Add another ledger to ours. Merging it a second time changes nothing.

    Return how many records were new, and whether anything that was here had to be deleted.
    """
    earlier_tags = {record.tag for record in ours.records()}
    for origin, event, total in theirs.counts():
        ours.raise_counts(origin, {event: total})
    for name_digest, times_erased, total in theirs.wrong_answer_totals():
        ours.raise_wrong_answers(name_digest, times_erased, total)
    for loss in theirs.losses():
        ours.add_loss(loss)
    for erasure in theirs.erasure_history():
        ours.add_erasure(erasure)
    for tag, forgotten, marked in theirs.closed():
        ours.close(tag, forgotten, marked)
    forgotten_tags = ours.forgotten_tags()
    deleted = bool(earlier_tags & forgotten_tags)

    for record in theirs.records():
        if record.tag not in forgotten_tags:
            _add(ours, record)
    for tag in set(theirs.contested()) - forgotten_tags:
        ours.contest(tag)
    for call in theirs.calls():
        if call.tag not in forgotten_tags:
            ours.add_call(call)
    selected = Counter(record.account for record in ours.records())
    for account in theirs.accounts():
        ours.grow_account(replace(account, selected=max(account.selected, selected[account.name])))
    for commitment in theirs.commitments():
        ours.add_commitment(*commitment)

    # Accounts are erased last, so that a query that another account sent first stays as theirs.
    erasures = ours.erasures()
    for account in ours.accounts():
        name_digest = Erasure.digest(account.name)
        if name_digest in erasures:
            deleted |= ours.erase_account(account.name, erasures[name_digest])
    merged_tags = {record.tag for record in ours.records()}
    return len(merged_tags - earlier_tags), deleted


def _dated(entries: Entries, now_ns: int) -> Iterator[tuple[Record, int]]:
    """One that a wrong clock dated in the future is taken to be as old as the one before it."""
    first_calls, previous = entries.first_calls(), 0
    for record in entries.records():
        made_ns = min(record.time_ns, first_calls.get(record.tag, record.time_ns))
        previous = made_ns if made_ns <= now_ns else previous
        yield record, previous


def _add(entries: Entries, record: Record) -> None:
    known = entries.record(record.tag)
    if known is None:
        entries.put(record)
        return
    if known.leaf != record.leaf and abs(known.time_ns - record.time_ns) < CLOCK_SKEW_NS:
        entries.contest(record.tag)
    shared = record.shared or known.shared or record.account != known.account
    entries.put(replace(min(known, record, key=lambda each: each.time_ns), shared=shared))
    if shared and not known.shared:
        entries.share(record.tag)
