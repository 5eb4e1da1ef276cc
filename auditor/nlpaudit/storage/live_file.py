"""Settings that a running process follows as their files change."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from nlpaudit.errors import AuditError

T = TypeVar("T")

RELOAD_SECONDS = 0.5


class LiveFile(Generic[T]):
    """Needs no lock: threads that reload together each swap in a whole value."""

    def __init__(
        self,
        paths: Sequence[Path],
        load: Callable[[], T],
        fault: Callable[[str], None],
        optional: Sequence[Path] = (),
        keeps_last: bool = False,
    ) -> None:
        """There is no value until the first path exists. `load` may need some `optional` ones.

        A fault raises now, while someone is watching. Later it goes to `fault`, and there is no
        value until the files read again: the change that cannot be read may be a kill switch.
        With `keeps_last`, the last value that did read stays in force instead.
        """
        self._paths, self._optional, self._load, self._fault = paths, optional, load, fault
        self._next_look, self._keeps_last = 0.0, keeps_last
        self.faulty = False
        self._known = self._refreshed(None)

    def current(self) -> T | None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + RELOAD_SECONDS
            try:
                self._known, self.faulty = self._refreshed(self._known), False
            except (AuditError, OSError) as error:
                self._known, self.faulty = self._known if self._keeps_last else None, True
                self._fault(str(error))
        known = self._known
        return known[1] if known else None

    def _refreshed(self, known: tuple[object, T] | None) -> tuple[object, T] | None:
        if known is None and not self.faulty and not self._paths[0].exists():
            return None
        present = [*self._paths, *filter(Path.exists, self._optional)]
        stamp = [(s.st_ino, s.st_mtime_ns, s.st_size) for s in map(Path.stat, present)]
        return known if known and known[0] == stamp else (stamp, self._load())
