"""What gives a service its true answers: the model in this process, or the owner's own server."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from nlpaudit.apis.proxying import Encoded
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve.batcher import Batcher
from nlpaudit.settings import ANONYMOUS


class Backend(Protocol):
    @property
    def is_full(self) -> bool: ...

    @property
    def fault(self) -> str | None:
        """Why it is not ready, in words for a customer."""

    @property
    def queued_tokens(self) -> int: ...

    async def run(self, items: Sequence[Encoded], account: str) -> Callable[[], list[Output]]:
        """Decoding is left to the caller's thread, to keep it off the event loop."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Around all of the server's requests."""
        yield

    def close(self) -> None: ...


@dataclass(frozen=True)
class LocalModel(Backend):
    model: NetworkModel
    batcher: Batcher

    @property
    def is_full(self) -> bool:
        return self.batcher.is_full

    @property
    def fault(self) -> str | None:
        return None if self.batcher.is_healthy else "The model has stopped."

    @property
    def queued_tokens(self) -> int:
        return self.batcher.queued_tokens

    async def run(self, items: Sequence[Encoded], account: str) -> Callable[[], list[Output]]:
        rows = [window for item in items for window in item.windows]
        named = None if account == ANONYMOUS else account
        passes = iter(await asyncio.wrap_future(self.batcher.submit(rows, named)))
        return lambda: [
            self.model.output(item.query, item.windows, list(islice(passes, len(item.windows))))
            for item in items
        ]

    def close(self) -> None:
        self.batcher.close()
