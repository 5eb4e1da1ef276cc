"""This module runs recurring jobs on a background thread, which goes on when one of them fails."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nlpaudit.errors import AuditError


@dataclass
class _Job:
    """This is a function to run again and again, with the pauses between its runs."""

    run: Callable[[], object]
    pause_seconds: float
    first_pause_seconds: float
    due: float = 0.0
    """This is the `time.monotonic()` of its next run."""


class Worker:
    """A worker runs jobs in turn on one thread. There is no thread until `start` is called."""

    def __init__(self, name: str, report: Callable[[str], None]) -> None:
        """Make a worker whose thread has this name.

        `report` is given the reason for each failure.
        """
        self._name = name
        self.report = report
        self._jobs: list[_Job] = []
        self.reset()

    def reset(self) -> None:
        """Return to the state before `start`. A forked process must, as it inherits no thread."""
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._stopped = threading.Event()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def repeat(
        self, run: Callable[[], object], seconds: float, first_after: float | None = None
    ) -> None:
        """Add a job, with a pause of `seconds` before each run, or `first_after` for the first."""
        first_pause = seconds if first_after is None else first_after
        self._jobs.append(_Job(run, seconds, first_pause, due=time.monotonic() + first_pause))

    def start(self) -> None:
        """Start the thread, unless it has been started or stopped. It must have a job by now."""
        if self._thread:
            return
        with self._starting:
            if self._thread is None and not self.is_stopped:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._thread = thread

    def stop(self) -> None:
        """Wait for the job that is running, and run no other."""
        with self._starting:
            self._stopped.set()
        if self._thread:
            self._thread.join()

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Report an error that the block raises, in place of passing it on."""
        try:
            yield
        except (AuditError, OSError) as error:
            self.report(str(error))
        except Exception as error:
            # The message of an error that nobody foresaw could quote a customer's text.
            self.report(f"Unexpected {type(error).__name__}.")

    def _work(self) -> None:
        for job in self._jobs:
            job.due = time.monotonic() + job.first_pause_seconds
        while True:
            job = min(self._jobs, key=lambda job: job.due)
            if self._stopped.wait(job.due - time.monotonic()):
                return
            with self.reporting_failure():
                job.run()
            job.due = time.monotonic() + job.pause_seconds
