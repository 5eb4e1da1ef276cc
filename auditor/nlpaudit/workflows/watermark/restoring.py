"""Carrying on after a ledger has lost records, without accusing anyone on what is left."""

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
from nlpaudit.workflows.watermark import manage
from nlpaudit_watermark.history import split_at_holes, stopped_keys


def restore(
    workspace: Workspace, path: Path | None, at: datetime | None, progress: Progress
) -> tuple[int, str]:
    """Gives the number of records that can still be tested, and the new key's id."""
    key_ids = list(files.read_policy(workspace).rates)
    if at is not None and not 0 < at.timestamp() <= time.time():
        raise InputError("--at is when the ledger was put back. Give a time in the past.")
    at_ns = None if at is None else int(at.timestamp()) * 10**9
    source = closing(_backup(workspace, path, key_ids)) if path else nullcontext()
    with source as backup, open_ledger(workspace) as ledger:
        with files.lock(workspace):
            _set_aside_if_damaged(workspace, ledger, progress)
            ledger.database.create()
            if not ledger.restore(key_ids, backup, at_ns) and path:
                progress.notice(
                    f"The ledger already held {path}'s records, and keeps its later ones. If it "
                    "was itself put back from a snapshot, run this again with no file."
                )
        with ledger.reading() as entries:
            (sound, _), stopped = split_at_holes(entries), stopped_keys(entries)
    # The environment can hold further keys that have drawn before.
    while key_ids[-1] in stopped:
        try:
            key_ids = list(manage.rotate(workspace).rates)
        except InputError as error:
            raise InputError(f"The ledger is safe, and marks wait for a new key. {error}") from None
    return len(sound), key_ids[-1]


def _backup(workspace: Workspace, path: Path, key_ids: list[str]) -> Ledger:
    path, own = path / files.LEDGER if path.is_dir() else path, workspace.root / files.LEDGER
    if path.exists() and own.exists() and path.samefile(own):
        raise InputError(f"{path} is this workspace's own ledger. Give a backup, or no file.")
    backup = Ledger(path)
    try:
        backup.database.inspect()
        with backup.reading() as entries:
            foreign = entries.latest() and not any(map(entries.has_key, key_ids))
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
                split_at_holes(entries)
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
