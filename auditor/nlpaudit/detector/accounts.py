"""These functions list, clear and forget the accounts that a workspace's detector has seen."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from nlpaudit.detector import files
from nlpaudit.detector.holdings import best_within_reach
from nlpaudit.detector.judge import ALERTS
from nlpaudit.detector.restrictions import Restriction, read_restrictions, restrict
from nlpaudit.detector.result import DetectorStatus, WatchedAccount
from nlpaudit.detector.samples import SAMPLES
from nlpaudit.detector.watcher import EVERYONE, NEWCOMERS, POOLS, PROFILES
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
from nlpaudit_detectors.monitor import AlertState
from nlpaudit_detectors.sequential import SequentialTest
from nlpaudit_detectors.watching import GROUP, Norms, Profile

State = TypeVar("State")

DRIFTED = (
    "Traffic has drifted: honest accounts are flagged more often than was calibrated for. Run "
    "`audit train-detector --recalibrate --data LOG` on a recent log."
)


class Summary(NamedTuple):
    """This is what a report says of all accounts."""

    accounts: list[WatchedAccount]
    group: list[str]
    """These small accounts are on watch together."""
    drifted: bool


@dataclass(frozen=True)
class Seen:
    """This is all that a guard, or a replay, has made of the accounts."""

    alerts: Mapping[str, AlertState]
    profiles: Mapping[str, Profile]
    pools: Mapping[str, SequentialTest]
    norms: Norms | None
    working: Sequence[KnownCopy]
    """These are the working copies that simulated thieves have made."""
    restrictions: Mapping[str, Restriction] = field(default_factory=dict)

    def account(self, name: str) -> WatchedAccount:
        """Describe one account. An account with no states has sent nothing."""
        alert = self.alerts.get(name, AlertState())
        profile = self.profiles.get(name, Profile())
        reasons = []
        if self.norms:
            copy_queries = queries_for_the_best(self.working)
            reasons = profile.reasons(self.norms, copy_queries, self._has_fired(NEWCOMERS))
        copy = best_within_reach(alert.queries, alert.nonsense, self.working)
        restriction = self.restrictions.get(name)
        return WatchedAccount(
            could_hold=copy.quality if copy else None,
            account=name,
            queries=alert.queries,
            flagged=alert.flagged,
            nonsense=alert.nonsense,
            alert_at=alert.alert_at or None,
            alert_time=moment(alert.alert_time) if alert.alert_time else None,
            watch=reasons,
            watch_at=profile.first_fired_at,
            restriction=str(restriction) if restriction else None,
        )

    def summary(self) -> Summary:
        """Rank the accounts by the copy that each could hold, then alerts, then their size."""

        def rank(account: WatchedAccount) -> tuple[float, bool, int]:
            lead = account.could_hold.lead if account.could_hold else 0.0
            return -lead, not account.alert_at, -account.queries

        names = dict.fromkeys([*self.alerts, *self.restrictions])
        accounts = sorted((self.account(name) for name in names), key=rank)
        group = [account.account for account in accounts if GROUP in account.watch]
        return Summary(accounts, group, drifted=self._has_fired(EVERYONE))

    def _has_fired(self, pool: str) -> bool:
        return pool in self.pools and bool(self.pools[pool].fired_at)


def read_seen(workspace: Workspace) -> Seen:
    """Read what the workspace's guards have stored."""
    norms = files.read_detector(workspace).norms
    accepted = files.read_detector_policy(workspace).accepted
    profiles = read_states(workspace, PROFILES)
    return Seen(
        alerts=read_states(workspace, ALERTS),
        profiles={name: profile for name, profile in profiles.items() if name not in accepted},
        pools=read_states(workspace, POOLS),
        norms=norms,
        working=working_copies(workspace),
        restrictions=read_restrictions(workspace).accounts,
    )


def read_states(workspace: Workspace, kind: Kind[State, Any]) -> dict[str, State]:
    """Read every account's state of one kind. A damaged state is left out, as in the guard."""
    states = {}
    with _transaction(workspace, write=False) as execute:
        for account, stored in stored_states(execute, kind.name).items():
            with suppress(*DAMAGE):
                states[account] = kind.decode(stored)
    return states


def status(workspace: Workspace, watermark_is_off: bool = False) -> DetectorStatus:
    """Report the policy and the accounts. The watermark's kill switch also stops decoys."""
    stored = files.read_detector(workspace)
    policy = files.read_detector_policy(workspace)
    summary = read_seen(workspace).summary()
    notices = []
    if policy.on_flag == "decoy" and watermark_is_off:
        notices.append("No decoys are given while the watermark is off.")
    if not stored.norms:
        notices.append("To put accounts on watch, run `audit train-detector` again.")
    if summary.drifted:
        notices.append(DRIFTED)
    return DetectorStatus(
        model=stored.model,
        calibration=stored.calibration,
        policy={
            "on_flag": policy.on_flag,
            "scope": policy.scope,
            "act_on_watch": policy.act_on_watch,
            "samples": policy.samples,
            "allowed": sorted(policy.allowed),
            "accepted": sorted(policy.accepted),
            **asdict(policy.sensitivity),
        },
        accounts=summary.accounts,
        group=summary.group,
        drifted=summary.drifted,
        notices=notices,
    )


