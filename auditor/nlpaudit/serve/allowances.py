"""How much each account may ask: a minute's rate limit, and daily and monthly quotas."""

import math
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from nlpaudit.apis.refusals import Refusal
from nlpaudit.storage.account_states import RATES, USAGE, Kind
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.upgrades.serving import upgrade_rate_debt

_MINUTE = 60.0
_CLOCK_SKEW = 5.0
Charge = tuple[float, float]
"""When, and how many seconds of the allowance."""


class _Debt(NamedTuple):
    paid_until: float
    last_charge: float


def _charged(debt: _Debt, charges: Iterable[Charge]) -> _Debt:
    paid_until, last = debt
    for now, seconds in charges:
        if now < last - _CLOCK_SKEW:
            # The clock has stepped back. What was owed then is owed now, and no more.
            paid_until, last = paid_until - (last - now), now
        paid_until, last = max(paid_until, now) + seconds, max(last, now)
    return _Debt(paid_until, last)


def _stored_debt(stored: bytes) -> _Debt:
    """Decode an account's row. An account that has no row owes nothing."""
    if not stored:
        return _Debt(0.0, 0.0)
    return _Debt(*struct.unpack("<2d", upgrade_rate_debt(stored)))


_RATES: Kind[_Debt, Charge] = Kind(
    RATES, _stored_debt, lambda debt: struct.pack("<2d", *debt), _charged, idle_seconds=86400.0
)


class _Usage(NamedTuple):
    """Queries in a day and in its month, by UTC."""

    day: int = 1
    daily: int = 0
    monthly: int = 0

    def on(self, today: date) -> "_Usage":
        # Replicas' clocks differ a little at midnight. The later one counts.
        if 0 <= self.day - today.toordinal() <= 1:
            return self
        same_month = date.fromordinal(self.day).replace(day=1) == today.replace(day=1)
        return _Usage(today.toordinal(), 0, self.monthly * same_month)


def _used(usage: _Usage, charges: Iterable[tuple[date, int]]) -> _Usage:
    for today, queries in charges:
        day, daily, monthly = usage.on(today)
        usage = _Usage(day, max(0, daily + queries), max(0, monthly + queries))
    return usage


_USAGE: Kind[_Usage, tuple[date, int]] = Kind(
    USAGE,
    lambda stored: _Usage(*struct.unpack("<3Q", stored)) if stored else _Usage(),
    lambda usage: struct.pack("<3Q", *usage),
    _used,
    idle_seconds=32 * 86400.0,
)


@dataclass(frozen=True)
class Allowance:
    """In queries. None is no limit."""

    rate_limit: int | None = None
    daily_quota: int | None = None
    monthly_quota: int | None = None


class Allowances:
    def __init__(self, state: SharedState) -> None:
        self._rates = state.table(_RATES)
        self._usage = state.table(_USAGE)

    def knows(self, account: str, allowed: Allowance) -> bool:
        """Whether `charge` will return without asking the database."""
        counted = allowed.daily_quota or allowed.monthly_quota
        rate_known = not allowed.rate_limit or self._rates.knows(account)
        return rate_known and (not counted or self._usage.knows(account))

    def charge(self, account: str, queries: int, allowed: Allowance) -> None:
        """Raises a refusal, or counts the queries."""
        if allowed.rate_limit:
            self._charge_minute(account, queries, allowed.rate_limit)
        if allowed.daily_quota or allowed.monthly_quota:
            self._charge_quotas(account, queries, allowed)

    def refund(self, account: str, queries: int, allowed: Allowance) -> None:
        """For a request that the server failed. A minute's limit is not worth giving back."""
        if allowed.daily_quota or allowed.monthly_quota:
            self._usage.update(account, lambda _: [(_now().date(), -queries)])

    def _charge_quotas(self, account: str, queries: int, allowed: Allowance) -> None:
        now = _now()
        today, midnight = now.date(), now.replace(hour=0, minute=0, second=0, microsecond=0)

        def spent(usage: _Usage) -> tuple[str, int, datetime] | None:
            _, daily, monthly = usage.on(today)
            if allowed.monthly_quota and monthly + queries > allowed.monthly_quota:
                first = (midnight.replace(day=1) + timedelta(days=32)).replace(day=1)
                return "month", allowed.monthly_quota, first
            if allowed.daily_quota and daily + queries > allowed.daily_quota:
                return "day", allowed.daily_quota, midnight + timedelta(days=1)
            return None

        before, _ = self._usage.update(
            account, lambda own: [] if spent(own) else [(today, queries)]
        )
        if over := spent(before):
            period, quota, renewal = over
            message = f"Your quota is {quota:,} queries a {period}."
            if queries > quota:
                raise Refusal("over_limit", f"{message} Send fewer.")
            raise Refusal("quota_exceeded", message, math.ceil((renewal - now).total_seconds()))

    def _charge_minute(self, account: str, queries: int, limit: int) -> None:
        """The generic cell rate algorithm: an account may use a minute's allowance at once.

        Replicas share it, and what they overspend within a second is owed after.
        """
        if queries > limit:
            raise Refusal("over_limit", f"Your limit is {limit:,} queries a minute. Send fewer.")
        charge = now, _ = time.time(), _MINUTE * queries / limit

        def wait(debt: _Debt) -> float:
            return _charged(debt, [charge]).paid_until - now - _MINUTE - 1e-3

        def charges(debt: _Debt) -> list[Charge]:
            """A refusal is free, but must record a step of the clock, or the wait never ends."""
            if wait(debt) <= 0:
                return [charge]
            return [(now, 0.0)] if now < debt.last_charge - _CLOCK_SKEW else []

        before, _ = self._rates.update(account, charges)
        if wait(before) > 0:
            message = f"Your limit is {limit:,} queries a minute."
            raise Refusal("rate_limited", message, math.ceil(wait(before)))


def _now() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)
