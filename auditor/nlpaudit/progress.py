"""How long work reports on itself. Silent unless the caller passes a subclass."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Advance = Callable[[int], None]
Begin = Callable[[str], None]
"""Calling it with the name of a job's part says that the parts before it are done."""


def ignore(_steps: int) -> None:
    """An `Advance` for work that nobody watches."""


def in_words(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"


class Progress:
    def notice(self, message: str) -> None:
        """Something the user should know now, before the result."""

    def caution(self, message: str) -> None:
        """A notice that limits how far the result can be trusted. It never quotes the data."""
        self.notice(message)

    def result(self, message: str) -> None:
        """Show one result as it comes. The report has it too."""

    @contextmanager
    def job(self, title: str, parts: Mapping[str, float]) -> Iterator[Begin]:
        """Open a command's whole work, with the seconds that each of its parts should take."""
        self.notice(
            f"{title}: {in_words(sum(parts.values()))}, less whatever the workspace already "
            "holds. If you stop it, the same command resumes."
        )
        yield lambda _part: None

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Advance]:
        """A piece of work with `total` steps. Yields the function that counts them."""
        yield ignore


class Notices(Progress):
    """Passes everything on, and keeps the notices for the report."""

    def __init__(self, inner: Progress | None) -> None:
        self._inner = inner or Progress()
        self.messages: list[str] = []
        self.cautions: list[str] = []

    def notice(self, message: str) -> None:
        if message not in self.messages:
            self.messages.append(message)
            self._inner.notice(message)

    def caution(self, message: str) -> None:
        if message not in self.messages:
            self.messages.append(message)
            self.cautions.append(message)
            self._inner.caution(message)

    def result(self, message: str) -> None:
        self._inner.result(message)

    @contextmanager
    def job(self, title: str, parts: Mapping[str, float]) -> Iterator[Begin]:
        # Timing varies from run to run, so the estimate stays out of the report's notices.
        with self._inner.job(title, parts) as begin:
            yield begin

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Advance]:
        with self._inner.stage(title, total) as advance:
            yield advance
