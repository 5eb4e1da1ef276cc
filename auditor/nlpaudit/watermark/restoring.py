"""Mends a workspace whose ledger, keys or settings are damaged or lost."""

import time
from contextlib import closing, nullcontext
from datetime import datetime
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.storage.database.base import DamagedError, DatabaseError
from nlpaudit.storage.files import set_aside
from nlpaudit.storage.merging import parsed_file
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files
from nlpaudit.watermark.backup import files_in, put_back
from nlpaudit.watermark.databases import open_ledger
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.signature.files import SEMANTIC
from nlpaudit_watermark.marks.ledger import Loss
from nlpaudit_watermark.marks.rules import Rules


def restore(
    workspace: Workspace, path: Path | None, at: datetime | None, progress: Progress
) -> int:
    """Leave a working ledger with the backup's records in it, and count all that it holds.

    `at` is when a ledger of release 0.1 was put back. Its later records are never tested.
    """
    if at is not None and not 0 < at.timestamp() <= time.time():
        raise InputError("--at is when the ledger was put back. Give a time in the past.")
    source = closing(_opened(workspace, path)) if path else nullcontext()
    with source as backup, files.lock(workspace):
        if backup and (saved := files_in(backup)):
            put_back(workspace, saved, progress)
        elif parsed_file(workspace.root / files.POLICY) is None:
            _remake_policy(workspace, progress)
        key_ids = list(files.read_policy(workspace).rates)
        if backup:
            _check_its_own(backup, key_ids)
        with open_ledger(workspace) as ledger:
            _set_aside_if_damaged(workspace, ledger, progress)
            ledger.database.create()
            if backup:
                ledger.merge(backup)
            with ledger.writing() as entries:
                if at is not None:
                    at_ns = int(at.timestamp()) * 10**9
                    for key_id in key_ids:
                        entries.add_loss(Loss(key_id, entries.last_time(at_ns), at_ns))
                return entries.kinds().total()


def _remake_policy(workspace: Workspace, progress: Progress) -> None:
    """Make a policy under which every key and signature that is left can be tested."""
    keys = {key.id: 0.0 for key in (*files.environment_keys(), *files.file_keys(workspace))}
    if not keys:
        raise InputError(
            f"{workspace.root} has neither {files.POLICY} nor a key. Give the file that `audit "
            f"watermark backup` wrote, or put {files.KEYS} back."
        )
    has_signature = (workspace.root / SEMANTIC).exists()
    policy = files.Policy(mode="off", rates=keys, rules=Rules(), semantic_from=int(has_signature))
    if (damaged := workspace.root / files.POLICY).exists():
        set_aside(damaged)
    files.write_policy(workspace, policy)
    progress.notice(
        f"Remade {files.POLICY} from {len(keys)} key(s), so suspects can be tested. Its rules and "
        "limits are lost, so the watermark is off: run `audit protect` with your limits, set your "
        "rules, and then run `audit watermark on`."
    )


def _opened(workspace: Workspace, path: Path) -> Ledger:
    path = path / files.LEDGER if path.is_dir() else path
    own = workspace.root / files.LEDGER
    if path.exists() and own.exists() and path.samefile(own):
        raise InputError(f"{path} is this workspace's own ledger. Give a backup, or no file.")
    backup = Ledger(path)
    try:
        backup.database.inspect()
    except DatabaseError as error:
        raise InputError(f"Cannot restore {error.problem}. Give another backup.") from error
    return backup


def _check_its_own(backup: Ledger, key_ids: list[str]) -> None:
    with backup.reading() as entries:
        if entries.kinds() and not any(map(entries.has_key, key_ids)):
            name = backup.database.name
            raise InputError(f"{name} has no record under this workspace's keys. Give its own.")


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
