"""This module holds the server's HTTP routes, and turns each refusal into a response."""

import asyncio
import json
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from nlpaudit.apis.api import Describe
from nlpaudit.apis.refusals import Refusal, overloaded
from nlpaudit.apis.serving import Inference, RawReply, RequestBody
from nlpaudit.apis.table import load_apis, post_routes
from nlpaudit.serve import logs, openapi
from nlpaudit.serve.access import Access
from nlpaudit.serve.metrics import Metrics
from nlpaudit.serve.service import Service
from nlpaudit.settings import ANONYMOUS

BODY_SECONDS = 10.0
"""A body must arrive within this time. Longer suits slow links, but lets a client hold a place."""
_QUICK_BYTES = 20_000
"""A smaller body is parsed on the event loop. A larger one would stall it, so goes to a thread."""
_UNWATCHED_SECONDS = 0.05
"""Only after this long is a client watched for hanging up. That spares quick requests a task."""
_BODIES_AT_ONCE = 8
"""One account may have as many bytes in progress as so many of the largest bodies."""
_COMPRESSIONS = frozenset({"gzip", "deflate", "br", "zstd"})
_JSON_ENCODER = json.JSONEncoder(allow_nan=False)


@dataclass
class _Exchange:
    """This holds what is learnt about one inference request while it is handled."""

    request_id: str
    account: str | None = None
    """This is set once the request counts as one of that account's in progress."""
    reserved_bytes: int = 0
    log_fields: dict[str, Any] = field(default_factory=dict)


@dataclass
class Routes:
    """This answers the server's routes, and limits the requests that are in progress at once."""

    service: Service
    access: Access
    metrics: Metrics
    info: Mapping[str, Any]
    require_defences: bool = False
    root_dialect: str | None = None
    _in_progress: int = 0
    _requests_by_account: Counter[str] = field(default_factory=Counter)
    _bytes_by_account: Counter[str] = field(default_factory=Counter)

    def app(self) -> ASGIApp:
        """Build the ASGI application, with the routes of every API."""
        bodies = post_routes(self.root_dialect, self.service.model.task)
        specification = openapi.specification(bodies)
        page = openapi.page(specification)
        routes = [
            Route("/health", self._health),
            Route("/ping", self._health),
            Route("/live", _live),
            Route("/info", self._info),
            Route("/metrics", self._metrics),
            Route("/openapi.json", lambda _: _json(specification)),
            Route("/docs", lambda _: HTMLResponse(page)),
        ]
        for api in load_apis().values():
            routes += [Route(path, self._health) for path in api.ready_paths]
            routes += [Route(path, _live) for path in api.live_paths]
            for path, describe in api.metadata_routes.items():
                routes.append(Route(path, partial(self._metadata, describe)))
        inference_routes = [
            Route(path, partial(self._infer, body_type), methods=["POST"])
            for path, body_type in bodies.items()
        ]
        handlers = {Refusal: _refused, HTTPException: _no_route}
        router = Starlette(
            routes=inference_routes + routes,
            exception_handlers=handlers,
            lifespan=lambda _: self.service.backend.running(),
        )

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            # `_infer` needs none of Starlette's layers, which would take a twentieth of its time.
            if scope.get("method") == "POST" and scope["path"] in bodies:
                response = await self._infer(bodies[scope["path"]], Request(scope, receive))
                await response(scope, receive, send)
            else:
                await router(scope, receive, send)

        return app

    async def _infer(self, body_type: type[RequestBody], request: Request) -> Response:
        """Answer or refuse an inference request, and count and log it either way."""
        start = time.perf_counter()
        exchange = _Exchange(request_id=secrets.token_hex(16))
        self._in_progress += 1
        try:
            response = _response(await self._respond(body_type, request, exchange))
            outcome = "answered"
            self.metrics.seconds.observe(time.perf_counter() - start)
        except Exception as error:
            refusal = _as_refusal(error, exchange.request_id)
            response = await _refused(request, refusal)
            outcome = refusal.kind
        finally:
            self._in_progress -= 1
            if exchange.account:
                self._give_place_back(exchange.account, exchange.reserved_bytes)
        self.metrics.requests.labels(outcome).inc()
        logs.record(
            "request",
            request=exchange.request_id,
            **exchange.log_fields,
            outcome=outcome,
            status=response.status_code,
            ms=round(1000 * (time.perf_counter() - start), 1),
        )
        response.raw_headers.append((b"x-request-id", exchange.request_id.encode()))
        return response

    async def _respond(
        self, body_type: type[RequestBody], request: Request, exchange: _Exchange
    ) -> Any:
        """Give the reply, or raise a refusal. Fill `exchange` in along the way."""
        service = self.service
        caller = self.access.caller(request.headers)
        exchange.log_fields["account"] = caller.account
        self._take_place(caller.account, exchange)
        self._check_defences()
        service.refuse_if_blocked(caller.account)
        self._reserve_bytes(caller.account, request, exchange)
        body = await _read_body(request, service.limits.max_body_bytes, body_type.batch_advice)

        def parse() -> Inference:
            parsed = body_type.parse(body, request.headers, service.limits.max_batch)
            return parsed.prompted_inference(service.model)

        if len(body) < _QUICK_BYTES:
            inference = parse()
        else:
            inference = await asyncio.to_thread(parse)
        exchange.log_fields["queries"] = len(inference.queries)
        if inference.without_model:
            return await service.answer_without_model(inference, caller)

        work = service.answer(inference, caller, exchange.request_id)
        document, review = await _unless_abandoned(request, work)
        if review.scores:
            for score in review.scores:
                self.metrics.scores.observe(score)
            exchange.log_fields |= {
                "flagged": review.flagged.count(True),
                "score": round(max(review.scores), 2),
                "under_alert": review.under_alert,
                "on_watch": bool(review.watch),
            }
        if review.rejected:
            raise Refusal("rejected", "The request was refused.")
        return document

    def _take_place(self, account: str, exchange: _Exchange) -> None:
        """Count a request as its account's, and refuse it if too many are in progress."""
        exchange.account = account
        self._requests_by_account[account] += 1
        places = self.service.limits.max_requests
        # No named account may take more than half of the places.
        is_over_half = self._requests_by_account[account] > (places + 1) // 2
        if account != ANONYMOUS and is_over_half:
            raise overloaded()
        if self._in_progress > places or self.service.backend.is_full:
            raise overloaded()

    def _give_place_back(self, account: str, reserved_bytes: int) -> None:
        self._requests_by_account[account] -= 1
        self._bytes_by_account[account] -= reserved_bytes
        if not self._requests_by_account[account]:
            del self._requests_by_account[account], self._bytes_by_account[account]

    def _reserve_bytes(self, account: str, request: Request, exchange: _Exchange) -> None:
        """Bound the memory that one named account's requests in progress can take.

        A body that does not declare its length counts as the largest that is allowed.
        """
        limit = self.service.limits.max_body_bytes
        exchange.reserved_bytes = min(limit, int(request.headers.get("content-length", limit)))
        self._bytes_by_account[account] += exchange.reserved_bytes
        if account != ANONYMOUS and self._bytes_by_account[account] > _BODIES_AT_ONCE * limit:
            raise overloaded()

    def _admit(self, request: Request) -> None:
        """Admit a request that only reads what the server says of itself."""
        if key := self.access.admit(request.headers):
            self.service.refuse_if_blocked(key.account)

    async def _health(self, request: Request) -> Response:
        """Answer 200 only if the keys, the model and the defences are all in working order."""
        self.access.check_keys_are_readable()
        if fault := self.service.backend.fault:
            raise Refusal("not_ready", fault)
        if self.service.guard.has_lost_a_part():
            raise Refusal("not_ready", "The server is not ready.", retry_after=5)
        self._check_defences()
        return _json({"status": "ok"})

    def _check_defences(self) -> None:
        """Refuse if a required defence has stopped. A customer is not told which: the log says."""
        if self.require_defences and self.service.guard.stopped():
            raise Refusal("not_ready", "The server is not ready.", retry_after=5)

    async def _metadata(self, describe: Describe, request: Request) -> Response:
        self._admit(request)
        return _json(describe(self.service.model, self.info))

    async def _info(self, request: Request) -> Response:
        self._admit(request)
        return _json(self.info)

    async def _metrics(self, request: Request) -> Response:
        if not self.access.is_operator(request.headers):
            # A request with no valid key gets a 401 from this, and any other the 403 below.
            self.access.admit(request.headers)
            raise Refusal("forbidden", "This route needs an operator's key.")
        return Response(await asyncio.to_thread(self.metrics.page), media_type=CONTENT_TYPE_LATEST)


