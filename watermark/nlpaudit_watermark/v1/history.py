"""Chooses which records of release 0.1 may be tested.

That release drew between mark and control from the key and the query alone. A client that had seen
a draw, on another replica or before a rollback, could choose which queries to send again. So those
records are valid only as a whole history, and a ledger cannot show that it holds one. Fresh records
need none of this.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nlpaudit_watermark.evidence import commitment
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.keys import MARK_SHARE
from nlpaudit_watermark.marks.ledger import Entries

_IMPLAUSIBLE = 1e-3
"""A whole history is taken for a filtered one at most this often."""


def before_any_loss(entries: Entries, records: Sequence[Record]) -> list[Record]:
    """Leave out the old records that were drawn after their ledger is known to have lost others."""
    starts: dict[tuple[str, int], int] = {}
    for key_id, start, end in entries.losses():
        starts[key_id, end] = max(start, starts.get((key_id, end), 0))
    first_loss: dict[str, int] = {}
    for (key_id, _), start in starts.items():
        first_loss[key_id] = min(start, first_loss.get(key_id, start))
    return [
        record
        for record in records
        if record.is_fresh or record.time_ns <= first_loss.get(record.key_id, record.time_ns)
    ]


def without_owners_word(entries: Entries, records: Sequence[Record]) -> list[Record]:
    """Keep the records that count when the owner has not said that the history is whole.

    An owner who committed to old records with release 0.1 has published them as its evidence, so
    those stay, unless they look filtered. They name no account, as a rollback may have lost who
    else got the same answers.
    """
    committed_until = max(
        (
            time_ns
            for _, time_ns, content in entries.commitments()
            if json.loads(content)["schema_version"] < commitment.SCHEMA_VERSION
        ),
        default=0,
    )
    if _look_filtered([record for record in records if not record.is_fresh]):
        committed_until = 0
    return [
        record if record.is_fresh else replace(record, shared=True)
        for record in records
        if record.is_fresh or record.time_ns <= committed_until
    ]


def _look_filtered(records: Sequence[Record]) -> bool:
    """Say whether some account's share of marks is not one that fair draws would give."""
    from scipy.stats import binomtest

    drawn = Counter(record.account for record in records)
    marked = Counter(record.account for record in records if record.marked)
    return any(
        binomtest(marked[account], count, MARK_SHARE).pvalue < _IMPLAUSIBLE / len(drawn)
        for account, count in drawn.items()
    )
