"""One process's writes to the ledger: durable marks, counts, and carrying on without it."""

import logging
import random
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from nlpaudit.storage.database.base import DatabaseError
from nlpaudit.storage.ledger import Ledger
from nlpaudit_watermark import sketch
from nlpaudit_watermark.ledger import Account
from nlpaudit_watermark.marking import Selected, Sender, settle
from nlpaudit_watermark.records import storable
from nlpaudit_watermark.rules import Rules

SAVE_SECONDS = 5.0
PATIENCE_SECONDS = 2.0
"""How long a customer may wait on a busy ledger before getting the true answer."""
MAX_ACCOUNTS = 20_000
"""Between two saves. Past it, new accounts' distinct queries go uncounted until the next."""
_ALERT_SECONDS = 60.0
_TIMED_WRITES = 10
_REMEMBERED = 40
_BLUR = 0.3
_LONGEST_SECONDS = 0.1
"""A stalled disk must not slow every customer down with it."""


class WriteDelay:
    """Makes calls with and without a write last alike, or a thief could tell which to drop.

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


class LedgerWriter:
    """Records are written at once. Counts wait in memory, and are saved every few seconds."""

    def __init__(self, location: Path | str, log: logging.Logger) -> None:
        self._ledger, self._log = Ledger(location, PATIENCE_SECONDS), log
        self._start()
        self._ledger.database.survive_forks(self._start)

    def _start(self) -> None:
        # Each process keeps totals of its own, so that saving or merging twice adds nothing.
        self._origin = uuid.uuid4().hex
        self._counts: Counter[str] = Counter()
        self._sketches: dict[str, bytearray] = {}
        self._saved: dict[str, int] = {}
        self._alerted: dict[str, float] = {}
        self._delay, self._lock, self._stopped = WriteDelay(), threading.Lock(), threading.Event()
        self._saver_started, self._timed = threading.Lock(), threading.Lock()

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    def count(self, event: str, times: int = 1) -> None:
        if times:
            with self._lock:
                self._counts[event] += times

    def see(self, account: str, tags: Iterable[bytes]) -> None:
        name = storable(account)
        with self._lock:
            registers = self._sketches.get(name) or sketch.empty()
            if len(self._sketches) < MAX_ACCOUNTS:
                self._sketches[name] = registers
            for tag in tags:
                self._counts["calls"] += 1
                sketch.add(registers, tag)
        if self._saver_started.acquire(blocking=False):
            threading.Thread(target=self._keep_saving, name="nlpaudit-counts", daemon=True).start()

    def settle(
        self,
        queries: Sequence[Selected],
        account: str,
        request: str | None,
        model: str,
        rules: Rules,
    ) -> list[str | None]:
        """For each query, the wrong answer to give. It is on disk by the time this returns."""
        name = storable(account)
        with self._lock:
            seen = bytes(self._sketches.get(name) or sketch.empty())
        sender = Sender(name, request and storable(request), model, seen)
        try:
            with self._ledger.writing() as entries:
                outcomes = [settle(entries, query, sender, rules) for query in queries]
        except DatabaseError as error:
            message = f"The ledger cannot be written, so true answers are going out. {error}"
            self.alert("failed", message, len(queries))
            return [None] * len(queries)
        for event, _ in outcomes:
            self.count(event)
        return [wrong for _, wrong in outcomes]

    def pass_over(self, reason: str, queries: Sequence[Selected], rules: Rules) -> None:
        """Counts the answers that would have been wrong, caps aside."""
        marks = [q for q in queries if q.key and q.is_eligible(rules) and q.key.is_mark(q.digest)]
        self.count(reason, len(marks))

    def hide_delay(self, since: float, wrote: bool) -> None:
        if wrote:
            self._delay.observe(time.perf_counter() - since)
        if self._timed.acquire(blocking=False):
            self._time_writes()
        self._delay.hold(since, wrote)

    def alert(self, event: str, message: str, times: int = 1) -> None:
        """Counts every time, and logs once a minute."""
        self.count(event, times)
        if time.monotonic() >= self._alerted.get(event, 0.0):
            self._alerted[event] = time.monotonic() + _ALERT_SECONDS
            self._log.error(message)

    def close(self) -> None:
        self._stopped.set()
        self._save()
        self._ledger.close()

    def _time_writes(self) -> None:
        """Real writes are too rare to show how fast the ledger is just now."""
        with suppress(DatabaseError):
            for _ in range(_TIMED_WRITES):
                self.count("rehearsals")
                start = time.perf_counter()
                with self._ledger.writing() as entries:
                    entries.raise_counts(self._origin, self.counts())
                self._delay.observe(time.perf_counter() - start)

    def _keep_saving(self) -> None:
        while not self._stopped.wait(SAVE_SECONDS):
            busy = self.counts().get("calls") != self._saved.get("calls")
            if busy and self._timed.locked():
                self._time_writes()
            self._save()
            with suppress(DatabaseError):
                self._ledger.database.checkpoint()

    def _save(self) -> None:
        with self._lock:
            counts = dict(self._counts)
            sketches = {account: bytes(own) for account, own in self._sketches.items()}
        if counts == self._saved or "calls" not in counts:
            return
        accounts = list(sketches)
        try:
            # In small transactions, so that no mark waits long behind them.
            for start in range(0, max(1, len(accounts)), 50):
                with self._ledger.writing() as entries:
                    entries.raise_counts(self._origin, counts)
                    for account in accounts[start : start + 50]:
                        entries.grow_account(Account(account, sketches[account]))
        except DatabaseError as error:
            self.alert("unsaved", f"The ledger cannot be written. {error}")
            return
        self._saved = counts
        with self._lock:
            for account, saved in sketches.items():
                if bytes(self._sketches.get(account, b"")) == saved:
                    del self._sketches[account]
