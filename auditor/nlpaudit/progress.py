"""This module lets long work report its progress. It is silent unless a subclass shows it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

Advance = Callable[[int], None]
"""Work calls this function with the number of steps that it has just finished."""
Begin = Callable[[str], None]
"""A job calls this with the name of a part as it begins, which marks the earlier parts as done."""


def ignore(_steps: int) -> None:
    """Do nothing. This is the `Advance` for work that nobody watches."""


def in_words(seconds: float) -> str:
    """Give a rough duration in words, such as "about 5 minutes"."""
    if seconds < 45:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"


class Progress:
    """This receives what long work has to say, and shows none of it. Subclass it to show some."""

    def notice(self, message: str) -> None:
        """Tell the user something that they should know now, before the result."""

    def caution(self, message: str) -> None:
        """Give a notice that limits how far the result can be trusted. It never quotes the data."""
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
        """Open one piece of work with `total` steps, and yield the function that counts them."""
        yield ignore


class Notices(Progress):
    """This passes everything on to `inner`, and keeps each distinct notice for the report."""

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
