"""This backend gets the true answers from the owner's own server, which may be slow, down or wrong.

The upstream is asked a few fixed reference queries at the start, and again while the proxy runs. If
its answers change, it is running another model than the defences were made for, and is not used.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from nlpaudit.apis.proxying import Encoded
from nlpaudit.apis.refusals import Refusal
from nlpaudit.model.likeness import reference_queries, same_answers
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve import logs
from nlpaudit.serve.backend import Backend
from nlpaudit.serve.coalescing import Coalescer
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.serve.upstream_client import Decode, Route, UpstreamClient, UpstreamError
from nlpaudit.serve.upstream_discovery import Discovery

CHECK_SECONDS = 10.0
"""This is the pause between checks of the upstream's model. A shorter one costs it more queries."""
_RECHECK_SECONDS = 1.0
"""This is the pause while the upstream is at fault. It is short, so that recovery shows soon."""
_BUSY_REQUESTS = 100
_BUSY_SECONDS = 0.5
"""Requests share calls only while that many come within this time.

Below that rate the calls cost the proxy little, and a slow upstream may have replicas that would
answer them side by side.
"""
_MOST_SHARING = 32
"""This many requests may share a call. More would save little, and wait on each other longer."""
_MOST_SHARED_TOKENS = 128
"""A longer query has a call to itself, as others would wait for it and be padded to its length."""
_OTHER_MODEL = "The server is not running its usual model."
_UNREACHABLE = "The model cannot be reached."


def _may_be_one_inputs_fault(error: Exception) -> bool:
    """Say whether a shared call is worth repeating for each request. A busy upstream is spared."""
    signs_of_strain = ("overloaded", "not_ready", "upstream_timeout")
    return not (isinstance(error, Refusal) and error.kind in signs_of_strain)


class Upstream(Backend):
    """This is the owner's server."""

    route: Route
    """`connect` finds this."""

    def __init__(self, model: NetworkModel, settings: ServeSettings) -> None:
        self._model = model
        self._settings = settings
        self._client = UpstreamClient(settings)
        self.failures = self._client.failures
        self._reference_items = [
            Encoded(query, model.task.encode(model.tokenizer, query))
            for query in reference_queries(model.task)
        ]
        self._fault: str | None = None
        self._tokens = 0
        self._check_now = asyncio.Event()
        self._arrivals: deque[float] = deque(maxlen=_BUSY_REQUESTS)

    def connect(self, expected: Sequence[Output] | None) -> None:
        """Find how to ask the upstream. Later checks hold it to the answers that it gives now.

        `expected` has the model's own answers to the reference queries, if they are known.
        """
        discovery = Discovery(self._client, self._model, self._settings, expected)
        self.route, self._reference_outputs = asyncio.run(discovery.run(self._reference_items))
        self.failures.clear()
        most = min(_MOST_SHARING, self.route.form.batch_size(self._reference_items[:1]))
        self._shared_calls = Coalescer(self._ask_together, most, _may_be_one_inputs_fault)

    @property
    def is_full(self) -> bool:
        """This is never true, as the limit on requests in progress already bounds what waits."""
        return False

    @property
    def fault(self) -> str | None:
        return self._fault

    @property
    def queued_tokens(self) -> int:
        return self._tokens

    async def run(self, items: Sequence[Encoded], account: str) -> Decode:
        if self._fault == _OTHER_MODEL:
            raise Refusal("not_ready", _OTHER_MODEL, retry_after=5)
        tokens = sum(len(window.ids) for item in items for window in item.windows)
        self._tokens += tokens
        try:
            if self._is_busy() and len(items) == 1 and tokens <= _MOST_SHARED_TOKENS:
                group = self.route.form.batch_group(items[0])
                output = await self._shared_calls.submit(items[0], group)
                return lambda: [output]
            return await self._client.ask(self.route, items, is_for_customer=True)
        except UpstreamError as error:
            if error.kind == "not_ready":
                self._fault = self._fault or _UNREACHABLE
                self._check_now.set()
            raise
        finally:
            self._tokens -= tokens

    def _is_busy(self) -> bool:
        """Note that a request has come, and say if they now come fast enough to share calls."""
        now = time.monotonic()
        self._arrivals.append(now)
        is_full = len(self._arrivals) == self._arrivals.maxlen
        return is_full and now - self._arrivals[0] < _BUSY_SECONDS

    async def _ask_together(self, items: Sequence[Encoded]) -> list[Output]:
        """Ask about the single queries of several requests, in one call."""
        decode = await self._client.ask(self.route, items, is_for_customer=True)
        return decode()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._client.connected():
            checks = asyncio.create_task(self._keep_checking())
            try:
                yield
            finally:
                checks.cancel()

    def close(self) -> None:
        """Do nothing, as the connections end with `running`."""

    async def _keep_checking(self) -> None:
        """Check the upstream regularly, and soon after a customer's request finds it not ready."""
        while True:
            if not self._fault:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._check_now.wait(), CHECK_SECONDS)
            if self._fault:
                await asyncio.sleep(_RECHECK_SECONDS)
            self._check_now.clear()
            await self._check()

    async def _check(self) -> None:
        """Ask the reference queries again, and set the fault by the answers."""
        try:
            decode = await self._client.ask(self.route, self._reference_items)
            outputs = decode()
        except UpstreamError as error:
            self._set_fault(self._fault or _UNREACHABLE, error.cause)
            return
        except Refusal:
            # An upstream that is only busy says nothing of its model.
            return
        if not same_answers(self._model.task, self._reference_outputs, outputs):
            self._set_fault(_OTHER_MODEL, "it answers as another model would")
        elif self._fault:
            logs.record("upstream", ready=True)
            self._fault = None

    def _set_fault(self, fault: str, cause: str) -> None:
        if fault != self._fault:
            logs.record("upstream", logging.WARNING, ready=False, cause=cause)
        self._fault = fault
