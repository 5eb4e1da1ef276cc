"""Writes one file with all that a verdict needs, and puts back what a workspace has lost.

The file is a copy of the ledger, with one more table for the workspace's files. So `merge` takes
it as it takes any ledger.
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
from nlpaudit_watermark.keys import Key

_TABLE = "workspace_files_1"
"""The number is the version of this table's format."""
_FILES = (STAMPS, *SHARED)
_RESULTS = re.compile(r"reports/(protect|scan|copies|(verify|compare)(/\w+)?)\.json")
"""These reports are kept too: what thieves can copy, and every verdict on a suspect."""


def backup(workspace: Workspace, path: Path) -> None:
    check_writable(path)
    with open_evidence(workspace) as ledger, TemporaryDirectory(dir=path.parent) as scratch:
        with files.lock(workspace):
            contents = _contents(workspace)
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


def _contents(workspace: Workspace) -> dict[str, bytes]:
    """Read the files, and refuse to make a backup that could not give a verdict."""
    policy = files.read_policy(workspace)
    read_semantic(workspace, policy)
    keys = files.keys_document(files.policy_keys(workspace, policy))
    contents = {files.KEYS: json.dumps(keys).encode()}
    present = [name for name in _FILES if (workspace.root / name).exists()]
    reports = workspace.root.glob("reports/**/*.json")
    names = (path.relative_to(workspace.root).as_posix() for path in reports)
    present += filter(_RESULTS.fullmatch, names)
    return contents | {name: (workspace.root / name).read_bytes() for name in present}


def _is_backed_up(name: str) -> bool:
    return name in _FILES or bool(_RESULTS.fullmatch(name))


def files_in(backup: Ledger) -> dict[str, bytes]:
    """Give the workspace's files that a backup holds. A plain copy of a ledger has none."""
    with backup.database.transaction(write=False) as execute:
        if not execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_TABLE,)).fetchone():
            return {}
        rows = execute(f"SELECT name, content FROM {_TABLE}").fetchall()
    # A name from the file must not lead out of the workspace.
    return {name: bytes(data) for name, data in rows if name == files.KEYS or _is_backed_up(name)}


def put_back(workspace: Workspace, saved: Mapping[str, bytes], progress: Progress) -> None:
    """Add what the workspace lacks. Nothing that it has set since the backup is undone."""
    _check_same_watermark(workspace, saved)
    _add_keys(workspace, saved[files.KEYS])
    written = []
    for name in filter(_is_backed_up, saved):
        path, content = workspace.file(name), saved[name]
        present = parsed_file(path)
        earlier = parsed(content)
        if earlier is None:
            continue
        if present is None:
            if path.exists():
                set_aside(path)
            write_file(path, content)
            written.append(name)
        elif name in MERGED and (document := merged(name, present, earlier)) != present:
            write_file(path, with_spare_room(json.dumps(document, indent=2).encode()))
        elif name == SEMANTIC and present != earlier and not present.get("earlier"):
            # A signature is made once, so another one here was made after the loss.
            progress.notice(f"The signature that was here is now {set_aside(path)}.")
            write_file(path, content)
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
    later = [key.id for key in files.file_keys(workspace) if key.id not in policy.rates]
    rates = {**policy.rates, **dict.fromkeys(later, policy.rate)}
    files.write_policy(workspace, replace(policy, mode="off", rates=rates))
    if policy.mode != "off":
        switch = "on --shadow" if policy.mode == "shadow" else "on"
        progress.notice(
            "The watermark is off, as you may have switched it off since the backup. Check "
            f"`audit watermark status`, and then run `audit watermark {switch}`."
        )


def _check_same_watermark(workspace: Workspace, saved: Mapping[str, bytes]) -> None:
    present = parsed_file(workspace.root / files.POLICY)
    earlier = parsed(saved.get(files.POLICY, b""))
    if earlier is None or parsed(saved.get(files.KEYS, b"")) is None:
        raise InputError("The backup is damaged: it lacks its policy or its keys. Give another.")
    if present and present["keys"][0]["id"] != earlier["keys"][0]["id"]:
        raise InputError(
            f"The backup is of another watermark than {workspace.root}'s. Restore it into a new "
            "folder, with --workspace."
        )


def _add_keys(workspace: Workspace, saved: bytes) -> None:
    path = workspace.file(files.KEYS)
    if path.exists() and parsed(path.read_bytes()) is None:
        set_aside(path)
        path.unlink()
    present = files.file_keys(workspace)
    known = {key.id for key in (*present, *files.environment_keys())}
    earlier = [Key(bytes.fromhex(secret)) for secret in json.loads(saved)["keys"]]
    if any(key.id not in known for key in earlier):
        files.write_keys(workspace, list({key.id: key for key in (*earlier, *present)}.values()))
