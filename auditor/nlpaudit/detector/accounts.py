"""The accounts that a workspace's detector has seen: listing, clearing and forgetting them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from nlpaudit.detector import files, watcher
from nlpaudit.detector.holdings import best_within_reach
from nlpaudit.detector.restrictions import Restriction, read_restrictions, restrict
from nlpaudit.detector.result import DetectorStatus, WatchedAccount
from nlpaudit.detector.screen import ALERT_TESTS
from nlpaudit.errors import AuditError, InputError
from nlpaudit.scanning.result import working_copies
from nlpaudit.storage.account_states import (
    ALLOWANCES,
    DAMAGE,
    Kind,
    drop_all_but,
    drop_states,
    open_states,
    put_state,
    stored_states,
)
from nlpaudit.storage.database.base import Execute
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import KnownCopy, queries_for_the_best
from nlpaudit.watermark.files import find_policy
from nlpaudit_detectors.betting import RateTest
from nlpaudit_detectors.monitor import AlertTest
from nlpaudit_detectors.watching import GROUP, Norms, Profile

S = TypeVar("S")

_ALERTS: Kind[AlertTest, Any] = Kind(
    ALERT_TESTS, AlertTest.from_bytes, AlertTest.to_bytes, lambda test, _: test
)
DRIFTED = (
    "Traffic has drifted: honest accounts are flagged more often than was calibrated for. Run "
    "`audit train-detector --recalibrate --data LOG` on a recent log."
)


@dataclass(frozen=True)
class Seen:
    """All that a guard, or a replay, has made of the accounts."""

    alerts: Mapping[str, AlertTest]
    profiles: Mapping[str, Profile]
    pools: Mapping[str, RateTest]
    norms: Norms | None
    working: Sequence[KnownCopy]
    """The working copies that simulated thieves have made."""
    restrictions: Mapping[str, Restriction] = field(default_factory=dict)

    def has_fired(self, pool: str) -> bool:
        return bool(self.pools.get(pool, RateTest()).fired_at)

    def account(self, name: str) -> WatchedAccount:
        test, profile = self.alerts.get(name, AlertTest()), self.profiles.get(name, Profile())
        group = self.has_fired(watcher.NEWCOMERS)
        copy = best_within_reach(test.queries, test.nonsense, self.working)
        copy_queries = queries_for_the_best(self.working)
        return WatchedAccount(
            could_hold=copy.quality if copy else None,
            account=name,
            queries=test.queries,
            flagged=test.flagged,
            nonsense=test.nonsense,
            alert_at=test.alert_at or None,
            alert_time=moment(test.alert_time) if test.alert_time else None,
            watch=profile.reasons(self.norms, copy_queries, group) if self.norms else [],
            watch_at=min(filter(None, (own.fired_at for own in profile.tests)), default=None),
            restriction=str(self.restrictions[name]) if name in self.restrictions else None,
        )

    def summary(self) -> dict[str, Any]:
        """Rank the accounts by the copy that each could hold, then alerts, then their size."""

        def rank(own: WatchedAccount) -> tuple[float, bool, int]:
            lead = own.could_hold.lead if own.could_hold else 0.0
            return -lead, not own.alert_at, -own.queries

        accounts = sorted(
            map(self.account, dict.fromkeys([*self.alerts, *self.restrictions])),
            key=rank,
        )
        group = [own.account for own in accounts if GROUP in own.watch]
        return {"accounts": accounts, "group": group, "drifted": self.has_fired(watcher.EVERYONE)}


def read_seen(workspace: Workspace) -> Seen:
    norms, accepted = (
        files.read_detector(workspace).norms,
        files.read_detector_policy(workspace).accepted,
    )
    alerts, pools = read_states(workspace, _ALERTS), read_states(workspace, watcher.POOLS)
    profiles = {
        k: v for k, v in read_states(workspace, watcher.PROFILES).items() if k not in accepted
    }
    return Seen(
        alerts,
        profiles,
        pools,
        norms,
        working_copies(workspace),
        read_restrictions(workspace).accounts,
    )


def read_states(workspace: Workspace, kind: Kind[S, Any]) -> dict[str, S]:
    """A damaged one starts anew, as it does in the guard."""
    found = {}
    with _states(workspace, write=False) as execute:
        for account, stored in stored_states(execute, kind.name).items():
            with suppress(*DAMAGE):
                found[account] = kind.decode(stored)
    return found


def status(workspace: Workspace) -> DetectorStatus:
    stored, policy = files.read_detector(workspace), files.read_detector_policy(workspace)
    summary, marking = read_seen(workspace).summary(), find_policy(workspace)
    settings = {
        name: getattr(policy, name) for name in ("on_flag", "scope", "act_on_watch", "samples")
    }
    settings |= {"allowed": sorted(policy.allowed), "accepted": sorted(policy.accepted)}
    notices = {
        "No decoys are given while the watermark is off.": policy.on_flag == "decoy"
        and (marking is not None and marking.mode == "off"),
        "To put accounts on watch, run `audit train-detector` again.": not stored.norms,
        DRIFTED: summary["drifted"],
    }
    return DetectorStatus(
        model=stored.model,
        calibration=stored.calibration,
        policy=settings | asdict(policy.sensitivity),
        notices=[notice for notice, holds in notices.items() if holds],
        **summary,
    )


def clear(workspace: Workspace, accounts: Sequence[str], group: bool = False) -> None:
    """Ends their alerts, watches and restrictions. With no accounts and no `group`, all alerts and
    watches, while restrictions stay."""
    restricted = read_restrictions(workspace).accounts
    if not (accounts and set(accounts) <= restricted.keys()):
        files.read_detector(workspace)
    accounts = [*accounts, *(status(workspace).group if group else ())]
    sampled = read_states(workspace, watcher.SAMPLES)
    with _states(workspace) as execute:
        names = accounts if accounts or group else [*stored_states(execute, ALERT_TESTS)]
        for account in names:
            kinds = (ALERT_TESTS, watcher.PROFILES.name, watcher.SAMPLES.name)
            if not sum(drop_states(execute, account, k) for k in kinds) + (account in restricted):
                raise InputError(
                    f"The detector has not seen {account!r}. See `audit detector status`."
                )
    if group or not accounts:
        restart_pools(workspace)
    if lifted := restricted.keys() & set(accounts):
        restrict(workspace, dict.fromkeys(lifted))
    if sampled.keys() & set(names):
        _scrub(workspace)


def accept(workspace: Workspace, accounts: Sequence[str]) -> None:
    clear(workspace, accounts)
    files.change_detector_policy(
        workspace, lambda policy: replace(policy, accepted=policy.accepted.union(accounts))
    )


def restart_pools(workspace: Workspace) -> None:
    with _states(workspace) as execute:
        for name in (watcher.NEWCOMERS, watcher.EVERYONE):
            drop_states(execute, name, watcher.POOLS.name)


def standing_alerts(workspace: Workspace) -> str | None:
    """A reminder, or None. Never an error, as it comes beside some other result."""
    try:
        count = sum(bool(test.alert_at) for test in read_states(workspace, _ALERTS).values())
    except AuditError:
        return None
    return f"{count:,} account(s) stay under alert until `audit detector clear`." if count else None


def forget(workspace: Workspace, accounts: Sequence[str], before: float | None = None) -> list[str]:
    """Erase what is kept of those accounts' text, and with `before`, any older samples.

    An alert, a watch and what an account has used of its limits all stay, or a thief could ask to
    be forgotten. It gives the accounts that stay under alert or on watch.
    """
    sampled = read_states(workspace, watcher.SAMPLES)
    alerts, profiles = read_states(workspace, _ALERTS), read_states(workspace, watcher.PROFILES)
    old = [name for name, own in sampled.items() if any(s.time < (before or 0) for s in own)]
    suspects = []
    with _states(workspace) as execute:
        for account in accounts:
            test, profile = alerts.get(account, AlertTest()), profiles.get(account, Profile())
            drop_all_but(execute, account, ALLOWANCES)
            if test.alert_at or any(own.fired_at for own in profile.tests):
                put_state(execute, _ALERTS, account, replace(test, recent=b""))
                put_state(execute, watcher.PROFILES, account, replace(profile, sketches=b""))
                suspects.append(account)
        for account in old:
            drop_states(execute, account, watcher.SAMPLES.name)
    if old or accounts:
        _scrub(workspace)
    return suspects


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _scrub(workspace: Workspace) -> None:
    with closing(open_states(workspace)) as database:
        database.scrub()


@contextmanager
def _states(workspace: Workspace, write: bool = True) -> Iterator[Execute]:
    with closing(open_states(workspace)) as database:
        database.create()
        with database.transaction(write) as execute:
            yield execute
