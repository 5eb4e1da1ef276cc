"""The sequential test on one account, in a few kilobytes.

The null hypothesis: each new distinct query is nonsense with a chance of at most `tolerance`,
whatever came before. The test stakes a part of one unit of wealth on every query, so that a thief
cannot bank credit by behaving first, and multiplies what it has staked by a likelihood ratio. Under
the null the wealth is a supermartingale, so it ever reaches 1 / `false_alerts` with a chance of at
most `false_alerts` (Ville's inequality).
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

REMEMBERED = 1024
"""A query counts again only once this many others have come since."""
TOKEN_BYTES = 4
_ALTERNATIVES = (0.2, 0.45, 0.85)
"""A thief's share of nonsense, as parts of the way from the tolerance up to 1."""
_FIELDS = struct.Struct("<5Q3d")


@dataclass(frozen=True)
class Sensitivity:
    tolerance: float = 0.25
    false_alerts: float = 1e-4
    """For one account, over its whole life."""


class Observation(NamedTuple):
    token: bytes
    """Names the query. Keyed, so that nobody can make two collide."""
    flagged: bool
    nonsense: bool
    time: int


@dataclass(frozen=True)
class AlertTest:
    """An account's counts, and how near it is to an alert."""

    queries: int = 0
    flagged: int = 0
    nonsense: int = 0
    alert_at: int = 0
    """The number of the distinct query that raised the alert, or 0. An alert stays."""
    alert_time: int = 0
    wealth: tuple[float, ...] = (0.0,) * len(_ALTERNATIVES)
    recent: bytes = b""

    def after(self, observations: Iterable[Observation], sensitivity: Sensitivity) -> "AlertTest":
        queries, flagged, nonsense = self.queries, self.flagged, self.nonsense
        alert, wealth, recent = (self.alert_at, self.alert_time), self.wealth, self.recent
        for seen in observations:
            # A match across two tokens is rare, and as blind to the flag as any collision.
            if seen.token in recent:
                continue
            recent = (recent + seen.token)[-REMEMBERED * TOKEN_BYTES :]
            queries += 1
            flagged, nonsense = flagged + seen.flagged, nonsense + seen.nonsense
            if not alert[0]:
                wealth = _bet(wealth, queries, seen.nonsense, sensitivity.tolerance)
                if sum(wealth) / len(wealth) * sensitivity.false_alerts >= 1:
                    alert = queries, seen.time
        return AlertTest(queries, flagged, nonsense, *alert, wealth, recent)

    def to_bytes(self) -> bytes:
        counts = self.queries, self.flagged, self.nonsense, self.alert_at, self.alert_time
        return _FIELDS.pack(*counts, *self.wealth) + self.recent

    @classmethod
    def from_bytes(cls, stored: bytes) -> "AlertTest":
        if not stored:
            return cls()
        queries, flagged, nonsense, alert_at, alert_time, *wealth = _FIELDS.unpack_from(stored)
        recent = stored[_FIELDS.size :]
        return cls(queries, flagged, nonsense, alert_at, alert_time, tuple(wealth), recent)


def falls_on(scope: str, nonsense: bool, under_alert: bool, shared: bool) -> bool:
    """Say whether the action falls on a query.

    A flag alone is never enough, as honest text of a new kind is often flagged. And an alert must
    not fall on all who share an account.
    """
    return (nonsense and scope != "account") or (under_alert and not shared and scope != "query")


def _bet(
    wealth: tuple[float, ...], number: int, nonsense: bool, tolerance: float
) -> tuple[float, ...]:
    # These stakes sum to 1.
    stake = 1 / (number * (number + 1))
    return tuple(
        (held + stake) * (1 + part * (1 - tolerance) / tolerance if nonsense else 1 - part)
        for held, part in zip(wealth, _ALTERNATIVES, strict=True)
    )
