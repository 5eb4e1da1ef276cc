"""This module writes one process's marks and counts to the ledger.

A ledger that fails never fails a customer's call: the true answer goes out, and an alert is raised.
"""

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

# These are judgements. Most trade the work of a server against what a crash or a fault can cost.
SAVE_SECONDS = 5.0
"""Counts are saved this often, so a process that is killed loses no more than this."""
PATIENCE_SECONDS = 2.0
"""A customer waits this long at most on a busy ledger, and then gets the true answer."""
MAX_ACCOUNTS = 20_000
"""This bounds memory between two saves. Further accounts' distinct queries go uncounted."""
WATCH_SECONDS = 0.5
"""The ledger is checked for damage this often."""
_INSPECTING_SHARE = 0.02
"""A process spends at most this share of its time reading a large ledger through."""
_ACCOUNTS_IN_A_TRANSACTION = 50
"""Accounts are saved in small transactions, so that no mark waits long behind them."""

# These are judgements too. Higher values hide a write better, and slow every call down more.
_TIMED_WRITES = 10
"""This many writes are rehearsed in a row, to see how long a write takes just now."""
_REMEMBERED_WRITES = 40
"""The delay follows the durations of this many of the latest writes."""
_BLUR = 0.3
"""A random delay of up to this share of the usual one is added to each call."""
_LONGEST_SECONDS = 0.1
"""A slower write counts as this long, so that a stalled disk does not slow every customer down."""


