"""This module shows progress on standard error."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile

from rich import progress as bars

from nlpaudit.cli.drawing import console, plain
from nlpaudit.progress import Advance, Begin, Progress, ignore
from nlpaudit.report.printable import printable

_SECONDS_BETWEEN_LOG_LINES = 30
"""A log gets a line this often: enough to show life, and too seldom to bury the result."""
_OVERDUE_SHARE = 0.95
"""A part that takes longer than estimated holds the bar at this share of its length."""


class _Job:
    """This tracks how far a job has come, in the seconds that were estimated for its parts."""

    def __init__(self, parts: Mapping[str, float]) -> None:
        self._parts = parts
        self.total = sum(parts.values())
        self.begin(next(iter(parts)))

    def begin(self, part: str) -> None:
        """Start a part, and count all the parts before it as finished."""
        earlier = takewhile(lambda name: name != part, self._parts)
        self._finished = sum(self._parts[name] for name in earlier)
        self._expected = self._parts[part]
        self._start = time.monotonic()

    @property
    def done(self) -> float:
        """This many of the estimated seconds are done."""
        elapsed = time.monotonic() - self._start
        return self._finished + min(elapsed, _OVERDUE_SHARE * self._expected)


class TerminalProgress(Progress):
    """This shows one bar on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._describe: Callable[[str], None] | None = None
        """While a job's bar is up, this sets the words beside it."""

    def notice(self, message: str) -> None:
        self._console.print(plain(message, "yellow"), soft_wrap=True)

    def result(self, message: str) -> None:
        self._console.print(plain(message), soft_wrap=True)

    @contextmanager
    def job(self, title: str, parts: Mapping[str, float]) -> Iterator[Begin]:
        with super().job(title, parts) as begin_without_bar:
            # A job inside another job shares the outer one's bar.
            if self._describe or not self._console.is_terminal:
                yield begin_without_bar
                return
            job = _Job(parts)
            with self._bar(
                bars.BarColumn(20),
                bars.TaskProgressColumn(),
                bars.TimeElapsedColumn(),
                bars.TextColumn("{task.description}", markup=False),
            ) as bar:
                task = bar.add_task(printable(title), total=job.total)

                def describe(text: str) -> None:
                    bar.update(task, description=printable(text), completed=job.done)

                self._describe = describe
                try:
                    yield job.begin
                finally:
                    self._describe = None

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Advance]:
        if not self._console.is_terminal:
            if total:
                yield self._logger(title, total)
            else:
                yield ignore
            return
        describe = self._describe
        if describe:
            # Inside a job, a stage has no bar of its own, and only renames and moves the job's.
            describe(title)
            yield lambda _steps: describe(title)
            return
        columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn(20)]
        if total:
            columns += [bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
        with self._bar(*columns) as bar:
            task = bar.add_task(printable(title), total=total)
            yield lambda steps: bar.advance(task, steps)

    def _bar(self, *columns: bars.ProgressColumn) -> bars.Progress:
        return bars.Progress(*columns, console=self._console, transient=True, refresh_per_second=4)

    def _logger(self, title: str, total: int) -> Advance:
        """Make a step counter that prints a line now and then, where no bar can be drawn."""
        done = 0
        last_printed = time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, last_printed
            done += steps
            if time.monotonic() - last_printed > _SECONDS_BETWEEN_LOG_LINES:
                last_printed = time.monotonic()
                self._console.print(plain(f"{title}: {done:,} of {total:,}"), soft_wrap=True)

        return advance
