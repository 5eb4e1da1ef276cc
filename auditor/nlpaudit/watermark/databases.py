"""This module opens the workspace's databases, for a command or for a server that starts."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.storage.account_states import STATES, copy_states, open_states
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import LEDGER, POLICY, lock, read_policy
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit_watermark.marks.ledger import Entries, Erasure


@contextmanager
def open_ledger(workspace: Workspace) -> Iterator[Ledger]:
    """Open the ledger, and refuse a workspace that has no watermark."""
    read_policy(workspace)
    with closing(Ledger(workspace.database(LEDGER))) as ledger:
        yield ledger


@contextmanager
def open_evidence(workspace: Workspace) -> Iterator[Ledger]:
    """Open the ledger for a command that tests, copies or adds to it. Refuse a damaged one."""
    with open_ledger(workspace) as ledger:
        ledger.database.check_integrity()
        yield ledger


def account_names(
    entries: Entries, arguments: Sequence[str], allow_erased: bool = False
) -> list[str]:
    """Turn the values of `--account` into names, and refuse a name that the ledger lacks.

    Commas separate names, and spaces around a name are dropped, unless the ledger has an account
    whose name includes them.
    """
    in_ledger = {account.name for account in entries.accounts()}
    if allow_erased:
        # Only a digest of an erased name is left, so each way to read the arguments is tried.
        erasures = entries.erasures()
        parts = [part for argument in arguments for part in argument.split(",")]
        candidates = [*arguments, *parts, *map(str.strip, parts)]
        in_ledger |= {name for name in candidates if Erasure.digest(name) in erasures}

    names = []
    for argument in arguments:
        parts = [argument] if argument in in_ledger else argument.split(",")
        for part in parts:
            name = part if part in in_ledger else part.strip()
            if name not in in_ledger:
                raise InputError(
                    f"The ledger has no account {name!r}. `audit watermark status --json` lists "
                    "them."
                )
            names.append(name)
    return names


def open_databases(workspace: Workspace, progress: Progress) -> None:
    """Get the databases ready for a server, and move local data to PostgreSQL if it is in use.

    A database that does not work raises here, while someone is watching the server start. Once it
    is serving, a failure only makes true answers go out.
    """
    with closing(Ledger(workspace.database(LEDGER))) as ledger:
        if workspace.ledger_url:
            ledger.database.create()
            open_states(workspace).create()
            if workspace.is_writable():
                with lock(workspace):
                    _move_ledger(workspace, ledger, progress)
                    _move_states(workspace)
                    workspace.remember_ledger()
            elif (workspace.root / LEDGER).exists():
                raise InputError(
                    f"{workspace.root} is read-only and has its own {LEDGER}, whose marks would be "
                    "lost. Run `audit serve --ledger URL` once where it can be written."
                )
        if (workspace.root / POLICY).exists():
            # An empty transaction shows that the ledger can be written.
            with ledger.writing():
                pass


def _move_ledger(workspace: Workspace, ledger: Ledger, progress: Progress) -> None:
    """Copy the local ledger to PostgreSQL, so that the marks in it go on being replayed."""
    local = workspace.root / LEDGER
    if not local.exists():
        return
    with closing(Ledger(local)) as local_ledger:
        added = ledger.merge(local_ledger)
    # SQLite removes its log when the last connection closes, so a log means that one is open.
    if local.with_name(f"{LEDGER}-wal").exists():
        raise InputError(f"Another process is using {local}. Stop it, and start this one again.")
    now_seconds = time.time_ns() // 10**9
    old = local.rename(local.with_name(f"ledger-before-{now_seconds}.sqlite"))
    progress.notice(
        f"Copied {added:,} record(s) to {ledger.database.name}. The old ledger is now {old}. "
        "Delete it when you like: `forget` does not reach it."
    )


def _move_states(workspace: Workspace) -> None:
    """Copy account states to PostgreSQL, so that alerts survive the move."""
    local = workspace.root / STATES
    if local.exists():
        local_states = open_states(Workspace(workspace.root))
        with closing(local_states), closing(open_states(workspace)) as shared_states:
            copy_states(local_states, shared_states)
        local.unlink()
