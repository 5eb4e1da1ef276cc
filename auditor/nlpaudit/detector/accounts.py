"""These functions list, clear and forget the accounts that a workspace's detector has seen."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from nlpaudit.detector import files
from nlpaudit.detector.alerts import FLEET_ALERTS, AlertsByModel, alerting_models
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
    Kind,
    decoded_states,
    drop_all_but,
    drop_states,
    open_states,
    put_state,
    states_transaction,
    stored_states,
)
from nlpaudit.storage.fleet import Fleet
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
class StoredAlerts:
    """These are each account's alert tests, on this model and on the others of its fleet."""

    by_account: Mapping[str, AlertsByModel]
    model: str
    """This model's tests are under this name."""

    @property
    def own(self) -> dict[str, AlertState]:
        """This holds the test of each account that has queried this model."""
        return {
            account: tests[self.model]
            for account, tests in self.by_account.items()
            if self.model in tests
        }

    @property
    def raised_elsewhere(self) -> dict[str, list[str]]:
        """This lists the other models that have raised an alert, for each account that has one."""
        raised = {}
        for account, tests in self.by_account.items():
            others = [model for model in alerting_models(tests) if model != self.model]
            if others:
                raised[account] = others
        return raised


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
    alerted_by: Mapping[str, list[str]] = field(default_factory=dict)
    """These are the other models of the fleet that have raised an alert on each account."""

    @property
    def names(self) -> list[str]:
        """These are the accounts of which anything is known."""
        return list(dict.fromkeys([*self.alerts, *self.alerted_by, *self.restrictions]))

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
            alerted_by=self.alerted_by.get(name, []),
        )

    def summary(self) -> Summary:
        """Rank the accounts by the copy that each could hold, then alerts, then their size."""

        def rank(account: WatchedAccount) -> tuple[float, bool, int]:
            lead = account.could_hold.lead if account.could_hold else 0.0
            return -lead, not account.under_alert, -account.queries

        accounts = sorted((self.account(name) for name in self.names), key=rank)
        group = [account.account for account in accounts if GROUP in account.watch]
        return Summary(accounts, group, drifted=self._has_fired(EVERYONE))

    def _has_fired(self, pool: str) -> bool:
        return pool in self.pools and bool(self.pools[pool].fired_at)


def read_seen(workspace: Workspace) -> Seen:
    """Read what the workspace's guards have stored."""
    norms = files.read_detector(workspace).norms
    accepted = files.read_detector_policy(workspace).accepted
    profiles = read_states(workspace, PROFILES)
    alerts = read_alerts(workspace)
    return Seen(
        alerts=alerts.own,
        profiles={name: profile for name, profile in profiles.items() if name not in accepted},
        pools=read_states(workspace, POOLS),
        norms=norms,
        working=working_copies(workspace),
        restrictions=read_restrictions(workspace).accounts,
        alerted_by=alerts.raised_elsewhere,
    )


def read_states(holder: Workspace | Fleet, kind: Kind[State, Any]) -> dict[str, State]:
    """Read every account's state of one kind. A damaged state is left out, as in the guard."""
    with states_transaction(holder, write=False) as execute:
        return decoded_states(execute, kind)


def read_alerts(workspace: Workspace) -> StoredAlerts:
    """Read the accounts' alert tests, from the fleet if the workspace is in one."""
    fleet = workspace.fleet()
    if fleet:
        return StoredAlerts(read_states(fleet, FLEET_ALERTS), fleet.model)
    own = read_states(workspace, ALERTS)
    return StoredAlerts({account: {"": test} for account, test in own.items()}, model="")


def status(workspace: Workspace, watermark_is_off: bool = False) -> DetectorStatus:
    """Report the policy and the accounts. The watermark's kill switch also stops decoys."""
    stored = files.read_detector(workspace)
    policy = files.read_detector_policy(workspace)
    summary = read_seen(workspace).summary()
    fleet = workspace.fleet()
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
        fleet=fleet.place if fleet else None,
        notices=notices,
    )


