"""Brings a backup into the ledger, in the place of one that is damaged or lost."""

import time
from contextlib import closing, nullcontext
from datetime import datetime
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.guarding.databases import open_ledger
from nlpaudit.progress import Progress
from nlpaudit.storage import watermark_files as files
from nlpaudit.storage.database.base import DamagedError, DatabaseError
from nlpaudit.storage.ledger import Ledger
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.ledger import HOLE


def restore(
    workspace: Workspace, path: Path | None, at: datetime | None, progress: Progress
) -> int:
    """Leave a working ledger with the backup's records in it, and count all that it holds.

    `at` is when a ledger of release 0.1 was put back. Its later records are never tested.
    """
    key_ids = list(files.read_policy(workspace).rates)
    if at is not None and not 0 < at.timestamp() <= time.time():
        raise InputError("--at is when the ledger was put back. Give a time in the past.")
    source = closing(_backup(workspace, path, key_ids)) if path else nullcontext()
    with source as backup, open_ledger(workspace) as ledger, files.lock(workspace):
        _set_aside_if_damaged(workspace, ledger, progress)
        ledger.database.create()
        if backup:
            ledger.merge(backup)
        with ledger.writing() as entries:
            if at is not None:
                at_ns = int(at.timestamp()) * 10**9
                for key_id in key_ids:
                    entries.note(HOLE, key_id, entries.last_time(at_ns), at_ns)
            return entries.kinds().total()


def _backup(workspace: Workspace, path: Path, key_ids: list[str]) -> Ledger:
    path, own = path / files.LEDGER if path.is_dir() else path, workspace.root / files.LEDGER
    if path.exists() and own.exists() and path.samefile(own):
        raise InputError(f"{path} is this workspace's own ledger. Give a backup, or no file.")
    backup = Ledger(path)
    try:
        backup.database.inspect()
        with backup.reading() as entries:
            foreign = entries.kinds() and not any(map(entries.has_key, key_ids))
    except DatabaseError as error:
        raise InputError(f"Cannot restore {error.problem}. Give another backup.") from error
    if foreign:
        backup.close()
        raise InputError(f"{path} has no record under this workspace's keys. Give its own backup.")
    return backup


def _set_aside_if_damaged(workspace: Workspace, ledger: Ledger, progress: Progress) -> None:
    """With its log, which SQLite would otherwise apply to the new file."""
    if workspace.ledger_url:
        return
    local = workspace.root / files.LEDGER
    if local.exists():
        try:
            ledger.database.inspect()
            with ledger.reading() as entries:
                entries.records()
                entries.accounts()
        except DamagedError:
            ledger.close()
        else:
            return
    aside = local.with_name(f"ledger-damaged-{time.time_ns()}.sqlite")
    parts = [end for end in ("", "-wal", "-shm") if Path(f"{local}{end}").exists()]
    for end in parts:
        Path(f"{local}{end}").rename(f"{aside}{end}")
    if parts:
        progress.notice(
            f"What was left of the ledger is now {aside}*. Delete it when you like: `forget` does "
            "not reach it."
        )
