"""Progress on standard error, and the pieces from which reports are drawn."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from nlpaudit.progress import Advance, Progress, ignore
from nlpaudit.report.printable import printable

_QUIET_SECONDS = 30


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A column whose name starts with `>` is set to the right."""
    drawn = Table(
        title=plain(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        padding=(0, 0, 0, 1),
        min_width=min(78, len(title)),
    )
    for name in columns:
        side: JustifyMethod = "right" if name.startswith(">") else "left"
        drawn.add_column(plain(name.lstrip(">")), justify=side, overflow="fold")
    for row in rows:
        drawn.add_row(*(plain(cell) for cell in row))
    return drawn


def facts(rows: Iterable[tuple[str, object]]) -> Table:
    drawn = Table.grid(padding=(0, 2))
    drawn.add_column(style="dim", no_wrap=True)
    drawn.add_column(overflow="fold")
    for name, value in rows:
        drawn.add_row(plain(name), value if isinstance(value, Text) else plain(value))
    return drawn


def section(out: Console, title: str, lines: Sequence[str], style: str = "bold") -> None:
    if lines:
        out.print()
        out.print(plain(title, style))
        out.print(facts(("-", line) for line in lines))


class TerminalProgress(Progress):
    """Bars on a terminal. In a log, a line now and then."""

    def __init__(self) -> None:
        self._console = console(stderr=True)

    def notice(self, message: str) -> None:
        self._console.print(plain(message, "yellow"), soft_wrap=True)

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Advance]:
        if not self._console.is_terminal:
            yield self._logger(title, total) if total else ignore
            return
        columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn(20)]
        if total:
            columns += [bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
        with bars.Progress(
            *columns, console=self._console, transient=True, refresh_per_second=4
        ) as bar:
            task = bar.add_task(printable(title), total=total)
            yield lambda steps: bar.advance(task, steps)

    def _logger(self, title: str, total: int) -> Advance:
        done, last = 0, time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, last
            done += steps
            if time.monotonic() - last > _QUIET_SECONDS:
                last = time.monotonic()
                self._console.print(plain(f"{title}: {done:,} of {total:,}"), soft_wrap=True)

        return advance