def unknown_accounts(workspace: Workspace, accounts: Sequence[str]) -> set[str]:
    """Return those names of which the detector has no record, as they may be mistyped.

    Accepting an account erases its states, and an allowed account never has any. So a name in the
    policy counts as a record.
    """
    policy = files.read_detector_policy(workspace)
    recorded = read_alerts(workspace).by_account.keys() | policy.accepted | policy.allowed
    return set(accounts) - recorded


def clear(workspace: Workspace, accounts: Sequence[str], group: bool = False) -> None:
    """End the alerts, watches and restrictions of these accounts, and with `group`, the group's.

    With no accounts and no `group`, end every alert and watch, and leave the restrictions. In a
    fleet, alerts and restrictions end on every model, and watches on this one.
    """
    everyone = not accounts and not group
    restricted = set(read_restrictions(workspace).accounts)
    may_lack_states = set(restricted)
    fleet = workspace.fleet()
    if fleet:
        may_lack_states |= read_states(fleet, FLEET_ALERTS).keys()
    # An account can be restricted, and so cleared, in a workspace that has no detector.
    if not accounts or not may_lack_states.issuperset(accounts):
        files.read_detector(workspace)
        may_lack_states |= files.read_detector_policy(workspace).accepted
    if group:
        accounts = [*accounts, *status(workspace).group]

    sampled = read_states(workspace, SAMPLES)
    with states_transaction(workspace) as execute:
        names = list(accounts)
        if everyone:
            names = [*stored_states(execute, ALERTS.name), *stored_states(execute, PROFILES.name)]
            names = list(dict.fromkeys(names))
        for account in names:
            dropped = 0
            for kind_name in (ALERTS.name, PROFILES.name, SAMPLES.name):
                dropped += drop_states(execute, account, kind_name)
            if not dropped and account not in may_lack_states:
                raise InputError(
                    f"The detector has no record of {account!r}. See `audit detector status`."
                )
    if fleet:
        with states_transaction(fleet) as execute:
            released = list(stored_states(execute, FLEET_ALERTS.name)) if everyone else accounts
            for account in released:
                drop_states(execute, account, FLEET_ALERTS.name)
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
    with states_transaction(workspace) as execute:
        for name in (NEWCOMERS, EVERYONE):
            drop_states(execute, name, POOLS.name)


def standing_alerts(workspace: Workspace) -> str | None:
    """Return a reminder of any alerts. It never raises, as it comes beside some other result."""
    try:
        all_tests = read_alerts(workspace).by_account.values()
        alerts = [tests for tests in all_tests if alerting_models(tests)]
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
    fleet = workspace.fleet()
    alerts = read_states(workspace, ALERTS)
    profiles = read_states(workspace, PROFILES)
    with_old_samples = [
        account
        for account, samples in read_states(workspace, SAMPLES).items()
        if before is not None and any(sample.time < before for sample in samples)
    ]
    suspects = []
    with states_transaction(workspace) as execute:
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
    if fleet and accounts:
        under_alert = _forget_in_fleet(fleet, accounts)
        return [account for account in accounts if account in {*suspects, *under_alert}]
    return suspects


def _forget_in_fleet(fleet: Fleet, accounts: Sequence[str]) -> list[str]:
    """Erase the digests of these accounts' queries to this model. Return those under alert."""
    under_alert = []
    with states_transaction(fleet) as execute:
        stored = decoded_states(execute, FLEET_ALERTS)
        for account in accounts:
            tests = dict(stored.get(account, {}))
            own_test = tests.pop(fleet.model, AlertState())
            if own_test.alert_at:
                tests[fleet.model] = own_test._replace(recent_tokens=b"")
            drop_states(execute, account, FLEET_ALERTS.name)
            if tests:
                put_state(execute, FLEET_ALERTS, account, tests)
            if alerting_models(tests):
                under_alert.append(account)
    _scrub(fleet)
    return under_alert


def moment(seconds: float) -> str:
    """Write a time, given in seconds since 1970, in ISO 8601."""
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _scrub(holder: Workspace | Fleet) -> None:
    """Remove deleted rows from the database's files too."""
    with closing(open_states(holder)) as database:
        database.scrub()
