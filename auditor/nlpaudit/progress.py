"""How long work reports on itself. Silent unless the caller passes a subclass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


def ignore(_steps: int) -> None:
    """An `Advance` for work that nobody watches."""


class Progress:
    def notice(self, message: str) -> None:
        """Something the user should know now, before the result."""

    def caution(self, message: str) -> None:
        """A notice that limits how far the result can be trusted. It never quotes the data."""
        self.notice(message)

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

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Advance]:
        with self._inner.stage(title, total) as advance:
            yield advance
