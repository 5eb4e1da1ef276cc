"""This module gives a running process the current value of settings whose files may change."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from nlpaudit.errors import AuditError
from nlpaudit.storage.parts import refuse_if_lost

T = TypeVar("T")

RELOAD_SECONDS = 0.5
"""Changes are promised to apply within a second, which leaves the other half for loading."""


class _Loaded(NamedTuple, Generic[T]):
    """This is a value, with the state of the files from which it was loaded."""

    value: T
    stamps: list[tuple[int, int, int]]
    """These are the inode, time and size that each file had."""


class LiveFile(Generic[T]):
    """A live file loads its value again when the files behind it have changed.

    The caller's own thread looks at the files, so no database can hold a change up. It needs no
    lock: threads that reload together each swap in a whole value.
    """

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        load: Callable[[], T],
        fault: Callable[[str], None],
        optional: Sequence[str],
        keeps_last: bool,
    ) -> None:
        """Load the value for the first time, by calling `load`.

        `names` are the files under `root` that `load` needs, and `optional` are those that it reads
        if they exist. The value is None until the first of `names` exists.

        A failure to load raises here, while someone is watching. A later failure is reported to
        `fault`, and the value is None until the files can be read again, because the unreadable
        change may be a kill switch. With `keeps_last`, the last good value stays in force instead.
        """
        self._root = root
        self._names = names
        self._optional = optional
        self._load = load
        self._fault = fault
        self._keeps_last = keeps_last
        self._next_look = 0.0
        self.faulty = False
        self._loaded = self._refreshed(None)

    def current(self) -> T | None:
        """Give the value, as of at most `RELOAD_SECONDS` ago."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + RELOAD_SECONDS
            try:
                self._loaded = self._refreshed(self._loaded)
                self.faulty = False
            except (AuditError, OSError) as error:
                self.faulty = True
                if not self._keeps_last:
                    self._loaded = None
                self._fault(str(error))
        loaded = self._loaded
        if loaded is None:
            return None
        return loaded.value

    def _refreshed(self, last: _Loaded[T] | None) -> _Loaded[T] | None:
        """Give `last` if no file has changed since it was loaded, and otherwise load again."""
        if not (self._root / self._names[0]).exists():
            if last is None and not self.faulty:
                return None
            refuse_if_lost(self._root, self._names[0])
        present = [name for name in self._optional if (self._root / name).exists()]
        statuses = [(self._root / name).stat() for name in (*self._names, *present)]
        stamps = [(status.st_ino, status.st_mtime_ns, status.st_size) for status in statuses]
        if last and last.stamps == stamps:
            return last
        return _Loaded(self._load(), stamps)
