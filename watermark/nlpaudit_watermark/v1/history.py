"""This module chooses which records of release 0.1 may be tested.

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
"""A whole history is taken for a filtered one at most this often.

It is a judgement. A higher value would catch milder filtering, and discard more sound evidence.
"""


def before_any_loss(entries: Entries, records: Sequence[Record]) -> list[Record]:
    """Leave out the old records that were drawn after their ledger is known to have lost others."""
    # Notes with the same key and end are about one loss. The latest start among them counts.
    start_of_loss: dict[tuple[str, int], int] = {}
    for key_id, start_ns, end_ns in entries.losses():
        start_of_loss[key_id, end_ns] = max(start_ns, start_of_loss.get((key_id, end_ns), 0))
    first_loss_ns: dict[str, int] = {}
    for (key_id, _), start_ns in start_of_loss.items():
        first_loss_ns[key_id] = min(start_ns, first_loss_ns.get(key_id, start_ns))

    def is_usable(record: Record) -> bool:
        if record.is_fresh or record.key_id not in first_loss_ns:
            return True
        return record.time_ns <= first_loss_ns[record.key_id]

    return [record for record in records if is_usable(record)]


def without_owners_word(entries: Entries, records: Sequence[Record]) -> list[Record]:
    """Keep the records that count when the owner has not said that the history is whole.

    An owner who committed to old records with release 0.1 has published them as its evidence, so
    those stay, unless they look filtered. They count as shared, so that they name no account: a
    rollback may have lost who else got the same answers.
    """
    old_commitment_times = [
        time_ns
        for _, time_ns, content in entries.commitments()
        if json.loads(content)["schema_version"] < commitment.SCHEMA_VERSION
    ]
    committed_until_ns = max(old_commitment_times, default=0)
    if _look_filtered([record for record in records if not record.is_fresh]):
        committed_until_ns = 0

    usable = []
    for record in records:
        if record.is_fresh:
            usable.append(record)
        elif record.time_ns <= committed_until_ns:
            usable.append(replace(record, shared=True))
    return usable


def _look_filtered(records: Sequence[Record]) -> bool:
    """Say whether some account's share of marks is not one that fair draws would give."""
    from scipy.stats import binomtest

    record_counts = Counter(record.account for record in records)
    mark_counts = Counter(record.account for record in records if record.marked)
    for account, record_count in record_counts.items():
        p_value = binomtest(mark_counts[account], record_count, MARK_SHARE).pvalue
        # Each account is another chance of a false alarm, so they share the allowance.
        if p_value < _IMPLAUSIBLE / len(record_counts):
            return True
    return False
