"""From a suspect's leanings to one corrected p-value, and the accounts that it points to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.betting import Numbers, log_p_value
from nlpaudit_watermark.evidence.records import Record, text_id

SMALLEST_P = 1e-300


@dataclass(frozen=True)
class AccountResult:
    account: str
    marks: int
    controls: int
    p_value: float
    """On the queries that it sent first."""
    exclusive_p_value: float
    """On those that no other account sent."""


@dataclass(frozen=True)
class Judgement:
    p_value: float
    accounts: list[AccountResult]


def distinct(records: Sequence[Record]) -> list[Record]:
    """Keep each account's query once, under its first record, even across keys and tokenizers.

    The records of release 0.1 were one for all accounts.
    A record's outline has no texts if it is the query's only one.
    """
    first: dict[tuple[str, str | None], Record] = {}
    for record in records:
        query = text_id(record.texts) if record.texts else record.tag
        key = query, record.account if record.is_fresh else None
        known = first.setdefault(key, record)
        if not known.shared and (record.shared or record.account != known.account):
            first[key] = replace(known, shared=True)
    return list(first.values())


def judge(
    records: Sequence[Record], leanings: Numbers, alpha_budget: AlphaBudget, whole: bool
) -> Judgement:
    """`records` are distinct and oldest first. `whole` says that no account was left out.

    Who sent a query first is settled before its draw, and whether anyone repeats it is not.
    So exclusive queries can only hold back an account's name, and never add to the verdict.
    """
    margins = np.array([record.margin for record in records])
    marked = np.array([record.marked for record in records], bool)

    def corrected(rows: Sequence[int], log_share: float) -> float:
        rows = list(rows)
        log_p = log_p_value(leanings[rows], margins[rows], marked[rows]) - log_share
        return max(SMALLEST_P, math.exp(min(0.0, log_p)))

    by_account = defaultdict(list)
    for index, record in enumerate(records):
        by_account[record.account].append(index)
    accounts = []
    for name, rows in by_account.items():
        share, marks = alpha_budget.account(name), int(marked[rows].sum())
        alone = [index for index in rows if not records[index].shared]
        p_value = corrected(rows, share)
        exclusive = p_value if alone == rows else corrected(alone, share)
        accounts.append(AccountResult(name, marks, len(rows) - marks, p_value, exclusive))
    together = corrected(range(len(records)), alpha_budget.whole()) if whole else 1.0
    return Judgement(min([together, *(account.p_value for account in accounts)]), accounts)
