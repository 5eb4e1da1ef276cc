"""This module writes a backup of all that a verdict needs, and puts lost files back from one.

A backup is a copy of the ledger with one more table, which holds the workspace's files. So `audit
watermark merge` accepts a backup as it does any other ledger.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.storage.files import check_writable, set_aside, with_spare_room, write_file
from nlpaudit.storage.merging import API_KEYS, MERGED, RESTRICTIONS, merged, parsed, parsed_file
from nlpaudit.storage.sharing import SHARED
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files
from nlpaudit.watermark.databases import open_evidence
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.signature.files import SEMANTIC, SIGNER, read_semantic
from nlpaudit.watermark.weights.stamps import STAMPS

_TABLE = "workspace_files_1"
"""The number is the version of this table's format."""
_FILES = (STAMPS, *SHARED)
_REPORTS = re.compile(r"reports/(protect|scan|copies|(verify|compare)(/\w+)?)\.json")
"""A backup also holds these reports: what thieves can copy, and every verdict on a suspect."""


def backup(workspace: Workspace, path: Path) -> None:
    """Write the ledger, keys, settings and reports into a new SQLite file at `path`."""
    check_writable(path)
    with open_evidence(workspace) as ledger, TemporaryDirectory(dir=path.parent) as scratch:
        with files.lock(workspace):
            contents = _read_files(workspace)
        draft = Path(scratch, path.name)
        with closing(Ledger(draft)) as target:
            target.database.create()
            target.merge(ledger)
            with target.database.transaction() as execute:
                execute(f"CREATE TABLE {_TABLE} (name TEXT PRIMARY KEY, content BLOB)")
                for row in contents.items():
                    execute(f"INSERT INTO {_TABLE} VALUES (?, ?)", row)
        check_writable(path)
        os.rename(draft, path)


def _read_files(workspace: Workspace) -> dict[str, bytes]:
    """Read the files to back up, and refuse to make a backup that could not give a verdict."""
    policy = files.read_policy(workspace)
    # This raises if the signature's spec is lost or damaged.
    read_semantic(workspace, policy)
    # Keys from the environment are written out too.
    keys = files.keys_document(files.policy_keys(workspace, policy))
    contents = {files.KEYS: json.dumps(keys).encode()}

    names = [name for name in _FILES if (workspace.root / name).exists()]
    for report in workspace.root.glob("reports/**/*.json"):
        name = report.relative_to(workspace.root).as_posix()
        if _REPORTS.fullmatch(name):
            names.append(name)
    for name in names:
        contents[name] = (workspace.root / name).read_bytes()
    return contents


def _is_backed_up(name: str) -> bool:
    return name in _FILES or bool(_REPORTS.fullmatch(name))


def files_in(backup: Ledger) -> dict[str, bytes]:
    """Return the workspace's files that a backup holds. A plain copy of a ledger has none."""
    with backup.database.transaction(write=False) as execute:
        if not execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_TABLE,)).fetchone():
            return {}
        rows = execute(f"SELECT name, content FROM {_TABLE}").fetchall()
    # A name from the file must not lead out of the workspace.
    return {name: bytes(data) for name, data in rows if name == files.KEYS or _is_backed_up(name)}


def put_back(workspace: Workspace, saved: Mapping[str, bytes], progress: Progress) -> None:
    """Add what the workspace lacks from a backup's files. No later setting is undone."""
    _check_same_watermark(workspace, saved)
    _add_keys(workspace, saved[files.KEYS])
    written = []
    for name in filter(_is_backed_up, saved):
        path = workspace.file(name)
        in_workspace = parsed_file(path)
        in_backup = parsed(saved[name])
        if in_backup is None:
            continue
        if in_workspace is None:
            if path.exists():
                set_aside(path)
            write_file(path, saved[name])
            written.append(name)
        elif name in MERGED:
            document = merged(name, in_workspace, in_backup)
            if document != in_workspace:
                write_file(path, with_spare_room(json.dumps(document, indent=2).encode()))
        elif name == SEMANTIC and in_workspace != in_backup and not in_workspace.get("earlier"):
            # A signature is made only once, so a different one here was made after the loss.
            moved_to = set_aside(path)
            progress.notice(f"The signature that was here is now {moved_to}.")
            write_file(path, saved[name])
            if SIGNER in saved:
                write_file(workspace.file(SIGNER), saved[SIGNER])
    if written:
        progress.notice(f"Put back: {', '.join(written)}.")
    if files.POLICY in written and not workspace.ledger_url:
        _allow_for_later_changes(workspace, progress)
    if {API_KEYS, RESTRICTIONS} & set(written) and not workspace.ledger_url:
        progress.notice("Revoke and block again whatever you did since the backup was made.")


def _allow_for_later_changes(workspace: Workspace, progress: Progress) -> None:
    """Keep a backup's policy from undoing a rotation or a kill switch that it cannot know of."""
    policy = files.read_policy(workspace)
    later_key_ids = [key.id for key in files.file_keys(workspace) if key.id not in policy.rates]
    rates = {**policy.rates, **dict.fromkeys(later_key_ids, policy.rate)}
    files.write_policy(workspace, replace(policy, mode="off", rates=rates))
    if policy.mode != "off":
        switch = "on --shadow" if policy.mode == "shadow" else "on"
        progress.notice(
            "The watermark is off, as you may have switched it off since the backup. Check "
            f"`audit watermark status`, and then run `audit watermark {switch}`."
        )


def _check_same_watermark(workspace: Workspace, saved: Mapping[str, bytes]) -> None:
    """Refuse a backup that is damaged, or whose first key is not the workspace's first key."""
    current_policy = parsed_file(workspace.root / files.POLICY)
    saved_policy = parsed(saved.get(files.POLICY, b""))
    if saved_policy is None or parsed(saved.get(files.KEYS, b"")) is None:
        raise InputError("The backup is damaged: it lacks its policy or its keys. Give another.")
    if current_policy and current_policy["keys"][0]["id"] != saved_policy["keys"][0]["id"]:
        raise InputError(
            f"The backup is of another watermark than {workspace.root}'s. Restore it into a new "
            "folder, with --workspace."
        )


def _add_keys(workspace: Workspace, saved_key_file: bytes) -> None:
    """Add the backup's keys to the key file, unless the workspace already has them all."""
    secrets = json.loads(saved_key_file).get("keys")
    saved_keys = files.parse_keys(secrets, "The backup", fix="Give another.")
    path = workspace.file(files.KEYS)
    if path.exists() and parsed(path.read_bytes()) is None:
        set_aside(path)
        path.unlink()
    file_keys = files.file_keys(workspace)
    available_ids = {key.id for key in (*file_keys, *files.environment_keys())}
    if any(key.id not in available_ids for key in saved_keys):
        keys_by_id = {key.id: key for key in (*saved_keys, *file_keys)}
        files.write_keys(workspace, list(keys_by_id.values()))
