"""This module keeps a running process's folder of settings up to date with PostgreSQL."""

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
"""This is the pause between exchanges. A shorter one spreads changes sooner, for more queries."""
PATIENCE_SECONDS = 2.0
"""An exchange waits this long for the database. It can give up early, as another soon follows."""

log = logging.getLogger("nlpaudit.guard")


class Follower:
    """A follower updates its `workspace` from the database.

    If the original workspace is read-only, such as a mounted secret, `workspace` is a private copy
    of it in a temporary folder.
    """

    def __init__(self, original: Workspace) -> None:
        assert original.ledger_url is not None
        self.workspace = original
        if not original.is_writable():
            self.workspace = replace(original, root=Path(tempfile.mkdtemp(prefix="nlpaudit-")))
        self._original_root = original.root
        self._creator_pid = os.getpid()
        self._copied_stamps: dict[str, object] = {}
        self._sharing = Sharing(self.workspace.root, original.ledger_url, PATIENCE_SECONDS)
        self.database = self._sharing.database

    def sync(self) -> None:
        """Exchange settings with the database once."""
        if self.workspace.root != self._original_root:
            self._copy_changes()
        for name in self._sharing.sync():
            log.warning("A later %s has replaced this one, which is kept beside it.", name)

    def delete_private_copy(self) -> None:
        """Delete the copy, if there is one. A forked process leaves that to its parent."""
        if self.workspace.root != self._original_root and os.getpid() == self._creator_pid:
            shutil.rmtree(self.workspace.root, ignore_errors=True)

    def _copy_changes(self) -> None:
        """Copy the files that have changed in the read-only original to the private copy."""
        current_stamps = stamps(self._original_root, (KEYS, AGREED, *SHARED))
        for name, stamp in current_stamps.items():
            if self._copied_stamps.get(name) != stamp:
                write_file(self.workspace.root / name, (self._original_root / name).read_bytes())
        self._copied_stamps = current_stamps
