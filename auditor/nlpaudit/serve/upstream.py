"""This backend gets the true answers from the owner's own server, which may be slow, down or wrong.

`apis/` says how a request is written and its reply read. This file carries them, with aiohttp and
not httpx: every customer's request passes through here, and httpx takes several times the CPU.

The upstream is asked a few fixed reference queries at the start, and again while the proxy runs. If
its answers change, it is running another model than the defences were made for, and is not used.
"""

import asyncio
import json
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import aiohttp

from nlpaudit.apis.proxying import MISFITS, Encoded, Facts, FactSource, UpstreamForm
from nlpaudit.apis.refusals import Refusal, overloaded
from nlpaudit.apis.table import load_apis
from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.likeness import reference_queries, same_answers
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve import logs
from nlpaudit.serve.backend import Backend
from nlpaudit.serve.coalescing import Coalescer
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.files import secret

T = TypeVar("T")

TOKEN_VARIABLE = "AUDIT_UPSTREAM_TOKEN"
CHECK_SECONDS = 10.0
"""This is the pause between checks of the upstream's model. A shorter one costs it more queries."""
_RECHECK_SECONDS = 1.0
"""This is the pause while the upstream is at fault. It is short, so that recovery shows soon."""
MAX_REPLY_BYTES = 32 * 2**20
"""This bounds the replies whose size cannot be foreseen, which all come at the start."""
_CONNECTIONS = 64
"""This many calls can be in progress. Any more wait here, which spares the upstream."""
_IDLE_SECONDS = 4.0
"""This is under the 5 seconds after which uvicorn, and so many a model server, hangs up."""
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
_REFUSALS_BY_STATUS = {400: "malformed", 413: "over_limit", 422: "over_limit"}
"""These statuses from the upstream blame the input, so the customer gets this kind of refusal."""


class UpstreamError(Refusal):
    """The upstream failed.

    The customer is not told why: `cause` is the owner's, and quotes no reply.
    """

    def __init__(self, cause: str, kind: str = "upstream", retry_after: int | None = None) -> None:
        super().__init__(kind, "The model could not answer this request.", retry_after)
        self.cause = cause


def _may_be_one_inputs_fault(error: Exception) -> bool:
    """Say whether a shared call is worth repeating for each request. A busy upstream is spared."""
    signs_of_strain = ("overloaded", "not_ready", "upstream_timeout")
    return not (isinstance(error, Refusal) and error.kind in signs_of_strain)


