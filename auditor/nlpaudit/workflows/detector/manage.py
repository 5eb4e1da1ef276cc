"""Running a detector day to day: its policy, and the accounts that it watches."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime

from nlpaudit import detector_files as files
from nlpaudit.errors import InputError
from nlpaudit.guarding.account_states import drop_states, open_states, stored_states
from nlpaudit.guarding.databases import database_errors
from nlpaudit.guarding.screen import WATCHES
from nlpaudit.report.detector import DetectorStatus, WatchedAccount
from nlpaudit.workspace import Workspace
from nlpaudit_detectors.monitor import Watch
from nlpaudit_watermark.database import Execute


def status(workspace: Workspace) -> DetectorStatus:
    stored, policy = files.read_detector(workspace), files.read_detector_policy(workspace)
    with _states(workspace, write=False) as execute:
        watches = {k: Watch.from_bytes(v) for k, v in stored_states(execute, WATCHES).items()}
    settings = {"on_flag": policy.on_flag, "scope": policy.scope, "allowed": sorted(policy.allowed)}
    return DetectorStatus(
        model=stored.model,
        calibration=stored.calibration,
        policy=settings | asdict(policy.sensitivity),
        accounts=watched(watches),
    )


def clear(workspace: Workspace, accounts: Sequence[str]) -> None:
    """Ends their alerts, and starts their tests anew."""
    files.read_detector(workspace)
    with _states(workspace) as execute:
        for account in accounts:
            if not drop_states(execute, account, WATCHES):
                raise InputError(
                    f"No account {account!r} is being watched. `audit detector status` lists them."
                )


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
    with database_errors(workspace), closing(open_states(workspace)) as database:
        database.create()
        with database.transaction(write) as execute:
            yield execute
