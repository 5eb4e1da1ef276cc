"""One process's dealings with the ledger: durable marks, counts, and carrying on without it."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from nlpaudit_watermark import forks
from nlpaudit_watermark.database import LedgerError, Location
from nlpaudit_watermark.ledger import Account, Ledger
from nlpaudit_watermark.marking import Selected, Sender, settle
from nlpaudit_watermark.pace import Pace
from nlpaudit_watermark.records import storable
from nlpaudit_watermark.rules import Rules
from nlpaudit_watermark.tally import Tally

SAVE_SECONDS = 5.0
PATIENCE_SECONDS = 2.0
"""How long a customer may wait on a busy ledger before getting the true answer."""
_ALERT_SECONDS = 60.0
_REHEARSALS = 10


class Bookkeeper:
    def __init__(self, location: Location, log: logging.Logger) -> None:
        self._ledger = Ledger(location, PATIENCE_SECONDS)
        self._log = log
        self._start()
        forks.watch(self)

    def before_fork(self) -> None:
        self._ledger.database.suspend()

    def after_fork(self, in_child: bool) -> None:
        """A worker must not share its parent's connection, locks or counts."""
        self._ledger.database.resume()
        if in_child:
            self._start()

    def _start(self) -> None:
        self._tally, self._pace = Tally(), Pace()
        self._alerted: dict[str, float] = {}
        self._saved: dict[str, int] = {}
        self._stopped = threading.Event()
        self._saver_started, self._rehearsed = threading.Lock(), threading.Lock()

    def counts(self) -> dict[str, int]:
        return self._tally.counts()

    def count(self, event: str, times: int) -> None:
        if times:
            self._tally.count(event, times)

    def see(self, account: str, tags: Iterable[bytes]) -> None:
        self._tally.see(storable(account), tags)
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
        sender = Sender(name, request and storable(request), model, self._tally.sketch_of(name))
        try:
            with self._ledger.writing() as entries:
                outcomes = [settle(entries, query, sender, rules) for query in queries]
        except LedgerError as error:
            message = f"The ledger cannot be written, so true answers are going out. {error}"
            self.alert("failed", message, len(queries))
            return [None] * len(queries)
        for event, _ in outcomes:
            self._tally.count(event)
        return [wrong for _, wrong in outcomes]

    def pass_over(self, reason: str, queries: Sequence[Selected], rules: Rules) -> None:
        """Counts the answers that would have been wrong, caps aside."""
        marks = [q for q in queries if q.key and q.is_eligible(rules) and q.key.is_mark(q.digest)]
        if marks:
            self._tally.count(reason, len(marks))

    def hide_delay(self, since: float, wrote: bool) -> None:
        if wrote:
            self._pace.observe(time.perf_counter() - since)
        if self._rehearsed.acquire(blocking=False):
            self._rehearse(_REHEARSALS)
        self._pace.hold(since, wrote)

    def alert(self, event: str, message: str, times: int = 1) -> None:
        """Counts every time, and logs once a minute."""
        self._tally.count(event, times)
        if time.monotonic() >= self._alerted.get(event, 0.0):
            self._alerted[event] = time.monotonic() + _ALERT_SECONDS
            self._log.error(message)

    def close(self) -> None:
        self._stopped.set()
        self._save()
        self._ledger.close()

    def _rehearse(self, times: int) -> None:
        """Times some writes. Real ones are too rare to show how fast the ledger is just now."""
        with suppress(LedgerError):
            for _ in range(times):
                self._tally.count("rehearsals")
                start = time.perf_counter()
                with self._ledger.writing() as entries:
                    entries.raise_counts(self._tally.origin, self._tally.counts())
                self._pace.observe(time.perf_counter() - start)

    def _keep_saving(self) -> None:
        while not self._stopped.wait(SAVE_SECONDS):
            busy = self._tally.counts().get("calls") != self._saved.get("calls")
            if busy and self._rehearsed.locked():
                self._rehearse(_REHEARSALS)
            self._save()
            with suppress(LedgerError):
                self._ledger.database.checkpoint()

    def _save(self) -> None:
        counts, sketches = self._tally.counts(), self._tally.sketches()
        if counts == self._saved or "calls" not in counts:
            return
        accounts = list(sketches)
        try:
            # In small transactions, so that no mark waits long behind them.
            for start in range(0, max(1, len(accounts)), 50):
                with self._ledger.writing() as entries:
                    entries.raise_counts(self._tally.origin, counts)
                    for account in accounts[start : start + 50]:
                        entries.grow_account(Account(account, sketches[account]))
        except LedgerError as error:
            self.alert("unsaved", f"The ledger cannot be written. {error}")
            return
        self._saved = counts
        self._tally.release(sketches)
