"""Puts accounts on watch, alone or as a group, and notices when traffic drifts."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nlpaudit.detector.files import DetectorPolicy, StoredDetector
from nlpaudit.storage.account_states import AccountStates, Kind, LocalStates
from nlpaudit.storage.database.base import storable
from nlpaudit_detectors.betting import FEWEST_TRIALS, RateTest
from nlpaudit_detectors.watching import UNLIKE, Profile, Sighting

NEWCOMERS, EVERYONE = "new accounts", "all accounts"
SAMPLE_SECONDS = 3 * 86400
"""A sample is shown for this long, and deleted within twice that."""
SAMPLE_CHARACTERS = 500
_POOLED_FROM = 8
"""One of a new account's first so many queries speaks for it. A thief cannot tell which."""


class Sample(NamedTuple):
    time: int
    text: str


def fresh(samples: Iterable[Sample]) -> list[Sample]:
    return [own for own in samples if abs(time.time() - own.time) < SAMPLE_SECONDS]


def _profile_after(profile: Profile, events: Iterable[tuple[Sequence[Sighting], Any]]) -> Profile:
    for seen, tolerances in events:
        profile = profile.after(seen, tolerances)
    return profile


def _pool_after(test: RateTest, events: Iterable[tuple[bool, float, int]]) -> RateTest:
    for event in events:
        test = test.after(*event)
    return test


def _samples_after(kept: list[Sample], events: Iterable[tuple[Sample, int]]) -> list[Sample]:
    for sample, most in events:
        kept = [*fresh(kept), sample][-most:]
    return kept


PROFILES = Kind("profile", Profile.from_bytes, Profile.to_bytes, _profile_after)
POOLS = Kind("pool", RateTest.from_bytes, RateTest.to_bytes, _pool_after)
SAMPLES = Kind(
    "samples",
    lambda stored: [*map(Sample._make, json.loads(bytes(stored) or "[]"))],
    lambda samples: json.dumps(samples).encode(),
    _samples_after,
    idle_seconds=SAMPLE_SECONDS,
)


@dataclass(frozen=True)
class Watched:
    reasons: list[str]
    new_reasons: list[str]
    new_pools: list[str]
    """Those whose test has fired with these queries."""


@dataclass(frozen=True)
class Watcher:
    profiles: AccountStates[Profile, Any] | LocalStates[Profile, Any]
    pools: AccountStates[RateTest, Any] | LocalStates[RateTest, Any]

    def see(
        self,
        account: str,
        seen: Sequence[Sighting],
        flagged: Sequence[bool],
        stored: StoredDetector,
        policy: DetectorPolicy,
        copy_queries: int | None,
    ) -> Watched:
        """`seen` are those of a call's queries that the account has not sent lately."""
        norms = stored.norms
        assert norms is not None
        before, after = self.profiles.update(
            account, lambda _: [(seen, norms.tolerances)][: len(seen)]
        )
        place = policy.key.tag(storable(account).encode())[0] % _POOLED_FROM - before.queries
        chosen = seen[place : place + 1] if place >= 0 else []
        events = {NEWCOMERS: [(one.unlike, norms.tolerances[UNLIKE], one.time) for one in chosen]}
        # One new customer's first queries must not pass for a drift of everyone's.
        if before.queries >= 2 * FEWEST_TRIALS and not any(test.fired_at for test in after.tests):
            most = max(2 * stored.calibration["false_alarms"], stored.calibration["bound"])
            events[EVERYONE] = [(f, most, one.time) for f, one in zip(flagged, seen, strict=True)]
        pools = {name: self._pooled(name, own) for name, own in events.items()}
        was, now = (
            profile.reasons(norms, copy_queries, bool(pools[NEWCOMERS][1].fired_at))
            for profile in (before, after)
        )
        fired = [name for name, (old, new) in pools.items() if new.fired_at and not old.fired_at]
        return Watched(now, [reason for reason in now if reason not in was], fired)

    def _pooled(self, name: str, events: Sequence[Any]) -> tuple[RateTest, RateTest]:
        return self.pools.update(name, lambda _: events)
