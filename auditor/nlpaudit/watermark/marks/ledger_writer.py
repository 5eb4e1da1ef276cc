"""Writes one process's marks and counts to the ledger, and carries on when the ledger fails."""

import random
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from nlpaudit.storage.database.base import DamagedError, DatabaseError, storable
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.watermark.files import LEDGER
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit_watermark.marks import sketch
from nlpaudit_watermark.marks.ledger import Account, Entries, Erasure
from nlpaudit_watermark.marks.marking import Selected, Sender, settle
from nlpaudit_watermark.marks.rules import Rules

SAVE_SECONDS = 5.0
PATIENCE_SECONDS = 2.0
"""How long a customer may wait on a busy ledger before getting the true answer."""
MAX_ACCOUNTS = 20_000
"""Between two saves. Past it, new accounts' distinct queries go uncounted until the next."""
WATCH_SECONDS = 0.5
_INSPECTING_SHARE = 0.02
"""The most of its time that a process spends reading a large ledger through."""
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

    def __init__(self, state: SharedState) -> None:
        location = state.workspace.database(LEDGER)
        self._events = state.events
        self._ledger = Ledger(location, PATIENCE_SECONDS)
        # A SQLite file is read through on a second connection, so that no mark waits for that.
        # PostgreSQL is never read through, so there this one stays unopened.
        self._inspected = Ledger(location, PATIENCE_SECONDS).database
        self._reset()
        state.adopt(self._ledger.database)
        state.adopt(self._inspected)
        state.after_fork(self._reset)
        state.on_close(self._save)
        self._worker = state.worker("ledger", "unsaved", "The ledger cannot be written.")
        self._worker.repeat(self.inspect, WATCH_SECONDS)
        self._worker.repeat(self._keep_up, SAVE_SECONDS)

    def _reset(self) -> None:
        """Start with nothing counted. A forked process must, as its parent saves those counts."""
        # Each process keeps totals of its own, so that saving or merging twice adds nothing.
        self._origin = uuid.uuid4().hex
        self._sketches: dict[str, bytearray] = {}
        self._saved: dict[str, int] = {}
        self._damage: DamagedError | None = None
        self._failing_until = 0.0
        self._next_inspection = 0.0
        self._saved_at_ns = time.time_ns()
        self._delay = WriteDelay()
        self._lock = threading.Lock()
        self._timed = threading.Lock()

    def see(self, account: str, tags: Sequence[bytes]) -> None:
        """Count an account's queries, and add their tags to its sketch of distinct queries."""
        name = storable(account)
        with self._lock:
            registers = self._sketches.get(name) or sketch.empty()
            if len(self._sketches) < MAX_ACCOUNTS:
                self._sketches[name] = registers
            for tag in tags:
                sketch.add(registers, tag)
            self._events.count("calls", len(tags))
        self._worker.start()

    def settle(
        self,
        queries: Sequence[Selected],
        account: str,
        request: str | None,
        model: str,
        rules: Rules,
        most_wrong: float,
    ) -> list[str | None]:
        """For each query, the wrong answer to give. It is on disk by the time this returns."""
        name = storable(account)
        with self._lock:
            seen = bytes(self._sketches.get(name) or sketch.empty())
        sender = Sender(name, request and storable(request), model, seen, most_wrong)
        try:
            with self._writing() as entries:
                outcomes = [settle(entries, query, sender, rules) for query in queries]
                # With the marks, or a kill would leave them as a share of too few calls.
                calls = self._events.totals().get("calls", 0)
                entries.raise_counts(self._origin, {"calls": calls})
        except DatabaseError as error:
            message = f"The ledger cannot be written, so true answers are going out. {error}"
            self._report_failure("failed", message, len(queries))
            return [None] * len(queries)
        for event, _ in outcomes:
            self._events.count(event)
        return [wrong for _, wrong in outcomes]

    def hide_delay(self, since: float, wrote: bool) -> None:
        if wrote:
            self._delay.observe(time.perf_counter() - since)
        if self._timed.acquire(blocking=False):
            self._time_writes()
        self._delay.hold(since, wrote)

    def _report_failure(self, event: str, message: str, times: int = 1) -> None:
        """Raise an alert, and count the ledger as out of use for the next few seconds."""
        self._failing_until = time.monotonic() + SAVE_SECONDS
        self._events.alert(event, message, times)

    def is_failing(self) -> bool:
        """Whether the ledger was out of use within the last few seconds."""
        self._worker.start()
        return time.monotonic() < self._failing_until

    @contextmanager
    def _writing(self) -> Iterator[Entries]:
        if damage := self._damage:
            raise DamagedError(damage.problem, damage.fix)
        with self._ledger.writing() as entries:
            yield entries

    def inspect(self) -> None:
        """Damage stops the marks until a whole reading finds none."""
        start = time.monotonic()
        thorough = start >= self._next_inspection
        try:
            self._inspected.inspect(thorough)
            if thorough:
                self._damage = None
        except DatabaseError as error:
            if isinstance(error, DamagedError):
                self._damage = error
            message = f"The ledger cannot be read, so marks have stopped. {error}"
            self._report_failure("unreadable", message)
        if thorough:
            self._next_inspection = start + (time.monotonic() - start) / _INSPECTING_SHARE

    def _time_writes(self) -> None:
        """Real writes are too rare to show how fast the ledger is just now."""
        with suppress(DatabaseError):
            for _ in range(_TIMED_WRITES):
                self._events.count("rehearsals")
                start = time.perf_counter()
                with self._writing() as entries:
                    entries.raise_counts(self._origin, self._events.totals())
                self._delay.observe(time.perf_counter() - start)

    def _keep_up(self) -> None:
        """Time some writes if there were calls, save the counts, and shorten SQLite's log."""
        had_calls = self._events.totals().get("calls") != self._saved.get("calls")
        if had_calls and self._timed.locked():
            self._time_writes()
        self._save()
        with suppress(DatabaseError):
            self._ledger.database.checkpoint()

    def _save(self) -> None:
        with self._lock:
            counts = self._events.totals()
            sketches = {account: bytes(seen) for account, seen in self._sketches.items()}
        if counts == self._saved or "calls" not in counts:
            return
        accounts = list(sketches)
        now_ns = time.time_ns()
        with self._worker.reporting_failure():
            # In small transactions, so that no mark waits long behind them.
            for start in range(0, max(1, len(accounts)), 50):
                with self._writing() as entries:
                    entries.raise_counts(self._origin, counts)
                    erasures = entries.erasures()
                    for account in accounts[start : start + 50]:
                        # Queries from just before `forget` must not bring the name back.
                        erasure = erasures.get(Erasure.digest(account))
                        if erasure is None or erasure.time_ns < self._saved_at_ns:
                            entries.grow_account(Account(account, sketches[account]))
            self._saved = counts
            self._saved_at_ns = now_ns
            with self._lock:
                for account, saved in sketches.items():
                    if bytes(self._sketches.get(account, b"")) == saved:
                        del self._sketches[account]