class WriteDelay:
    """This makes calls that write to the ledger take as long as calls that do not.

    Otherwise a thief could time its calls, and drop the slow ones, which may hold marks. Every
    call is held for the time that nine in ten recent writes stayed under. The slowest tenth would
    still stand out, so a call without a write imitates a recent write, drawn at random.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: deque[float] = deque(maxlen=_REMEMBERED_WRITES)
        self._floor = 0.0
        self._random = random.SystemRandom()

    def observe(self, seconds: float) -> None:
        """Note how long a write took."""
        with self._lock:
            self._recent.append(min(seconds, _LONGEST_SECONDS))
            self._floor = sorted(self._recent)[len(self._recent) * 9 // 10]

    def hold(self, since: float, wrote: bool) -> None:
        """Sleep until the call has taken as long as one with a write.

        `since` is the `time.perf_counter()` at which the write began, or would have begun.
        """
        with self._lock:
            imitated = 0.0
            if not wrote and self._recent:
                imitated = self._random.choice(self._recent)
            deadline = since + max(self._floor, imitated)
            # A short sleep overshoots less than a long one, which shows unless it is blurred.
            blur = self._random.uniform(0, _BLUR * self._floor)
        time.sleep(max(0.0, deadline - time.perf_counter()) + blur)


class LedgerWriter:
    """This writes records at once, and keeps counts in memory to save them every few seconds."""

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
        self._worker.repeat(self.check_integrity, WATCH_SECONDS)
        self._worker.repeat(self._maintain, SAVE_SECONDS)

    def _reset(self) -> None:
        """Start with nothing counted. A forked process must, as its parent saves those counts."""
        # Each process keeps totals of its own, so that saving or merging twice adds nothing.
        self._origin = uuid.uuid4().hex
        self._sketches: dict[str, bytearray] = {}
        self._saved_counts: dict[str, int] = {}
        self._damage: DamagedError | None = None
        self._failing_until = 0.0
        self._next_inspection = 0.0
        self._saved_at_ns = time.time_ns()
        self._delay = WriteDelay()
        self._lock = threading.Lock()
        # The first call to `hide_delay` takes this lock, and it is never released.
        self._timing_started = threading.Lock()

    def count_queries(self, account: str, tags: Sequence[bytes]) -> None:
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
        """Return, for each query, the wrong answer to give, or None to give the true one.

        Each wrong answer is on disk before this returns. `most_wrong` is how many wrong answers the
        account may have had in all.
        """
        name = storable(account)
        with self._lock:
            seen = bytes(self._sketches.get(name) or sketch.empty())
        if request:
            request = storable(request)
        sender = Sender(name, request, model, seen, most_wrong)
        try:
            with self._writing() as entries:
                outcomes = [settle(entries, query, sender, rules) for query in queries]
                # The count of calls is saved along with the marks. Otherwise, if the process were
                # killed, the marks would look like too large a share of the calls.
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
        """Hold a call until it cannot be told whether it wrote to the ledger."""
        if wrote:
            self._delay.observe(time.perf_counter() - since)
        if self._timing_started.acquire(blocking=False):
            self._time_writes()
        self._delay.hold(since, wrote)

    def _report_failure(self, event: str, message: str, times: int = 1) -> None:
        """Raise an alert, and count the ledger as out of use for the next few seconds."""
        self._failing_until = time.monotonic() + SAVE_SECONDS
        self._events.alert(event, message, times)

    def is_failing(self) -> bool:
        """Say whether the ledger was out of use within the last few seconds."""
        self._worker.start()
        return time.monotonic() < self._failing_until

    @contextmanager
    def _writing(self) -> Iterator[Entries]:
        """Open a transaction, unless the ledger is known to be damaged."""
        if damage := self._damage:
            raise DamagedError(damage.problem, damage.fix)
        with self._ledger.writing() as entries:
            yield entries

    def check_integrity(self) -> None:
        """Check the ledger for damage, which stops the marks until a full reading finds none."""
        start = time.monotonic()
        thorough = start >= self._next_inspection
        try:
            self._inspected.check_integrity(thorough)
            if thorough:
                self._damage = None
        except DatabaseError as error:
            if isinstance(error, DamagedError):
                self._damage = error
            message = f"The ledger cannot be read, so marks have stopped. {error}"
            self._report_failure("unreadable", message)
        if thorough:
            duration = time.monotonic() - start
            self._next_inspection = start + duration / _INSPECTING_SHARE

    def _time_writes(self) -> None:
        """Time a few harmless writes, as real ones are too rare to show how fast the ledger is."""
        with suppress(DatabaseError):
            for _ in range(_TIMED_WRITES):
                self._events.count("rehearsals")
                start = time.perf_counter()
                with self._writing() as entries:
                    entries.raise_counts(self._origin, self._events.totals())
                self._delay.observe(time.perf_counter() - start)

    def _maintain(self) -> None:
        """Time some writes if there were calls, save the counts, and shorten SQLite's log."""
        had_calls = self._events.totals().get("calls") != self._saved_counts.get("calls")
        if had_calls and self._timing_started.locked():
            self._time_writes()
        self._save()
        with suppress(DatabaseError):
            self._ledger.database.checkpoint()

    def _save(self) -> None:
        """Write the counts and the sketches, and free each sketch that has not grown since."""
        with self._lock:
            counts = self._events.totals()
            sketches = {account: bytes(seen) for account, seen in self._sketches.items()}
        if counts == self._saved_counts or "calls" not in counts:
            return
        accounts = list(sketches)
        now_ns = time.time_ns()
        with self._worker.reporting_failure():
            # There is always one transaction, which saves the counts even if there is no account.
            for start in range(0, max(1, len(accounts)), _ACCOUNTS_IN_A_TRANSACTION):
                with self._writing() as entries:
                    entries.raise_counts(self._origin, counts)
                    erasures = entries.erasures()
                    for account in accounts[start : start + _ACCOUNTS_IN_A_TRANSACTION]:
                        # Queries from just before `forget` must not bring the name back.
                        erasure = erasures.get(Erasure.digest(account))
                        if erasure is None or erasure.time_ns < self._saved_at_ns:
                            entries.grow_account(Account(account, sketches[account]))
            self._saved_counts = counts
            self._saved_at_ns = now_ns
            with self._lock:
                for account, saved in sketches.items():
                    if bytes(self._sketches.get(account, b"")) == saved:
                        del self._sketches[account]
