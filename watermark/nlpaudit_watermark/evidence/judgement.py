"""This module runs the test for marks on each account's records, and on all of them together.

A thief's marks may be few among those of honest customers, so a test of its account alone is the
stronger one, and also names it. A thief with many accounts shows better in the whole ledger. Each
p-value is divided by its test's share of alpha, so it is valid to report the smallest.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.betting import Numbers, log_p_value
from nlpaudit_watermark.evidence.records import Record, text_id

SMALLEST_P = 1e-300
"""No p-value is reported below this, because a float soon underflows to 0."""


@dataclass(frozen=True)
class AccountResult:
    """This is the result of testing one account's records. Both p-values are corrected."""

    account: str
    marks: int
    controls: int
    p_value: float
    """This comes from all the records that were drawn for the account."""
    exclusive_p_value: float
    """This comes from those whose answer no other account may have got."""


@dataclass(frozen=True)
class Judgement:
    """This is the result of testing a suspect for marks."""

    p_value: float
    """This is the smallest of the corrected p-values."""
    accounts: list[AccountResult]


def distinct(records: Sequence[Record]) -> list[Record]:
    """Keep only the first record of each account's query, even across keys and tokenizers.

    In release 0.1, all accounts had one record of a query, so only the first of those is kept. It
    counts as shared if a later one was shared, or was another account's.
    """
    first_records: dict[tuple[str, str | None], Record] = {}
    for record in records:
        # `Entries.outlines` leaves out the texts of a record that is its query's only one.
        query = text_id(record.texts) if record.texts else record.tag
        account = record.account if record.is_fresh else None
        first = first_records.setdefault((query, account), record)
        if not first.shared and (record.shared or record.account != first.account):
            first_records[query, account] = replace(first, shared=True)
    return list(first_records.values())


def judge(
    records: Sequence[Record], leanings: Numbers, alpha_budget: AlphaBudget, whole: bool
) -> Judgement:
    """Test a suspect's `leanings` toward the wrong answers of `records`.

    The records must be distinct and oldest first. They are also tested all together if `whole`
    says that no account was left out.

    An exclusive p-value never adds to the verdict, and can only hold back an account's name. Who
    sent a query first is settled before its draw. But whether another account repeats the query may
    depend on the draw, so the exclusive records need not be a fair sample.
    """
    margins = np.array([record.margin for record in records])
    marked = np.array([record.marked for record in records], bool)

    def corrected_p_value(rows: list[int], log_share: float) -> float:
        log_p = log_p_value(leanings[rows], margins[rows], marked[rows]) - log_share
        return max(SMALLEST_P, math.exp(min(0.0, log_p)))

    rows_by_account = defaultdict(list)
    for row, record in enumerate(records):
        rows_by_account[record.account].append(row)

    results = []
    for account, rows in rows_by_account.items():
        log_share = alpha_budget.account(account)
        p_value = corrected_p_value(rows, log_share)
        exclusive_rows = [row for row in rows if not records[row].shared]
        if exclusive_rows == rows:
            exclusive_p_value = p_value
        else:
            exclusive_p_value = corrected_p_value(exclusive_rows, log_share)
        marks = int(marked[rows].sum())
        controls = len(rows) - marks
        results.append(AccountResult(account, marks, controls, p_value, exclusive_p_value))

    whole_p_value = 1.0
    if whole:
        whole_p_value = corrected_p_value(list(range(len(records))), alpha_budget.whole())
    account_p_values = [result.p_value for result in results]
    return Judgement(p_value=min([whole_p_value, *account_p_values]), accounts=results)