async def _live(request: Request) -> Response:
    return _json({"live": True})


async def _read_body(request: Request, limit: int, advice: str) -> bytes:
    """Read a request's body, and refuse one that is compressed, too large or too slow."""
    headers = request.headers
    if not _COMPRESSIONS.isdisjoint(map(str.lower, headers.getlist("content-encoding"))):
        raise Refusal("malformed", "The body is compressed. Send it without a Content-Encoding.")
    body = bytearray()
    is_too_large = int(headers.get("content-length", 0)) > limit
    has_more = True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while has_more and not is_too_large:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message.get("body", b"")
                has_more = message.get("more_body", False)
                is_too_large = len(body) > limit
    except TimeoutError:
        raise Refusal("timeout", f"The body took over {BODY_SECONDS:g} seconds.") from None
    if is_too_large:
        raise Refusal("too_large", f"The body may have {limit:,} bytes. {advice}")
    return bytes(body)


async def _unless_abandoned(request: Request, work: Awaitable[Any]) -> Any:
    """Wait for the work, but cancel it if the client hangs up first."""
    loop = asyncio.get_running_loop()
    watchers = []

    async def watch() -> None:
        # Once the body is read, the only message left to come is that the client has gone.
        await request.receive()
        deadline.reschedule(loop.time())

    timer = loop.call_later(_UNWATCHED_SECONDS, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as deadline:
            return await work
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


def _as_refusal(error: Exception, request_id: str) -> Refusal:
    """Give the refusal for any error. One that nobody foresaw is logged, and told as a 500."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return Refusal("abandoned", "The client has gone.")
    logs.log.error("A request failed.", exc_info=error, extra={"fields": {"request": request_id}})
    return Refusal("internal", "The server failed.")


async def _refused(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, Refusal)
    error = str(refusal)
    for api in load_apis().values():
        if api.error_for_client:
            error = api.error_for_client(refusal, request.headers) or error
    response = _json({"error": error, "error_type": refusal.kind}, refusal.status)
    if refusal.retry_after:
        response.headers["retry-after"] = str(refusal.retry_after)
    if refusal.kind == "unauthorized":
        response.headers["www-authenticate"] = "Bearer"
    return response


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    kind = "wrong_method" if error.status_code == 405 else "not_found"
    response = await _refused(request, Refusal(kind, "POST to / or /predict. See /docs."))
    response.headers.update(error.headers or {})
    return response


def _response(reply: object) -> Response:
    if isinstance(reply, RawReply):
        return Response(reply.content, 200, reply.headers, "application/octet-stream")
    return _json(reply)


def _json(document: object, status: int = 200) -> Response:
    """Make a JSON response. It is in ASCII, since an answer can hold half a surrogate pair."""
    return Response(_JSON_ENCODER.encode(document), status, media_type="application/json")
