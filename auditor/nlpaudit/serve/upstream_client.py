"""This module carries requests to the owner's own server, and turns its failures into refusals.

`apis/` says how a request is written and its reply read. They travel by aiohttp and not by httpx:
every customer's request passes through here, and httpx takes several times the CPU.
"""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar

import aiohttp

from nlpaudit.apis.proxying import MISFITS, Encoded, UpstreamForm
from nlpaudit.apis.refusals import Refusal, overloaded
from nlpaudit.model.run.runner import Output
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.files import secret

T = TypeVar("T")
Decode = Callable[[], list[Output]]
"""This reads the replies to some items, and gives an output for each."""

TOKEN_VARIABLE = "AUDIT_UPSTREAM_TOKEN"
MAX_REPLY_BYTES = 32 * 2**20
"""This bounds the replies whose size cannot be foreseen, which all come at the start."""
_CONNECTIONS = 64
"""This many calls can be in progress. Any more wait here, which spares the upstream."""
_IDLE_SECONDS = 4.0
"""This is under the 5 seconds after which uvicorn, and so many a model server, hangs up."""
_REFUSALS_BY_STATUS = {400: "malformed", 413: "over_limit", 422: "over_limit"}
"""These statuses from the upstream blame the input, so the customer gets this kind of refusal."""


class UpstreamError(Refusal):
    """The upstream failed.

    The customer is not told why: `cause` is the owner's, and quotes no reply.
    """

    def __init__(self, cause: str, kind: str = "upstream", retry_after: int | None = None) -> None:
        super().__init__(kind, "The model could not answer this request.", retry_after)
        self.cause = cause


class Route(NamedTuple):
    """A route is a path of the upstream, with the API and the form that it is asked in."""

    api_name: str
    form: UpstreamForm
    path: str


class UpstreamClient:
    """A client makes calls to the upstream while it is `connected`, and counts their failures."""

    def __init__(self, settings: ServeSettings) -> None:
        self.url = (settings.upstream or "").rstrip("/")
        self.failures: Counter[str] = Counter()
        self._timeout = settings.upstream_timeout
        self._token = secret(TOKEN_VARIABLE)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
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

    async def ask(
        self,
        route: Route,
        items: Sequence[Encoded],
        is_for_customer: bool = False,
        is_trial: bool = False,
    ) -> Decode:
        """Send the items in as many calls as it takes, within the timeout.

        On a trial of the route, the server may also send outputs that it was not asked for.
        """
        return await self._in_time(self._ask(route, items, is_for_customer, is_trial))

    async def get(self, path: str) -> Any:
        """Give the JSON at this path, within the timeout."""
        return json.loads(await self._in_time(self._call(path)))

    async def _ask(
        self, route: Route, items: Sequence[Encoded], is_for_customer: bool, is_trial: bool
    ) -> Decode:
        form = route.form
        exchanges = []
        # They go in turn, so that one large request takes only one of the connections.
        for indexes in form.batches(items):
            batch = [items[index] for index in indexes]
            max_bytes = MAX_REPLY_BYTES if is_trial else form.max_reply_bytes(batch)
            replies = [
                await self._call(route.path, body, max_bytes, is_for_customer)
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
            async with asyncio.timeout(self._timeout):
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
                method, self.url + path, json=body, allow_redirects=False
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
