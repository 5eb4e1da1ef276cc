"""A backend gives the service its true answers, from this process's model or the owner's server."""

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
    """This is what the service needs of a source of true answers."""

    @property
    def is_full(self) -> bool:
        """This is true while new requests should be refused."""

    @property
    def fault(self) -> str | None:
        """This says why the backend is not ready, in words for a customer. It is None if ready."""

    @property
    def queued_tokens(self) -> int:
        """This is the number of tokens that wait for an answer."""

    async def run(self, items: Sequence[Encoded], account: str) -> Callable[[], list[Output]]:
        """Run the model on the items, and give a function that decodes their outputs.

        The caller can run that function in a thread, to keep it off the event loop.
        """

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hold whatever the backend needs on the event loop, for as long as the server runs."""
        yield

    def close(self) -> None:
        """Stop the backend's threads, if it has any."""


@dataclass(frozen=True)
class LocalModel(Backend):
    """This backend runs the model in this process, in batches that requests share."""

    model: NetworkModel
    batcher: Batcher

    @property
    def is_full(self) -> bool:
        return self.batcher.is_full

    @property
    def fault(self) -> str | None:
        if self.batcher.is_healthy:
            return None
        return "The model has stopped."

    @property
    def queued_tokens(self) -> int:
        return self.batcher.queued_tokens

    async def run(self, items: Sequence[Encoded], account: str) -> Callable[[], list[Output]]:
        rows = [window for item in items for window in item.windows]
        # Anonymous requests may come from many customers, so they do not share one account's turn.
        named_account = None if account == ANONYMOUS else account
        forwards = await asyncio.wrap_future(self.batcher.submit(rows, named_account))

        def decode() -> list[Output]:
            remaining = iter(forwards)
            outputs = []
            for item in items:
                item_forwards = list(islice(remaining, len(item.windows)))
                outputs.append(self.model.output(item.query, item.windows, item_forwards))
            return outputs

        return decode

    def close(self) -> None:
        self.batcher.close()
