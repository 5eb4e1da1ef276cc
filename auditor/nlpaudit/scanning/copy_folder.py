"""This module writes the best copy to the folder that --keep-copy names.

No copy is written otherwise. A note in the folder lists its files, so that a later scan replaces
only what a scan wrote.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.scanning.result import Run
from nlpaudit.storage.files import Format, new_folder, reporting_damage, validated

_NOTE_FORMAT = Format("a copy's note", 1, fix="Give --keep-copy a new folder.")
NOTE = "nlpaudit-copy.json"


@dataclass(frozen=True)
class _Note:
    """This is the part of a copy's note that a later scan reads."""

    key: str | None
    """This identifies the training that made the copy. It is None if there is no copy."""
    files: list[str]


class CopyFolder:
    """This is the folder for the best copy. One that cannot be used is refused at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self._check_replaceable()
        parent = next(parent for parent in self.folder.parents if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK) or self.folder == Path.cwd():
            raise InputError(f"Cannot make the folder {folder}. Give --keep-copy another.")

    def holds(self, key: str) -> bool:
        """Say whether the folder has every file of the copy whose training has this key."""
        note = self._note()
        return note.key == key and all((self.folder / name).exists() for name in note.files)

    def keep(self, key: str, run: Run, files: Mapping[str, bytes]) -> None:
        """Replace the folder's contents with a copy's files, and a note of how it was made."""
        # This is checked again, as the user may have put files there during a long scan.
        self._check_replaceable()
        with new_folder(self.folder) as draft:
            for name, content in files.items():
                (draft / name).parent.mkdir(exist_ok=True)
                (draft / name).write_bytes(content)
            note = {
                "schema_version": _NOTE_FORMAT.version,
                "key": key,
                "files": sorted([NOTE, *(file.name for file in draft.iterdir())]),
                "attack": run.attack,
                "budget": run.budget,
                "student": run.student,
                "method": run.method,
                "seed": run.seed,
            }
            (draft / NOTE).write_text(json.dumps(note, indent=2))

    def _note(self) -> _Note:
        path = self.folder / NOTE
        if not path.exists():
            return _Note(key=None, files=[])
        saved = _NOTE_FORMAT.read(path)
        with reporting_damage(path, _NOTE_FORMAT.fix):
            return validated(_Note, saved)

    def _check_replaceable(self) -> None:
        if self.folder.exists() and not self._holds_only_a_copy():
            raise InputError(
                f"{self.folder} exists, and holds something other than a copy from an earlier "
                "scan. Give --keep-copy a new folder."
            )

    def _holds_only_a_copy(self) -> bool:
        if not self.folder.is_dir():
            return False
        listed_files = self._note().files
        return all(file.name in listed_files for file in self.folder.iterdir())
