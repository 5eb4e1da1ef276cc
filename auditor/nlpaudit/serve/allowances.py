"""This module holds each account to its rate limit a minute, and its daily and monthly quotas.

The rate limit uses the generic cell rate algorithm. At a limit of N queries a minute, each query
costs 1/N of a minute. The account stores the time until which it has spent its allowance, and a
request is refused if that would be more than a minute ahead. So an account may use a minute's
allowance at once. Replicas share that time, and what they overspend within a second is owed
afterwards.
"""

import math
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from nlpaudit.apis.refusals import Refusal
from nlpaudit.storage.account_states import RATES, USAGE, AccountStates, Kind
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.upgrades.serving import upgrade_rate_debt

_MINUTE = 60.0
_DAY = 86400.0
_CLOCK_SKEW_SECONDS = 5.0
"""Replicas' clocks may differ by this much. A larger step back means that a clock was set."""
_ROUNDING_SECONDS = 1e-3
"""This keeps rounding from refusing the last query that a limit allows."""


class _Charge(NamedTuple):
    """This is a request's cost against a rate limit, in seconds of the allowance."""

    made_at: float
    seconds: float


class _Debt(NamedTuple):
    """This says until when an account has spent its rate limit, and when it was last charged."""

    spent_until: float
    last_charge: float


def _charged(debt: _Debt, charges: Iterable[_Charge]) -> _Debt:
    """Give the debt after these charges."""
    spent_until, last_charge = debt
    for now, seconds in charges:
        if now < last_charge - _CLOCK_SKEW_SECONDS:
            # The clock has stepped back. What was owed then is owed now, and no more.
            spent_until -= last_charge - now
            last_charge = now
        spent_until = max(spent_until, now) + seconds
        last_charge = max(last_charge, now)
    return _Debt(spent_until, last_charge)


def _stored_debt(stored: bytes) -> _Debt:
    """Decode an account's row. An account that has no row owes nothing."""
    if not stored:
        return _Debt(0.0, 0.0)
    return _Debt(*struct.unpack("<2d", upgrade_rate_debt(stored)))


_RATES: Kind[_Debt, _Charge] = Kind(
    name=RATES,
    decode=_stored_debt,
    encode=lambda debt: struct.pack("<2d", *debt),
    apply=_charged,
    idle_seconds=_DAY,
)


class Usage(NamedTuple):
    """This counts an account's queries on one day and in that day's month, by UTC."""

    day: int = 1
    """This is the day's `date.toordinal()`."""
    daily: int = 0
    monthly: int = 0

    def on(self, today: date) -> "Usage":
        """Give the counts as of `today`. A new day or month starts from zero."""
        # Replicas' clocks differ a little at midnight. The later one counts.
        if 0 <= self.day - today.toordinal() <= 1:
            return self
        is_same_month = date.fromordinal(self.day).replace(day=1) == today.replace(day=1)
        monthly = self.monthly if is_same_month else 0
        return Usage(day=today.toordinal(), daily=0, monthly=monthly)


def _used(usage: Usage, charges: Iterable[tuple[date, int]]) -> Usage:
    """Give the usage after these charges. Each is a day and its queries, negative for a refund."""
    for today, queries in charges:
        day, daily, monthly = usage.on(today)
        usage = Usage(day, max(0, daily + queries), max(0, monthly + queries))
    return usage


def _stored_usage(stored: bytes) -> Usage:
    """Decode an account's row. An account that has no row has used nothing."""
    if not stored:
        return Usage()
    return Usage(*struct.unpack("<3Q", stored))


USED_QUERIES: Kind[Usage, tuple[date, int]] = Kind(
    name=USAGE,
    decode=_stored_usage,
    encode=lambda usage: struct.pack("<3Q", *usage),
    apply=_used,
    # A count must outlast the longest month.
    idle_seconds=32 * _DAY,
)


def joined_usage(first: Usage, second: Usage, may_overlap: bool) -> Usage:
    """Add up an account's two counts. If they may hold the same queries, take the larger."""
    today = _now().date()
    first = first.on(today)
    second = second.on(today)
    combine = max if may_overlap else sum
    return Usage(
        day=max(first.day, second.day),
        daily=combine([first.daily, second.daily]),
        monthly=combine([first.monthly, second.monthly]),
    )


