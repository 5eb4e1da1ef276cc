"""`audit watermark restore` mends a workspace that has lost its ledger, keys or settings."""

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
    """Mend the workspace, add the backup at `path` if there is one, and count the ledger's records.

    `at` is the time at which an older copy of a ledger of release 0.1 was put back by hand. The
    records that release 0.1 wrote after that loss are never tested.
    """
    if at is not None and not 0 < at.timestamp() <= time.time():
        raise InputError("--at is when the ledger was put back. Give a time in the past.")
    source = closing(_open_backup(workspace, path)) if path else nullcontext()
    with source as backup, files.lock(workspace):
        saved_files = files_in(backup) if backup else {}
        if saved_files:
            put_back(workspace, saved_files, progress)
        elif parsed_file(workspace.root / files.POLICY) is None:
            _remake_policy(workspace, progress)
        key_ids = list(files.read_policy(workspace).rates)
        if backup:
            _check_same_keys(backup, key_ids)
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
    rates = {key.id: 0.0 for key in (*files.environment_keys(), *files.file_keys(workspace))}
    if not rates:
        raise InputError(
            f"{workspace.root} has neither {files.POLICY} nor a key. Give the file that `audit "
            f"watermark backup` wrote, or put {files.KEYS} back."
        )
    # If there is a signature, any key from the first on may have signed with it.
    semantic_from = 1 if (workspace.root / SEMANTIC).exists() else 0
    policy = files.Policy(mode="off", rates=rates, rules=Rules(), semantic_from=semantic_from)
    damaged = workspace.root / files.POLICY
    if damaged.exists():
        set_aside(damaged)
    files.write_policy(workspace, policy)
    progress.notice(
        f"Remade {files.POLICY} from {len(rates)} key(s), so suspects can be tested. Its rules "
        "and limits are lost, so the watermark is off: run `audit protect` with your limits, set "
        "your rules, and then run `audit watermark on`."
    )


def _open_backup(workspace: Workspace, path: Path) -> Ledger:
    """Open a backup file, or the ledger in a folder, and refuse one that is damaged."""
    if path.is_dir():
        path = path / files.LEDGER
    local = workspace.root / files.LEDGER
    if path.exists() and local.exists() and path.samefile(local):
        raise InputError(f"{path} is this workspace's own ledger. Give a backup, or no file.")
    backup = Ledger(path)
    try:
        backup.database.check_integrity()
    except DatabaseError as error:
        raise InputError(f"Cannot restore {error.problem}. Give another backup.") from error
    return backup


def _check_same_keys(backup: Ledger, key_ids: list[str]) -> None:
    """Refuse a backup that has records, but none under any of the workspace's keys."""
    with backup.reading() as entries:
        if entries.kinds() and not any(map(entries.has_key, key_ids)):
            name = backup.database.name
            raise InputError(
                f"{name} has no record under this workspace's keys. Give a backup of this "
                "workspace."
            )


def _set_aside_if_damaged(workspace: Workspace, ledger: Ledger, progress: Progress) -> None:
    """Move a damaged SQLite ledger out of the way, so that a new one can be made.

    Its log is moved too, even if the ledger itself is gone. SQLite would otherwise apply the old
    log to the new file.
    """
    if workspace.ledger_url:
        return
    local = workspace.root / files.LEDGER
    if local.exists():
        try:
            ledger.database.check_integrity()
            with ledger.reading() as entries:
                entries.records()
                entries.accounts()
        except DamagedError:
            ledger.close()
        else:
            return
    aside = local.with_name(f"ledger-damaged-{time.time_ns()}.sqlite")
    suffixes = [suffix for suffix in ("", "-wal", "-shm") if Path(f"{local}{suffix}").exists()]
    for suffix in suffixes:
        Path(f"{local}{suffix}").rename(f"{aside}{suffix}")
    if suffixes:
        progress.notice(
            f"What was left of the ledger is now {aside}*. Delete it when you like: `forget` does "
            "not reach it."
        )
