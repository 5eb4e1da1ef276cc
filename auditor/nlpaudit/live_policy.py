"""The watermark's policy and keys, as a running guard follows them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nlpaudit.errors import AuditError
from nlpaudit.watermark_files import POLICY, Policy, policy_keys, read_policy
from nlpaudit.workspace import Workspace
from nlpaudit_watermark.keys import Key, selection_bound

RELOAD_SECONDS = 0.5


@dataclass(frozen=True)
class Setup:
    policy: Policy
    keys: Sequence[tuple[Key, bytes]]
    """Each with the bound below which it selects a tag."""
    stamp: object


class LivePolicy:
    """Needs no lock: threads that reload together each swap in a whole `Setup`."""

    def __init__(self, workspace: Workspace, alert: Callable[[str, str], None]) -> None:
        """A fault raises now, while someone is watching. Later it only alerts."""
        self._workspace, self._alert = workspace, alert
        self._next_look = 0.0
        self._setup = self._load(None)

    def current(self) -> Setup | None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + RELOAD_SECONDS
            try:
                self._setup = self._load(self._setup)
            except (AuditError, OSError) as error:
                # The unread policy may be the kill switch, so marking stops until it reads.
                self._setup = None
                self._alert("bad_policy", f"Marking has stopped. {error}")
        return self._setup

    def _load(self, known: Setup | None) -> Setup | None:
        path = self._workspace.root / POLICY
        if known is None and not path.exists():
            return None
        status = path.stat()
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if known and known.stamp == stamp:
            return known
        policy = read_policy(self._workspace)
        keys = policy_keys(self._workspace, policy)
        return Setup(policy, [(key, selection_bound(policy.rates[key.id])) for key in keys], stamp)
