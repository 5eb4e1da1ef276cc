"""The workspace's databases, as commands and a starting server meet them."""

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
    read_policy(workspace)
    with closing(Ledger(workspace.database(LEDGER))) as ledger:
        yield ledger


@contextmanager
def open_evidence(workspace: Workspace) -> Iterator[Ledger]:
    """Open the ledger for a command that tests, copies or adds to it. Refuse a damaged one."""
    with open_ledger(workspace) as ledger:
        ledger.database.inspect()
        yield ledger


def known_accounts(entries: Entries, given: Sequence[str], or_erased: bool = False) -> list[str]:
    """Commas separate names, unless an account has them in its own."""
    known = {account.name for account in entries.accounts()}
    if or_erased:
        erased, parts = entries.erasures(), [n for text in given for n in text.split(",")]
        tried = [*given, *parts, *map(str.strip, parts)]
        known |= {name for name in tried if Erasure.digest(name) in erased}
    names = [n for text in given for n in ([text] if text in known else text.split(","))]
    names = [name if name in known else name.strip() for name in names]
    for name in names:
        if name not in known:
            raise InputError(
                f"The ledger has no account {name!r}. `audit watermark status --json` lists them."
            )
    return names


def open_databases(workspace: Workspace, progress: Progress) -> None:
    """Fails now, while someone is watching. Later a failure only makes true answers go out."""
    with closing(Ledger(workspace.database(LEDGER))) as ledger:
        if workspace.ledger_url:
            ledger.database.create()
            open_states(workspace).create()
            if workspace.is_writable():
                with lock(workspace):
                    _move_in(workspace, ledger, progress)
                    _move_states(workspace)
                    workspace.remember_ledger()
            elif (workspace.root / LEDGER).exists():
                raise InputError(
                    f"{workspace.root} is read-only and has its own {LEDGER}, whose marks would be "
                    "lost. Run `audit serve --ledger URL` once where it can be written."
                )
        if (workspace.root / POLICY).exists():
            with ledger.writing():
                pass


def _move_in(workspace: Workspace, ledger: Ledger, progress: Progress) -> None:
    """Marks that were served from the workspace's own ledger must go on being replayed."""
    local = workspace.root / LEDGER
    if not local.exists():
        return
    with closing(Ledger(local)) as earlier:
        added = ledger.merge(earlier)
    # The last connection to close removes the log.
    if local.with_name(f"{LEDGER}-wal").exists():
        raise InputError(f"Another process is using {local}. Stop it, and start this one again.")
    old = local.rename(local.with_name(f"ledger-before-{time.time_ns() // 10**9}.sqlite"))
    progress.notice(
        f"Copied {added:,} record(s) to {ledger.database.name}. The old ledger is now {old}. "
        "Delete it when you like: `forget` does not reach it."
    )


def _move_states(workspace: Workspace) -> None:
    """Copy account states to PostgreSQL, so that alerts survive the move."""
    local = workspace.root / STATES
    if local.exists():
        earlier = open_states(Workspace(workspace.root))
        with closing(earlier), closing(open_states(workspace)) as shared:
            copy_states(earlier, shared)
        local.unlink()
