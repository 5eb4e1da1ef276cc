"""Keeps a running process's settings up to date from PostgreSQL."""

import logging
import os
import shutil
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import AuditError
from nlpaudit.storage.files import write_file
from nlpaudit.storage.sharing import AGREED, KEYS, SHARED, Sharing, stamps
from nlpaudit.storage.workspace import Workspace

SYNC_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0
_LOG_SECONDS = 60.0

log = logging.getLogger("nlpaudit.guard")


class Follower:
    """`workspace` is the one to read. For a read-only folder, it is a private temporary copy."""

    def __init__(self, given: Workspace) -> None:
        self.workspace, self._source, self._pid = given, given.root, os.getpid()
        self.failures, self._next_log = 0, 0.0
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        if not given.ledger_url:
            return
        if not given.is_writable():
            self.workspace = replace(given, root=Path(tempfile.mkdtemp(prefix="nlpaudit-")))
        self._copied: dict[str, object] = {}
        self._sharing = Sharing(self.workspace.root, given.ledger_url, _PATIENCE_SECONDS)
        self._sync()
        self._thread = threading.Thread(target=self._follow, name="nlpaudit-settings", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """A forked worker reads the folder that its parent keeps up to date."""
        if self._thread and os.getpid() == self._pid:
            self._stopped.set()
            self._thread.join()
            self._sharing.close()
            if self.workspace.root != self._source:
                shutil.rmtree(self.workspace.root, ignore_errors=True)

    def _follow(self) -> None:
        while not self._stopped.wait(SYNC_SECONDS):
            self._sync()

    def _sync(self) -> None:
        try:
            if self.workspace.root != self._source:
                self._copy_changes()
            for name in self._sharing.sync():
                log.warning("A later %s has replaced this one, which is kept beside it.", name)
        except (AuditError, OSError) as error:
            self.failures += 1
            if time.monotonic() >= self._next_log:
                self._next_log = time.monotonic() + _LOG_SECONDS
                log.error("Changes to keys and policies are not reaching this process. %s", error)

    def _copy_changes(self) -> None:
        found = stamps(self._source, (KEYS, AGREED, *SHARED))
        for name, stamp in found.items():
            if self._copied.get(name) != stamp:
                write_file(self.workspace.root / name, (self._source / name).read_bytes())
        self._copied = found
