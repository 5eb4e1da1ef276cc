"""This module puts accounts on watch, alone or as a group, and notices when traffic drifts.

Beside each account's own tests there are two pools. A pool is one sequential test that many
accounts' queries feed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from nlpaudit.detector.files import DetectorPolicy, StoredDetector
from nlpaudit.storage.account_states import Kind
from nlpaudit.storage.database.base import storable
from nlpaudit_detectors.sequential import Rule, SequentialTest
from nlpaudit_detectors.watching import FEWEST_TRIALS, UNLIKE, Profile, Sighting, watch_rule

State_co = TypeVar("State_co", covariant=True)
Event_contra = TypeVar("Event_contra", contravariant=True)
ProfileEvent = tuple[Sequence[Sighting], Mapping[str, float]]
"""This has one call's sightings, and the tolerance of each test."""
PoolEvent = tuple[bool, Rule, int]
"""These are the arguments of `SequentialTest.after`."""

NEWCOMERS = "new accounts"
"""This pool takes one query of each new account. If it fires, small accounts are a group."""
EVERYONE = "all accounts"
"""This pool takes the queries of established accounts. If it fires, traffic has drifted."""

# These three are judgements.
_NEWCOMER_QUERIES = 8
"""One of a new account's first so many queries speaks for it, and a thief cannot tell which.

With more, a thief would need more honest queries to hide, and more small accounts would be missed.
"""
_ESTABLISHED_QUERIES = 2 * FEWEST_TRIALS
"""An account counts toward drift only after this many queries, when its own tests could have fired.

Otherwise one new customer's first queries could pass for a drift of everyone's.
"""
_DRIFT_MARGIN = 2
"""Up to this many times the calibrated share of flags is no drift. Less would report it sooner."""


class States(Protocol[State_co, Event_contra]):
    """This holds one state for each account, in a shared database or only in memory."""

    def update(
        self, account: str, choose: Callable[[State_co], Sequence[Event_contra]]
    ) -> tuple[State_co, State_co]:
        """Apply the events that `choose` gives, and return the state before and after."""


def _profile_after(profile: Profile, events: Iterable[ProfileEvent]) -> Profile:
    for sightings, tolerances in events:
        for sighting in sightings:
            profile = profile.after(sighting, tolerances)
    return profile


def _pool_after(test: SequentialTest, events: Iterable[PoolEvent]) -> SequentialTest:
    for event in events:
        test = test.after(*event)
    return test


PROFILES = Kind("profile", Profile.from_bytes, Profile.to_bytes, _profile_after)
POOLS = Kind("pool", SequentialTest.from_bytes, SequentialTest.to_bytes, _pool_after)


@dataclass(frozen=True)
class WatchResult:
    """This says why an account is on watch after a call, and what the call changed."""

    reasons: list[str] = field(default_factory=list)
    new_reasons: list[str] = field(default_factory=list)
    new_pools: list[str] = field(default_factory=list)
    """These are the pools that fired with this call."""


@dataclass(frozen=True)
class Watcher:
    """A watcher counts queries toward their account's profile, and toward the pools."""

    profiles: States[Profile, ProfileEvent]
    pools: States[SequentialTest, PoolEvent]

    def observe(
        self,
        account: str,
        sightings: Sequence[Sighting],
        flagged: Sequence[bool],
        stored: StoredDetector,
        policy: DetectorPolicy,
        copy_queries: int | None,
    ) -> WatchResult:
        """Count those of a call's queries that the account has not sent lately."""
        norms = stored.norms
        assert norms is not None
        events = [(sightings, norms.tolerances)] if sightings else []
        before, after = self.profiles.update(account, lambda _: events)

        new_pools = []
        newcomer_events = []
        if before.queries < _NEWCOMER_QUERIES:
            place = _newcomer_query_number(account, policy) - before.queries
            if 0 <= place < len(sightings):
                rule = watch_rule(norms.tolerances[UNLIKE])
                newcomer_events.append((sightings[place].unlike, rule, sightings[place].time))
        group_before, group = self.pools.update(NEWCOMERS, lambda _: newcomer_events)
        if group.fired_at and not group_before.fired_at:
            new_pools.append(NEWCOMERS)

        counts_toward_drift = before.queries >= _ESTABLISHED_QUERIES and not after.first_fired_at
        if counts_toward_drift and self._shows_new_drift(sightings, flagged, stored):
            new_pools.append(EVERYONE)

        group_on_watch = bool(group.fired_at)
        old_reasons = before.reasons(norms, copy_queries, group_on_watch)
        reasons = after.reasons(norms, copy_queries, group_on_watch)
        new_reasons = [reason for reason in reasons if reason not in old_reasons]
        return WatchResult(reasons, new_reasons, new_pools)

    def _shows_new_drift(
        self, sightings: Sequence[Sighting], flagged: Sequence[bool], stored: StoredDetector
    ) -> bool:
        """Count an established account's queries toward drift, and say if they made it fire."""
        calibration = stored.calibration
        rule = watch_rule(max(_DRIFT_MARGIN * calibration["false_alarms"], calibration["bound"]))
        events = [
            (is_flagged, rule, sighting.time)
            for is_flagged, sighting in zip(flagged, sightings, strict=True)
        ]
        before, after = self.pools.update(EVERYONE, lambda _: events)
        return bool(after.fired_at) and not before.fired_at


def _newcomer_query_number(account: str, policy: DetectorPolicy) -> int:
    """Choose by the secret key which of an account's first queries goes to the newcomers' pool."""
    return policy.key.tag(storable(account).encode())[0] % _NEWCOMER_QUERIES
