"""This module remembers which defences a workspace has had, so that losing a file turns none off.

A part is a file without which a server would still start, but be less safe. `parts.json` lists
every part that the workspace has ever had. A listed part that is missing is an error.
"""

from contextlib import suppress
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.storage.files import (
    Format,
    cache_folder,
    digest,
    reporting_damage,
    write_file,
    write_urgent_json,
)
from nlpaudit.storage.merging import API_KEYS, FLEET, PARTS, POLICY, RESTRICTIONS

_FORMAT = Format("a list of defences", 1)
_WATCHED = (API_KEYS, RESTRICTIONS, POLICY, "detector.json", FLEET)
"""These files are the parts."""


def note_parts(root: Path) -> None:
    """Add the files that are there now to the workspace's list."""
    listed = listed_parts(root)
    present = {name for name in _WATCHED if (root / name).exists()}
    if present and RESTRICTIONS not in {*present, *listed}:
        # Make this file now, so that blocking the first account works even on a full disk.
        write_urgent_json(root / RESTRICTIONS, {"schema_version": 2, "accounts": {}})
        present.add(RESTRICTIONS)
    if present.difference(listed):
        document = {"schema_version": _FORMAT.version, "parts": sorted({*present, *listed})}
        write_urgent_json(root / PARTS, document)


def note_on_this_machine(root: Path) -> None:
    """Leave a note outside the workspace, as a missing mount takes the list away too."""
    with suppress(OSError):
        if (root / PARTS).exists() and not _note_path(root).exists():
            write_file(_note_path(root), f"{root}\n".encode())


def listed_parts(root: Path) -> list[str]:
    """Give the names of the parts that the workspace has ever had."""
    path = root / PARTS
    if not path.exists():
        return []
    saved = _FORMAT.read(path)
    with reporting_damage(path):
        return [name for name in saved["parts"] if name in _WATCHED]


def missing_parts(root: Path) -> list[str]:
    """Give the names of the parts that the workspace once had, and has lost."""
    missing = [name for name in listed_parts(root) if not (root / name).exists()]
    # A signature is written only together with a policy, so it proves one even with no list.
    had_policy = (root / "semantic-signature.json").exists()
    if had_policy and not (root / POLICY).exists() and POLICY not in missing:
        missing.append(POLICY)
    return missing


def check_parts(root: Path) -> None:
    """Refuse a workspace that has lost a defence."""
    missing = missing_parts(root)
    if not missing:
        return
    message = (
        f"{root} has lost {', '.join(missing)}. Put that back, or run `audit watermark restore "
        "BACKUP`."
    )
    if POLICY in missing:
        message += f" With no backup, `audit watermark restore` remakes {POLICY} from the keys."
    raise InputError(
        f"{message} If you removed a file on purpose, take its name out of {PARTS} there."
    )


def refuse_if_lost(root: Path, name: str) -> None:
    """Raise if the file `name` has been lost. Starting it anew would hide that loss for good."""
    if name in missing_parts(root):
        check_parts(root)


def check_mounted(root: Path) -> None:
    """Refuse a workspace that had defences on this machine, and now has none at all."""
    with suppress(OSError):
        if _note_path(root).exists() and not any((root / name).exists() for name in _WATCHED):
            raise InputError(
                f"{root} had keys or defences, and now has none. Check its mount, or run `audit "
                f"watermark restore BACKUP`. To serve with no defence, delete {_note_path(root)}."
            )


def _note_path(root: Path) -> Path:
    """Give the file, in the user's cache, which says that this workspace has had defences."""
    return cache_folder("workspaces") / digest(str(root))[:16]
