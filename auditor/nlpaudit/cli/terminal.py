"""Shows progress on standard error."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile

from rich import progress as bars

from nlpaudit.cli.drawing import console, plain
from nlpaudit.progress import Advance, Begin, Progress, ignore
from nlpaudit.report.printable import printable

_QUIET_SECONDS = 30


class _Job:
    """How far a job has come, in the seconds that were estimated for it."""

    def __init__(self, parts: Mapping[str, float]) -> None:
        self._parts = parts
        self.total = sum(parts.values())
        self.begin(next(iter(parts)))

    def begin(self, part: str) -> None:
        earlier = takewhile(lambda name: name != part, self._parts)
        self._finished = sum(self._parts[name] for name in earlier)
        self._expected = self._parts[part]
        self._start = time.monotonic()

    @property
    def done(self) -> float:
        """A part that takes longer than expected holds the bar just short of its end."""
        return self._finished + min(time.monotonic() - self._start, 0.95 * self._expected)


class TerminalProgress(Progress):
    """Shows one bar on a terminal, and a line now and then in a log."""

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
        with super().job(title, parts) as unseen:
            if self._describe or not self._console.is_terminal:
                yield unseen
                return
            job = _Job(parts)
            words = bars.TextColumn("{task.description}", markup=False)
            columns = bars.BarColumn(20), bars.TaskProgressColumn(), bars.TimeElapsedColumn(), words
            with self._bar(*columns) as bar:
                task = bar.add_task(printable(title), total=job.total)
                self._describe = lambda text: bar.update(
                    task, description=printable(text), completed=job.done
                )
                try:
                    yield job.begin
                finally:
                    self._describe = None

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Advance]:
        if not self._console.is_terminal:
            yield self._logger(title, total) if total else ignore
            return
        if describe := self._describe:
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
        done, last = 0, time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, last
            done += steps
            if time.monotonic() - last > _QUIET_SECONDS:
                last = time.monotonic()
                self._console.print(plain(f"{title}: {done:,} of {total:,}"), soft_wrap=True)

        return advance
