"""This module has a workspace join or leave a fleet, with its keys, blocks, usage and alerts."""

import platform
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from nlpaudit.detector.accounts import read_alerts
from nlpaudit.detector.alerts import FLEET_ALERTS
from nlpaudit.detector.judge import ALERTS
from nlpaudit.detector.restrictions import Restrictions, read_restrictions, restate_restrictions
from nlpaudit.errors import AuditError, InputError
from nlpaudit.progress import Progress
from nlpaudit.serve.access import ApiKey, is_account_name, read_keys
from nlpaudit.serve.allowances import USED_QUERIES, Usage, joined_usage
from nlpaudit.serve.settings import CUSTOMER, OPERATOR
from nlpaudit.storage.account_states import (
    Kind,
    decoded_states,
    drop_states,
    put_state,
    states_transaction,
    stored_states,
)
from nlpaudit.storage.fleet import Fleet, write_fleet
from nlpaudit.storage.merging import FLEET, RESTRICTIONS, Document, parsed_file
from nlpaudit.storage.parts import check_parts
from nlpaudit.storage.sharing import FleetSharing
from nlpaudit.storage.workspace import Workspace, is_postgres_url, without_password
from nlpaudit_detectors.monitor import AlertState

_PATIENCE_SECONDS = 10.0
"""Joining waits this long for the fleet's database."""
_MEMBERS: Kind[str, None] = Kind("member", bytes.decode, str.encode, lambda origin, _: origin)
"""Each model's name has a row of this kind, which says from which machine and folder it joined."""


@dataclass(frozen=True)
class _FleetSettings:
    """These are a fleet's keys and restrictions before a workspace joins it."""

    keys: list[ApiKey]
    restrictions: Restrictions
    restrictions_file: Document


@dataclass(frozen=True)
class _States:
    """These are the account states that a workspace takes with it, by account."""

    usage: dict[str, Usage]
    alerts: dict[str, AlertState]


def join(
    workspace: Workspace, place: str, name: str | None, dry_run: bool, progress: Progress
) -> Fleet:
    """Merge the workspace's accounts into the fleet at `place`, which is made if it is new.

    A join that was interrupted can be run again, and counts nothing twice.
    """
    current = workspace.fleet()
    fleet = Fleet(_checked_place(workspace, place), _model_name(workspace, name, current))
    if current and current.place == fleet.place and not fleet.is_missing:
        if current.model != fleet.model:
            raise InputError(f"This workspace has joined already, as {current.model!r}.")
        workspace.share_with_fleet()
        return fleet

    check_parts(workspace.root)
    # This raises if the workspace's own database is down, and so its keys may be out of date.
    workspace.share()
    theirs = _read_fleet_settings(fleet)
    own_keys = read_keys(workspace)
    _check_quotas(workspace, own_keys, theirs)
    for consequence in _consequences(own_keys, theirs):
        progress.notice(consequence)
    if dry_run:
        return fleet

    if fleet.folder:
        fleet.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        FleetSharing(workspace.root, fleet, _PATIENCE_SECONDS).database.create()
    _put_in_fleet(workspace, fleet, _read_states(workspace, progress))
    with workspace.changing():
        restrictions = _joined_restrictions(read_restrictions(workspace), theirs.restrictions)
        restate_restrictions(workspace, restrictions, theirs.restrictions_file)
        write_fleet(workspace.root, fleet)
    # The fleet holds these tests now. One left here would outlast its account's release.
    with states_transaction(workspace) as execute:
        for account in stored_states(execute, ALERTS.name):
            drop_states(execute, account, ALERTS.name)
    workspace.share_with_fleet()
    return fleet


def leave(workspace: Workspace, progress: Progress) -> None:
    """Stop sharing. The workspace keeps the keys, blocks and usage, and its own model's alerts."""
    if workspace.fleet() is None:
        raise InputError(f"{workspace.root} is in no fleet. Check --workspace.")
    states = _read_states(workspace, progress)
    with states_transaction(workspace) as execute:
        for account, alert in states.alerts.items():
            put_state(execute, ALERTS, account, alert)
        for account, usage in states.usage.items():
            put_state(execute, USED_QUERIES, account, usage)
    with workspace.changing():
        write_fleet(workspace.root, None)


def _checked_place(workspace: Workspace, place: str) -> str:
    """Give the place as it is stored, and refuse one that the model's servers could not use."""
    if "://" in place:
        if not is_postgres_url(place):
            raise InputError("Give a folder, or a URL such as postgresql://USER@HOST/DATABASE.")
        url = without_password(place)
        if url.partition("://")[2] != place.partition("://")[2]:
            raise InputError(
                "The URL is stored, so leave its password out. Put that in PGPASSWORD or ~/.pgpass."
            )
        return url
    if not place.strip():
        raise InputError("The place's name is empty. Give a folder or a PostgreSQL URL.")
    if workspace.ledger_url:
        raise InputError(
            "This workspace uses PostgreSQL, and its replicas could not reach a folder. Give the "
            "URL of an empty database, which all the models will share."
        )
    folder = Path(place).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder or a PostgreSQL URL.")
    return str(folder)


def _model_name(workspace: Workspace, name: str | None, current: Fleet | None) -> str:
    """Give `name`, or else the name that the model has, or else that of its workspace's folder."""
    if name is None and current:
        return current.model
    if name is None:
        root = workspace.root.resolve()
        name = root.parent.name if root.name == ".audit" else root.name
    if not is_account_name(name):
        raise InputError("Give --name a short name of printable characters, unpadded.")
    return name


