"""Forgetting and merging. Neither ever looks at whether a record is a mark."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from nlpaudit_watermark.ledger import Entries, Erasure
from nlpaudit_watermark.records import Record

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
    """How many records were new, and whether anything that was here had to be deleted."""
    held = {record.tag for record in ours.records()}
    for origin, event, total in theirs.counts():
        ours.raise_counts(origin, {event: total})
    for tag, forgotten, marked in theirs.closed():
        ours.close(tag, forgotten, marked)
    gone = {tag for tag, forgotten, _ in ours.closed() if forgotten}
    erasures = _unnoted_erasures(ours, theirs, gone) | ours.erasures()
    deleted = bool(held & gone)

    for record in theirs.records():
        if record.tag not in gone:
            _add(ours, record)
    for tag in set(theirs.contested()) - gone:
        ours.contest(tag)
    for call in theirs.calls():
        if call.tag not in gone:
            ours.add_call(call)
    selected = Counter(record.account for record in ours.records())
    for account in theirs.accounts():
        ours.grow_account(replace(account, selected=max(account.selected, selected[account.name])))
    for commitment in theirs.commitments():
        ours.add_commitment(*commitment)

    # Only now, so that a query that another account sent first stays as theirs.
    for account in ours.accounts():
        if erasure := erasures.get(Erasure.digest(account.name)):
            deleted |= ours.erase_account(account.name, erasure)
    return sum(record.tag not in held for record in ours.records()), deleted


def _dated(entries: Entries, now_ns: int) -> Iterator[tuple[Record, int]]:
    """One that a wrong clock dated in the future is taken to be as old as the one before it."""
    first_calls, previous = entries.first_calls(), 0
    for record in entries.records():
        made_ns = min(record.time_ns, first_calls.get(record.tag, record.time_ns))
        previous = made_ns if made_ns <= now_ns else previous
        yield record, previous


def _unnoted_erasures(ours: Entries, theirs: Entries, gone: set[str]) -> dict[str, Erasure]:
    """The first release noted none. Its alias has the time of the account's first record."""
    aliases = {a.first_ns: a.name for a in ours.accounts() if a.erased and a.first_ns}
    found = {}
    for record in theirs.records() if aliases else ():
        if record.tag in gone and record.time_ns in aliases:
            digest = Erasure.digest(record.account)
            found[digest] = aliases[record.time_ns]
    until = max(theirs.last_time(theirs.now()), theirs.last_call())
    return {digest: Erasure(digest, alias, until) for digest, alias in found.items()}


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