class Upstream(Backend):
    """This is the owner's server.

    `connect` finds the API that it speaks, and sets the fields below.
    """

    api_name: str
    form: UpstreamForm
    _path: str

    def __init__(self, model: NetworkModel, settings: ServeSettings) -> None:
        self._model = model
        self._settings = settings
        self._url = (settings.upstream or "").rstrip("/")
        self._token = secret(TOKEN_VARIABLE)
        self._reference_items = [
            Encoded(query, model.task.encode(model.tokenizer, query))
            for query in reference_queries(model.task)
        ]
        self._fault: str | None = None
        self._tokens = 0
        self._is_discovered = False
        self._check_now = asyncio.Event()
        self._arrivals: deque[float] = deque(maxlen=_BUSY_REQUESTS)
        self.failures: Counter[str] = Counter()

    def connect(self, expected: Sequence[Output] | None) -> None:
        """Find how to ask the upstream. Later checks hold it to the answers that it gives now.

        `expected` has the model's own answers to the reference queries, if they are known.
        """
        self._reference_outputs = asyncio.run(self._discover(expected))
        self._is_discovered = True
        self.failures.clear()
        most = min(_MOST_SHARING, self.form.batch_size(self._reference_items[:1]))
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

    async def run(self, items: Sequence[Encoded], account: str) -> Callable[[], list[Output]]:
        if self._fault == _OTHER_MODEL:
            raise Refusal("not_ready", _OTHER_MODEL, retry_after=5)
        tokens = sum(len(window.ids) for item in items for window in item.windows)
        self._tokens += tokens
        try:
            if self._is_busy() and len(items) == 1 and tokens <= _MOST_SHARED_TOKENS:
                output = await self._shared_calls.submit(items[0], self.form.batch_group(items[0]))
                return lambda: [output]
            return await self._in_time(self._ask(items, is_for_customer=True))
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
        decode = await self._in_time(self._ask(items, is_for_customer=True))
        return decode()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._connected():
            checks = asyncio.create_task(self._keep_checking())
            try:
                yield
            finally:
                checks.cancel()

    def close(self) -> None:
        """Do nothing, as the connections end with `running`."""

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        """Open the pool of connections. It has no timeout of its own, as `_in_time` sets one."""
        headers = {}
        if self._token:
            headers["authorization"] = f"Bearer {self._token}"
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS, keepalive_timeout=_IDLE_SECONDS),
            headers=headers,
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self._session:
            yield

    async def _ask(
        self, items: Sequence[Encoded], is_for_customer: bool = False
    ) -> Callable[[], list[Output]]:
        """Send the items in as many calls as it takes. Give a function that reads the replies."""
        form = self.form
        exchanges = []
        # They go in turn, so that one large request takes only one of the connections.
        for indexes in form.batches(items):
            batch = [items[index] for index in indexes]
            # At first, a server may also send outputs that it was not asked for.
            max_bytes = form.max_reply_bytes(batch) if self._is_discovered else MAX_REPLY_BYTES
            replies = [
                await self._call(self._path, body, max_bytes, is_for_customer)
                for body in form.bodies(batch)
            ]
            exchanges.append((indexes, batch, replies))

        def decode() -> list[Output]:
            outputs: dict[int, Output] = {}
            try:
                for indexes, batch, replies in exchanges:
                    batch_outputs = form.read_all(list(map(json.loads, replies)), batch)
                    outputs.update(zip(indexes, batch_outputs, strict=True))
            except MISFITS:
                raise self._failed("its reply does not fit the model") from None
            return [outputs[index] for index in range(len(items))]

        return decode

    async def _in_time(self, exchange: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._settings.upstream_timeout):
                return await exchange
        except TimeoutError:
            raise self._failed("it took too long", "upstream_timeout") from None

    async def _call(
        self,
        path: str,
        body: Any = None,
        max_bytes: int = MAX_REPLY_BYTES,
        is_for_customer: bool = False,
        may_retry: bool = True,
    ) -> bytearray:
        """POST a body, or GET if there is none. Give the reply's content, or raise a refusal."""
        method = "GET" if body is None else "POST"
        content = bytearray()
        try:
            async with self._session.request(
                method, self._url + path, json=body, allow_redirects=False
            ) as reply:
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > max_bytes:
                        raise self._failed("its reply is too large")
        except aiohttp.ClientError as error:
            # It may close an idle connection just as that is used. Asking twice does no harm.
            was_dropped = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
            if may_retry and was_dropped:
                return await self._call(path, body, max_bytes, is_for_customer, may_retry=False)
            raise self._failed("it cannot be reached") from None
        if reply.status != 200:
            raise self._refusal_for(reply, is_for_customer)
        return content

    def _refusal_for(self, reply: aiohttp.ClientResponse, is_for_customer: bool) -> Refusal:
        """Make the refusal for a reply whose status is not 200."""
        if reply.status == 503:
            self.failures["it is not ready"] += 1
            return UpstreamError("it is not ready", "not_ready", retry_after=1)
        if is_for_customer and reply.status in _REFUSALS_BY_STATUS:
            # It takes the checks' requests, which have the same form, so the input is at fault.
            return UpstreamError(f"it answered {reply.status}", _REFUSALS_BY_STATUS[reply.status])
        if reply.status == 429:
            self.failures["it is busy"] += 1
            # Only four digits are read, which bounds the wait that is passed on.
            digits = reply.headers.get("retry-after", "")[:4]
            retry_after = 1
            if digits.isdecimal():
                retry_after = max(1, int(digits))
            return Refusal("overloaded", str(overloaded()), retry_after)
        return self._failed(f"it answered {reply.status}")

    def _failed(self, cause: str, kind: str = "upstream") -> UpstreamError:
        """Count a failure for the metrics, and make its error."""
        self.failures[cause] += 1
        return UpstreamError(cause, kind)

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
            outputs = await self._ask_reference_queries()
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
            logs.record("upstream", ready=False, cause=cause)
        self._fault = fault

    async def _ask_reference_queries(self) -> list[Output]:
        decode = await self._in_time(self._ask(self._reference_items))
        return decode()

    async def _discover(self, expected: Sequence[Output] | None) -> list[Output]:
        """Try each API's routes, until one gives answers to the reference queries that fit."""
        causes = {}
        runs_other_model = False
        async with self._connected():
            for api_name, form in self._candidate_forms(await self._facts()):
                self.api_name = api_name
                self.form = form
                for path in form.paths:
                    self._path = path
                    try:
                        decode = await self._in_time(self._ask(self._reference_items))
                        outputs = self._settle_scale(decode, expected)
                    except (Refusal, *MISFITS) as error:
                        cause = getattr(error, "cause", "it is busy, or takes other inputs")
                        causes[f"{api_name} at {path or '/'}"] = cause
                        continue
                    if outputs is not None:
                        return outputs
                    runs_other_model = True
        if runs_other_model:
            raise InputError(
                "The upstream answers otherwise than this model does. Give the MODEL that it runs, "
                "or choose among its models with --upstream-model."
            )
        if not causes:
            raise InputError(
                f"--upstream-dialect {self._settings.upstream_dialect} has no route for the task "
                f"{self._model.task.name}. For kserve, --upstream ends in /v2/models/NAME."
            )
        attempts = "; ".join(f"{route}: {cause}" for route, cause in causes.items())
        raise AuditError(
            f"The upstream gives no answers that fit this model ({attempts}). Check that it is "
            f"running this model, and --upstream, --upstream-model and {TOKEN_VARIABLE}."
        )

    def _settle_scale(
        self, decode: Callable[[], list[Output]], expected: Sequence[Output] | None
    ) -> list[Output] | None:
        """Read the reference replies on each scale that the form allows, until they fit.

        Return None if they can be read, but only as another model's answers.
        """
        misfits = []
        for scale in self.form.scales():
            self.form.scale = scale
            try:
                outputs = decode()
            except UpstreamError as error:
                misfits.append(error)
                continue
            if expected is None or same_answers(self._model.task, expected, outputs):
                return outputs
        if len(misfits) == len(self.form.scales()):
            raise misfits[0]
        return None

    def _candidate_forms(self, facts: Facts) -> list[tuple[str, UpstreamForm]]:
        """Return the name and form of each API that could carry this model's answers."""
        if self._settings.upstream_model:
            facts = replace(facts, model_name=self._settings.upstream_model)
        chosen_api = self._settings.upstream_dialect
        apis = load_apis()
        if chosen_api:
            facts = replace(facts, server=chosen_api)
            apis = {chosen_api: apis[chosen_api]}
        elif facts.server in apis:
            # A server that says what it is has its own API tried first.
            apis = {facts.server: apis[facts.server]} | apis
        candidates = []
        for name, api in apis.items():
            for form_type in api.upstream_forms_for(self._model.task.kind):
                form = form_type(self._model, facts)
                if form.fits():
                    candidates.append((name, form))
        return candidates

    async def _facts(self) -> Facts:
        """Read the first description that the upstream gives of itself, in whichever API."""
        for source in self._fact_sources():
            for path in source.paths:
                with suppress(Refusal, *MISFITS):
                    description = json.loads(await self._in_time(self._call(path)))
                    return source.read(dict(description))
        return Facts()

    def _fact_sources(self) -> list[FactSource]:
        """Give the places where the upstream may describe itself, given its address."""
        sources = []
        for name, api in load_apis().items():
            source = api.fact_source
            if source is None:
                continue
            if source.address_part is None:
                sources.append(source)
            elif source.address_part in self._url or name == self._settings.upstream_dialect:
                return [source]
        return sources