def unknown_accounts(workspace: Workspace, accounts: Sequence[str]) -> set[str]:
    """Return those names of which the detector has no record, as they may be mistyped.

    Accepting an account erases its states, and an allowed account never has any. So a name in the
    policy counts as a record.
    """
    policy = files.read_detector_policy(workspace)
    recorded = read_states(workspace, ALERTS).keys() | policy.accepted | policy.allowed
    return set(accounts) - recorded


def clear(workspace: Workspace, accounts: Sequence[str], group: bool = False) -> None:
    """End the alerts, watches and restrictions of these accounts, and with `group`, the group's.

    With no accounts and no `group`, end every alert and watch, and leave the restrictions.
    """
    everyone = not accounts and not group
    restricted = set(read_restrictions(workspace).accounts)
    may_lack_states = set(restricted)
    # An account can be restricted, and so cleared, in a workspace that has no detector.
    if not accounts or not restricted.issuperset(accounts):
        files.read_detector(workspace)
        may_lack_states |= files.read_detector_policy(workspace).accepted
    if group:
        accounts = [*accounts, *status(workspace).group]

    sampled = read_states(workspace, SAMPLES)
    with _transaction(workspace) as execute:
        names = list(stored_states(execute, ALERTS.name)) if everyone else accounts
        for account in names:
            dropped = 0
            for kind_name in (ALERTS.name, PROFILES.name, SAMPLES.name):
                dropped += drop_states(execute, account, kind_name)
            if not dropped and account not in may_lack_states:
                raise InputError(
                    f"The detector has no record of {account!r}. See `audit detector status`."
                )
    if group or everyone:
        restart_pools(workspace)
    lifted = restricted.intersection(accounts)
    if lifted:
        restrict(workspace, dict.fromkeys(lifted, None))
    if sampled.keys() & set(names):
        _scrub(workspace)


def accept(workspace: Workspace, accounts: Sequence[str]) -> None:
    """Clear these accounts, and put them on watch no more."""
    clear(workspace, accounts)
    files.change_detector_policy(
        workspace, lambda policy: replace(policy, accepted=policy.accepted.union(accounts))
    )


def restart_pools(workspace: Workspace) -> None:
    """Start the tests for a group and for drift anew."""
    with _transaction(workspace) as execute:
        for name in (NEWCOMERS, EVERYONE):
            drop_states(execute, name, POOLS.name)


def standing_alerts(workspace: Workspace) -> str | None:
    """Return a reminder of any alerts. It never raises, as it comes beside some other result."""
    try:
        alerts = [state for state in read_states(workspace, ALERTS).values() if state.alert_at]
    except AuditError:
        return None
    if not alerts:
        return None
    return f"{len(alerts):,} account(s) stay under alert until `audit detector clear`."


def forget(workspace: Workspace, accounts: Sequence[str], before: float | None = None) -> list[str]:
    """Erase what is kept of those accounts' text, and with `before`, any older samples.

    An alert, a watch and what an account has used of its limits all stay, or a thief could ask to
    be forgotten. Return the accounts that stay under alert or on watch.
    """
    alerts = read_states(workspace, ALERTS)
    profiles = read_states(workspace, PROFILES)
    with_old_samples = [
        account
        for account, samples in read_states(workspace, SAMPLES).items()
        if before is not None and any(sample.time < before for sample in samples)
    ]
    suspects = []
    with _transaction(workspace) as execute:
        for account in accounts:
            alert = alerts.get(account, AlertState())
            profile = profiles.get(account, Profile())
            drop_all_but(execute, account, ALLOWANCES)
            if alert.alert_at or profile.first_fired_at:
                put_state(execute, ALERTS, account, alert._replace(recent_tokens=b""))
                put_state(execute, PROFILES, account, replace(profile, sketches=b""))
                suspects.append(account)
        for account in with_old_samples:
            drop_states(execute, account, SAMPLES.name)
    if with_old_samples or accounts:
        _scrub(workspace)
    return suspects


def moment(seconds: float) -> str:
    """Write a time, given in seconds since 1970, in ISO 8601."""
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _scrub(workspace: Workspace) -> None:
    """Remove deleted rows from the database's files too."""
    with closing(open_states(workspace)) as database:
        database.scrub()


@contextmanager
def _transaction(workspace: Workspace, write: bool = True) -> Iterator[Execute]:
    with closing(open_states(workspace)) as database:
        database.create()
        with database.transaction(write) as execute:
            yield execute