def _read_fleet_settings(fleet: Fleet) -> _FleetSettings:
    """Fetch the fleet's files into a temporary folder, and read them there."""
    if fleet.is_missing:
        return _FleetSettings([], Restrictions(), {})
    with TemporaryDirectory(prefix="nlpaudit-") as folder:
        fetched = Workspace(Path(folder), is_scratch=True)
        with closing(FleetSharing(fetched.root, fleet, _PATIENCE_SECONDS)) as sharing:
            sharing.sync()
            if sharing.holds_a_models_settings():
                raise InputError(
                    f"{sharing.database.name} is one model's --ledger. Give the fleet a database "
                    "of its own, which can be on the same server."
                )
        restrictions_file = parsed_file(fetched.root / RESTRICTIONS) or {}
        return _FleetSettings(read_keys(fetched), read_restrictions(fetched), restrictions_file)


def _check_quotas(workspace: Workspace, own_keys: Sequence[ApiKey], theirs: _FleetSettings) -> None:
    """Refuse to choose between two different monthly quotas.

    The lower quota would cut some customers off, and the higher would expose a model. A side with
    neither a quota nor a key has no customers yet, and takes the other's.
    """
    own = read_restrictions(workspace)
    other = theirs.restrictions
    quotas = {
        restrictions.monthly_quota
        for restrictions, keys in ((own, own_keys), (other, theirs.keys))
        if restrictions.monthly_quota or keys
    }
    if len(quotas) > 1:
        raise InputError(
            f"A fleet has one monthly quota. This workspace's is {own.monthly_quota or 'off'}, and "
            f"the fleet's is {other.monthly_quota or 'off'}. Make them equal with `audit keys "
            "quota`, here or in a workspace that has joined, and join again."
        )


def _joined_restrictions(own: Restrictions, other: Restrictions) -> Restrictions:
    """Keep every block, throttle and vetting of both sides."""
    accounts = dict(other.accounts)
    for account, restriction in own.accounts.items():
        accounts[account] = restriction.stricter(accounts.get(account, restriction))
    vetted = sorted({*own.vetted, *other.vetted})
    return Restrictions(accounts, own.monthly_quota or other.monthly_quota, vetted)


def _consequences(own_keys: Sequence[ApiKey], theirs: _FleetSettings) -> list[str]:
    """Say what the joined keys will change for customers."""
    own_live = [key for key in own_keys if not key.revoked]
    their_live = [key for key in theirs.keys if not key.revoked]
    consequences = [
        f"This workspace has {len(own_live):,} live key(s), and the fleet has {len(their_live):,}. "
        "Once it has joined, each works on every model."
    ]
    own_customers = {key.account for key in own_live if key.role == CUSTOMER}
    on_both_sides = own_customers.intersection(key.account for key in their_live)
    if on_both_sides:
        consequences.append(
            "Each of these names is on both sides, and becomes one account with one count of "
            f"queries: {', '.join(map(repr, sorted(on_both_sides)))}."
        )
    needs_keys_here = any(key.role != OPERATOR for key in own_keys)
    needs_keys_there = any(key.role != OPERATOR for key in theirs.keys)
    if needs_keys_there and not needs_keys_here:
        consequences.append("This model has no keys of its own. Its callers will need one.")
    has_other_models = bool(theirs.restrictions_file)
    if needs_keys_here and has_other_models and not needs_keys_there:
        consequences.append("The fleet's other models have no keys. Their callers will need one.")
    return consequences


def _read_states(workspace: Workspace, progress: Progress) -> _States:
    """Read the usage, and this model's alerts, from where the workspace keeps them now."""
    current = workspace.fleet()
    try:
        with states_transaction(current or workspace, write=False) as execute:
            usage = decoded_states(execute, USED_QUERIES)
        alerts = read_alerts(workspace).own
    except AuditError as error:
        # A fleet that is gone for good must not hold its workspaces for good.
        if current is None:
            raise
        progress.caution(f"Usage and alerts stay behind in {current.place}. {error}")
        return _States({}, {})
    return _States(usage, alerts)


def _put_in_fleet(workspace: Workspace, fleet: Fleet, states: _States) -> None:
    """Claim the model's name in the fleet and add its states, in one transaction."""
    origin = f"{platform.node()}:{workspace.root.resolve()}"
    current = workspace.fleet()
    keeps_its_name = current is not None and current.model == fleet.model
    with states_transaction(fleet) as execute:
        earlier_origin = decoded_states(execute, _MEMBERS).get(fleet.model)
        if earlier_origin not in (None, origin) and not keeps_its_name:
            raise InputError(
                f"The fleet has a model named {fleet.model!r} already, from {earlier_origin}. Give "
                "this one another with --name."
            )
        put_state(execute, _MEMBERS, fleet.model, origin)

        # A workspace that has been in a fleet has other models' queries in its counts too.
        may_overlap = earlier_origin is not None or (workspace.root / FLEET).exists()
        fleet_usage = decoded_states(execute, USED_QUERIES)
        for account, usage in states.usage.items():
            total = joined_usage(usage, fleet_usage.get(account, Usage()), may_overlap)
            put_state(execute, USED_QUERIES, account, total)

        fleet_alerts = decoded_states(execute, FLEET_ALERTS)
        for account, alert in states.alerts.items():
            tests = fleet_alerts.get(account, {})
            # An alert that the fleet still holds from an earlier stay is not lifted by joining.
            if not tests.get(fleet.model, AlertState()).alert_at:
                put_state(execute, FLEET_ALERTS, account, {**tests, fleet.model: alert})
