"""A process's counts of its traffic, held in memory until they are added to the ledger."""

import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping

from nlpaudit_watermark import sketch

MAX_ACCOUNTS = 20_000
"""Between two saves. Past it, new accounts' distinct queries go uncounted until the next."""


class Tally:
    def __init__(self) -> None:
        self.origin = uuid.uuid4().hex
        """Each process keeps totals of its own, so that saving or merging twice adds nothing."""
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._sketches: dict[str, bytearray] = {}

    def count(self, event: str, times: int = 1) -> None:
        with self._lock:
            self._counts[event] += times

    def see(self, account: str, tags: Iterable[bytes]) -> None:
        with self._lock:
            registers = self._sketches.get(account)
            if registers is None:
                registers = sketch.empty()
                if len(self._sketches) < MAX_ACCOUNTS:
                    self._sketches[account] = registers
            for tag in tags:
                self._counts["calls"] += 1
                sketch.add(registers, tag)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    def sketch_of(self, account: str) -> bytes:
        with self._lock:
            return bytes(self._sketches.get(account) or sketch.empty())

    def sketches(self) -> dict[str, bytes]:
        with self._lock:
            return {account: bytes(registers) for account, registers in self._sketches.items()}

    def release(self, saved: Mapping[str, bytes]) -> None:
        """Drops the sketches that have not changed since they were saved."""
        with self._lock:
            for account, registers in saved.items():
                if bytes(self._sketches.get(account, b"")) == registers:
                    del self._sketches[account]
