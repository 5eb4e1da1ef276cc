"""Hides the ledger's synced write, which would otherwise tell a thief which replies to drop."""

import random
import threading
import time
from collections import deque

_REMEMBERED = 40
_BLUR = 0.3
_LONGEST_SECONDS = 0.1
"""A stalled disk must not slow every customer down with it."""


class WriteDelay:
    """Makes calls with and without a write last alike.

    Every call is held for the time that nine in ten recent writes stayed under. The slower tenth
    would still stand out, so a call without a write acts out a recent write, drawn at random.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: deque[float] = deque(maxlen=_REMEMBERED)
        self._floor = 0.0
        self._random = random.SystemRandom()

    def observe(self, seconds: float) -> None:
        with self._lock:
            self._recent.append(min(seconds, _LONGEST_SECONDS))
            self._floor = sorted(self._recent)[len(self._recent) * 9 // 10]

    def hold(self, since: float, wrote: bool) -> None:
        """`since` is the `time.perf_counter()` at which a write began, or would have."""
        with self._lock:
            acted = 0.0 if wrote or not self._recent else self._random.choice(self._recent)
            deadline = since + max(self._floor, acted)
            # A short sleep overshoots less than a long one, which shows unless it is blurred.
            blur = self._random.uniform(0, _BLUR * self._floor)
        time.sleep(max(0.0, deadline - time.perf_counter()) + blur)
