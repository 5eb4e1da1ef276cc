"""The HTTP routes."""

import asyncio
import json
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from nlpaudit.apis.refusals import Refusal, overloaded
from nlpaudit.apis.serving import Inference, RequestBody, parse_body
from nlpaudit.apis.table import load_apis, post_routes
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.serve import logs, openapi
from nlpaudit.serve.access import Access
from nlpaudit.serve.metrics import Metrics
from nlpaudit.serve.service import Service
from nlpaudit.settings import ANONYMOUS

BODY_SECONDS = 10.0
_QUICK_BYTES = 20_000
_BODIES_AT_ONCE = 8
"""One account may have as many bytes in progress as so many of the largest bodies."""


@dataclass
class Routes:
    service: Service
    access: Access
    metrics: Metrics
    info: Mapping[str, Any]
    require_defences: bool = False
    root_dialect: str | None = None
    _in_progress: int = 0
    _by_account: Counter[str] = field(default_factory=Counter)
    _bytes_by_account: Counter[str] = field(default_factory=Counter)

    def app(self) -> Starlette:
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
        # A request is matched against each route in turn, so the busy ones go first.
        inference_routes = [
            Route(path, partial(self._infer, body_type), methods=["POST"])
            for path, body_type in bodies.items()
        ]
        handlers = {Refusal: _refused, HTTPException: _no_route}
        return Starlette(
            routes=inference_routes + routes,
            exception_handlers=handlers,
            lifespan=lambda _: self.service.backend.running(),
        )

    async def _infer(self, body_type: type[RequestBody], request: Request) -> Response:
        start, facts = time.perf_counter(), dict[str, Any](request=uuid.uuid4().hex)
        self._in_progress += 1
        try:
            response, outcome = _json(await self._respond(body_type, request, facts)), "answered"
            self.metrics.seconds.observe(time.perf_counter() - start)
        except Exception as error:
            refusal = _as_refusal(error, facts["request"])
            response, outcome = await _refused(request, refusal), refusal.kind
        finally:
            self._in_progress -= 1
            if account := facts.get("account"):
                self._by_account -= Counter([account])
                self._bytes_by_account -= Counter({account: facts.pop("bytes", 0)})
        self.metrics.requests.labels(outcome).inc()
        spent = round(1000 * (time.perf_counter() - start), 1)
        logs.record("request", **facts, outcome=outcome, status=response.status_code, ms=spent)
        response.headers["x-request-id"] = facts["request"]
        return response

    async def _respond(
        self, body_type: type[RequestBody], request: Request, facts: dict[str, Any]
    ) -> Any:
        """Fills `facts` for the log as it learns them."""
        service, caller = self.service, self.access.caller(request.headers)
        facts["account"] = caller.account
        self._by_account[caller.account] += 1
        most = service.limits.max_requests
        # No named account may take every place.
        greedy = caller.account != ANONYMOUS and self._by_account[caller.account] > (most + 1) // 2
        if self._in_progress > most or greedy or service.backend.is_full:
            raise overloaded()
        self._check_defences()
        service.refuse_if_blocked(caller.account)
        self._hold_bytes(request, facts)
        body = await _body(request, service.limits.max_body_bytes)

        def read() -> Inference:
            return parse_body(body, body_type, service.limits.max_batch).inference(service.model)

        asked = read() if len(body) < _QUICK_BYTES else await asyncio.to_thread(read)
        facts["queries"] = len(asked.queries)
        if asked.without_model:
            return await service.answer_without_model(asked, caller)
        work = service.answer(asked, caller, facts["request"])
        document, review = await _unless_abandoned(request, work)
        if review.scores:
            for score in review.scores:
                self.metrics.scores.observe(score)
            facts |= {"flagged": sum(review.flagged), "score": round(max(review.scores), 2)}
            facts |= {"under_alert": review.under_alert, "on_watch": bool(review.watch)}
        if review.rejected:
            raise Refusal("rejected", "The request was refused.")
        return document

    def _hold_bytes(self, request: Request, facts: dict[str, Any]) -> None:
        """Bound the memory that one named account's requests in progress can take."""
        account, limit = facts["account"], self.service.limits.max_body_bytes
        facts["bytes"] = min(limit, int(request.headers.get("content-length", limit)))
        self._bytes_by_account[account] += facts["bytes"]
        if account != ANONYMOUS and self._bytes_by_account[account] > _BODIES_AT_ONCE * limit:
            raise overloaded()

    def _admit(self, request: Request) -> None:
        """Admit a request that only reads what the server says of itself."""
        if key := self.access.admit(request.headers):
            self.service.refuse_if_blocked(key.account)

    async def _health(self, request: Request) -> Response:
        _ = self.access.needs_keys
        if fault := self.service.backend.fault:
            raise Refusal("not_ready", fault)
        if self.service.guard.has_lost_a_part():
            raise Refusal("not_ready", "The server is not ready.", 5)
        self._check_defences()
        return _json({"status": "ok"})

    def _check_defences(self) -> None:
        """A customer must not learn which has stopped. The guard's own log says."""
        if self.require_defences and self.service.guard.stopped():
            raise Refusal("not_ready", "The server is not ready.", 5)

    async def _metadata(
        self, describe: Callable[[NetworkModel, str], Any], request: Request
    ) -> Response:
        self._admit(request)
        return _json(describe(self.service.model, self.info["model_id"]))

    async def _info(self, request: Request) -> Response:
        self._admit(request)
        return _json(self.info)

    async def _metrics(self, request: Request) -> Response:
        if not self.access.is_operator(request.headers):
            self.access.admit(request.headers)
            raise Refusal("forbidden", "This route needs an operator's key.")
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _live(request: Request) -> Response:
    return _json({"live": True})


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refusal("too_large", f"The body may have {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise Refusal("timeout", f"The body took over {BODY_SECONDS:g} seconds.") from None
    return bytes(body)


async def _unless_abandoned(request: Request, work: Awaitable[Any]) -> Any:
    """Once the body is read, the only message left to come is that the client has gone."""
    task, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        gone.cancel()


def _as_refusal(error: Exception, request: str) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return Refusal("abandoned", "The client has gone.")
    logs.log.error("A request failed.", exc_info=error, extra={"fields": {"request": request}})
    return Refusal("internal", "The server failed.")


async def _refused(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, Refusal)
    response = _json({"error": str(refusal), "error_type": refusal.kind}, refusal.status)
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


def _json(document: object, status: int = 200) -> Response:
    """In ASCII, since an answer can hold half a surrogate pair."""
    return Response(json.dumps(document, allow_nan=False), status, media_type="application/json")