class _ExceededQuota(NamedTuple):
    """This is a quota that a request would exceed, and the time at which it starts anew."""

    period: str
    queries: int
    renewal: datetime


@dataclass(frozen=True)
class Allowance:
    """An account may send this many queries a minute, a day and a month. None is no limit."""

    rate_limit: int | None = None
    daily_quota: int | None = None
    monthly_quota: int | None = None

    @property
    def has_quota(self) -> bool:
        return bool(self.daily_quota or self.monthly_quota)


class Allowances:
    """This counts what each account has used of its allowance, across all replicas and models."""

    def __init__(self, state: SharedState) -> None:
        self._state = state
        # The workspace's own tables are made now, so that their idle states expire in any case.
        state.table(_RATES)
        state.table(USED_QUERIES)

    @property
    def _rates(self) -> AccountStates[_Debt, _Charge]:
        return self._state.table(_RATES, self._state.fleet())

    @property
    def _usage(self) -> AccountStates[Usage, tuple[date, int]]:
        return self._state.table(USED_QUERIES, self._state.fleet())

    def knows(self, account: str, allowance: Allowance) -> bool:
        """Say whether `charge` will return without asking the database."""
        if allowance.rate_limit and not self._rates.knows(account):
            return False
        return not allowance.has_quota or self._usage.knows(account)

    def charge(self, account: str, queries: int, allowance: Allowance) -> None:
        """Count the queries against the allowance, or raise a refusal if they exceed it."""
        if allowance.rate_limit:
            self._charge_rate_limit(account, queries, allowance.rate_limit)
        if allowance.has_quota:
            self._charge_quotas(account, queries, allowance)

    def refund(self, account: str, queries: int, allowance: Allowance) -> None:
        """Give a failed request's queries back to the quotas. The rate limit recovers by itself."""
        if allowance.has_quota:
            self._usage.update(account, lambda _: [(_now().date(), -queries)])

    def _charge_quotas(self, account: str, queries: int, allowance: Allowance) -> None:
        now = _now()
        today = now.date()
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)

        def exceeded_quota(usage: Usage) -> _ExceededQuota | None:
            _, daily, monthly = usage.on(today)
            if allowance.monthly_quota and monthly + queries > allowance.monthly_quota:
                in_next_month = midnight.replace(day=1) + timedelta(days=32)
                return _ExceededQuota(
                    "month", allowance.monthly_quota, in_next_month.replace(day=1)
                )
            if allowance.daily_quota and daily + queries > allowance.daily_quota:
                return _ExceededQuota("day", allowance.daily_quota, midnight + timedelta(days=1))
            return None

        def charges(usage: Usage) -> list[tuple[date, int]]:
            if exceeded_quota(usage):
                return []
            return [(today, queries)]

        self._usage.refresh(account)
        before, _ = self._usage.update(account, charges)
        quota = exceeded_quota(before)
        if quota is None:
            return
        message = f"Your quota is {quota.queries:,} queries a {quota.period}."
        if queries > quota.queries:
            raise Refusal("over_limit", f"{message} Send fewer.")
        seconds_to_renewal = math.ceil((quota.renewal - now).total_seconds())
        raise Refusal("quota_exceeded", message, retry_after=seconds_to_renewal)

    def _charge_rate_limit(self, account: str, queries: int, limit: int) -> None:
        if queries > limit:
            raise Refusal("over_limit", f"Your limit is {limit:,} queries a minute. Send fewer.")
        now = time.time()
        charge = _Charge(now, _MINUTE * queries / limit)

        def seconds_to_wait(debt: _Debt) -> float:
            return _charged(debt, [charge]).spent_until - now - _MINUTE - _ROUNDING_SECONDS

        def charges(debt: _Debt) -> list[_Charge]:
            if seconds_to_wait(debt) <= 0:
                return [charge]
            # A refusal is free. But a step back of the clock is stored, or the wait never ends.
            if now < debt.last_charge - _CLOCK_SKEW_SECONDS:
                return [_Charge(now, 0.0)]
            return []

        self._rates.refresh(account)
        before, _ = self._rates.update(account, charges)
        wait = seconds_to_wait(before)
        if wait > 0:
            message = f"Your limit is {limit:,} queries a minute."
            raise Refusal("rate_limited", message, retry_after=math.ceil(wait))


def _now() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)
