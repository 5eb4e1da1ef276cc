"""This module counts what happens in a process's guard, and logs faults without a flood."""

import logging
import threading
import time
from collections import Counter

_LOG_SECONDS = 60.0
"""Each kind of fault is logged at most this often. One that lasts would log on every call."""

log = logging.getLogger("nlpaudit.guard")


class EventCounter:
    """This holds a running total of each event in memory. Threads may share it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start from zero, with a new lock. A forked worker must, before it starts any thread."""
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._silent_until: dict[str, float] = {}

    def totals(self) -> dict[str, int]:
        """Give a copy of the totals, by event."""
        with self._lock:
            return dict(self._totals)

    def count(self, event: str, times: int = 1) -> None:
        """Add to an event's total. An event that never happened stays out of the totals."""
        if times:
            with self._lock:
                self._totals[event] += times

    def alert(self, event: str, message: str, times: int = 1) -> None:
        """Count a fault, and log the message unless this fault was logged in the last minute."""
        self.count(event, times)
        now = time.monotonic()
        if now >= self._silent_until.get(event, 0.0):
            self._silent_until[event] = now + _LOG_SECONDS
            log.error(message)
