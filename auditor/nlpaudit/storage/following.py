"""Keeps the folder that a running process reads its settings from up to date with PostgreSQL."""

import logging
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from nlpaudit.storage.files import write_file
from nlpaudit.storage.sharing import AGREED, KEYS, SHARED, Sharing, stamps
from nlpaudit.storage.workspace import Workspace

SYNC_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0

log = logging.getLogger("nlpaudit.guard")


class Follower:
    """Updates `workspace`, which is the given one, or a private copy if that is read-only."""

    def __init__(self, given: Workspace) -> None:
        assert given.ledger_url is not None
        self.workspace = given
        if not given.is_writable():
            self.workspace = replace(given, root=Path(tempfile.mkdtemp(prefix="nlpaudit-")))
        self._given_root = given.root
        self._creator_pid = os.getpid()
        self._copied_stamps: dict[str, object] = {}
        self._sharing = Sharing(self.workspace.root, given.ledger_url, _PATIENCE_SECONDS)
        self.database = self._sharing.database

    def sync(self) -> None:
        """Exchange settings with the database once."""
        if self.workspace.root != self._given_root:
            self._copy_changes()
        for name in self._sharing.sync():
            log.warning("A later %s has replaced this one, which is kept beside it.", name)

    def delete_private_copy(self) -> None:
        """Delete the copy, if there is one. A forked process leaves that to its parent."""
        if self.workspace.root != self._given_root and os.getpid() == self._creator_pid:
            shutil.rmtree(self.workspace.root, ignore_errors=True)

    def _copy_changes(self) -> None:
        current_stamps = stamps(self._given_root, (KEYS, AGREED, *SHARED))
        for name, stamp in current_stamps.items():
            if self._copied_stamps.get(name) != stamp:
                write_file(self.workspace.root / name, (self._given_root / name).read_bytes())
        self._copied_stamps = current_stamps
