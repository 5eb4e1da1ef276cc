"""The accounts that a workspace's detector watches: listing, clearing and forgetting them."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime

from nlpaudit.errors import AuditError, InputError
from nlpaudit.guarding.account_states import drop_states, open_states, stored_states
from nlpaudit.guarding.screen import WATCHES
from nlpaudit.report.detector import DetectorStatus, WatchedAccount
from nlpaudit.storage import detector_files as files
from nlpaudit.storage.database.base import Execute
from nlpaudit.storage.watermark_files import find_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit_detectors.monitor import Watch


def status(workspace: Workspace) -> DetectorStatus:
    stored, policy = files.read_detector(workspace), files.read_detector_policy(workspace)
    with _states(workspace, write=False) as execute:
        watches = {k: _watch(v) for k, v in stored_states(execute, WATCHES).items()}
    marking = find_policy(workspace)
    off = marking is not None and marking.mode == "off"
    settings = {"on_flag": policy.on_flag, "scope": policy.scope, "allowed": sorted(policy.allowed)}
    return DetectorStatus(
        model=stored.model,
        calibration=stored.calibration,
        policy=settings | asdict(policy.sensitivity),
        accounts=watched(watches),
        notices=["No decoys are given while the watermark is off."]
        * (off and policy.on_flag == "decoy"),
    )


def clear(workspace: Workspace, accounts: Sequence[str]) -> None:
    """Ends their alerts, and starts their tests anew. With no accounts, everyone's."""
    files.read_detector(workspace)
    with _states(workspace) as execute:
        for account in accounts or stored_states(execute, WATCHES):
            if not drop_states(execute, account, WATCHES):
                raise InputError(
                    f"No account {account!r} is being watched. `audit detector status` lists them."
                )


def standing_alerts(workspace: Workspace) -> str | None:
    """A reminder, or None. Never an error, as it comes beside some other result."""
    try:
        count = sum(bool(account.alert_at) for account in status(workspace).accounts)
    except AuditError:
        return None
    return f"{count:,} account(s) stay under alert until `audit detector clear`." if count else None


def forget(workspace: Workspace, accounts: Sequence[str]) -> None:
    with _states(workspace) as execute:
        for account in accounts:
            drop_states(execute, account)


def watched(watches: Mapping[str, Watch]) -> list[WatchedAccount]:
    """Those under alert first, then the most flagged."""
    order = sorted(watches.items(), key=lambda item: (not item[1].alert_at, -item[1].flagged))
    return [
        WatchedAccount(
            account=name,
            queries=watch.queries,
            flagged=watch.flagged,
            nonsense=watch.nonsense,
            alert_at=watch.alert_at or None,
            alert_time=datetime.fromtimestamp(watch.alert_time, UTC).isoformat()
            if watch.alert_time
            else None,
        )
        for name, watch in order
    ]


@contextmanager
def _states(workspace: Workspace, write: bool = True) -> Iterator[Execute]:
    with closing(open_states(workspace)) as database:
        database.create()
        with database.transaction(write) as execute:
            yield execute


def _watch(stored: bytes) -> Watch:
    """A damaged one starts anew, as it does in the guard."""
    try:
        return Watch.from_bytes(stored)
    except (struct.error, TypeError):
        return Watch()
