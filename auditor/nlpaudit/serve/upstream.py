"""The owner's own server, as a source of true answers that may be slow, down or wrong.

`apis/` says how a request is written and its reply read. This file carries them, with aiohttp and
not httpx: every customer's request passes through here, and httpx takes several times the CPU.
"""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import aiohttp

from nlpaudit.apis.proxying import MISFITS, Encoded, Facts, FactSource, UpstreamForm
from nlpaudit.apis.refusals import Refusal, overloaded
from nlpaudit.apis.table import load_apis
from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.likeness import reference_queries, same_answers
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve import logs
from nlpaudit.serve.backend import Backend
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.files import secret

TOKEN_VARIABLE = "AUDIT_UPSTREAM_TOKEN"
CHECK_SECONDS = 10.0
"""Between two checks that it still runs the same model."""
MAX_REPLY_BYTES = 32 * 2**20
_CONNECTIONS = 64
_IDLE_SECONDS = 4.0
"""Under the 5 after which uvicorn, and so many a model server, closes a connection."""
_OTHER_MODEL = "The server is not running its usual model."
_UNREACHABLE = "The model cannot be reached."
_CUSTOMERS_FAULTS = {400: "malformed", 413: "over_limit", 422: "over_limit"}


class UpstreamError(Refusal):
    """A customer gets only the usual words. `cause` is for the owner, and quotes no reply."""

    def __init__(self, cause: str, kind: str = "upstream", retry_after: int | None = None) -> None:
        super().__init__(kind, "The model could not answer this request.", retry_after)
        self.cause = cause


class Upstream(Backend):
    """The owner's server. `connect` finds the API that it speaks, and sets these three."""

    api_name: str
    form: UpstreamForm
    _path: str

    def __init__(self, model: NetworkModel, settings: ServeSettings) -> None:
        self._model, self._settings = model, settings
        self._url, self._token = (settings.upstream or "").rstrip("/"), secret(TOKEN_VARIABLE)
        self._canary = [
            Encoded(q, model.task.encode(model.tokenizer, q)) for q in reference_queries(model.task)
        ]
        self._fault: str | None = None
        self._tokens = 0
        self._is_discovered = False
        self._doubted = asyncio.Event()
        self.failures: Counter[str] = Counter()

    def connect(self) -> list[Output]:
        """Finds how to ask it. Gives its answers to the reference queries, and holds it to them."""
        self._reference = asyncio.run(self._discover())
        return self._reference

    @property
    def is_full(self) -> bool:
        """The limit on requests in progress bounds what waits here."""
        return False

    @property
    def fault(self) -> str | None:
        return self._fault

    @property
    def queued_tokens(self) -> int:
        return self._tokens

    async def run(self, items: Sequence[Encoded], account: str) -> Callable[[], list[Output]]:
        if self._fault == _OTHER_MODEL:
            raise Refusal("not_ready", _OTHER_MODEL, 5)
        tokens = sum(len(window.ids) for item in items for window in item.windows)
        self._tokens += tokens
        try:
            return await self._ask(items)
        except UpstreamError as error:
            if error.kind == "not_ready":
                self._fault = self._fault or _UNREACHABLE
                self._doubted.set()
            raise
        finally:
            self._tokens -= tokens

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._connected():
            checks = asyncio.create_task(self._keep_checking())
            try:
                yield
            finally:
                checks.cancel()

    def close(self) -> None:
        """Its connections end with `running`."""

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS, keepalive_timeout=_IDLE_SECONDS),
            headers={"authorization": f"Bearer {self._token}"} if self._token else {},
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self._session:
            yield

    async def _ask(self, items: Sequence[Encoded]) -> Callable[[], list[Output]]:
        form = self.form
        is_customers = items is not self._canary
        exchanges = []
        async with self._in_time():
            # They go in turn, so that one large request takes only one of the connections.
            for indexes in form.batches(items):
                batch = [items[index] for index in indexes]
                # At first, a server may also send outputs that it was not asked for.
                most = form.max_reply_bytes(batch) if self._is_discovered else MAX_REPLY_BYTES
                reply = await self._call(self._path, form.body(batch), most, is_customers)
                exchanges.append((indexes, batch, reply))

        def decode() -> list[Output]:
            outputs: dict[int, Output] = {}
            try:
                for indexes, batch, reply in exchanges:
                    outputs.update(zip(indexes, form.read(json.loads(reply), batch), strict=True))
            except MISFITS:
                raise self._failed("its reply does not fit the model") from None
            return [outputs[index] for index in range(len(items))]

        return decode

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._settings.upstream_timeout):
                yield
        except TimeoutError:
            raise self._failed("it took too long", "upstream_timeout") from None

    async def _call(
        self,
        path: str,
        body: Any = None,
        most_bytes: int = MAX_REPLY_BYTES,
        is_customers: bool = False,
        again: bool = True,
    ) -> bytearray:
        method, content = "GET" if body is None else "POST", bytearray()
        try:
            async with self._session.request(
                method, self._url + path, json=body, allow_redirects=False
            ) as reply:
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > most_bytes:
                        raise self._failed("its reply is too large")
        except aiohttp.ClientError as error:
            # It may close an idle connection just as that is used. Asking twice does no harm.
            if again and isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError):
                return await self._call(path, body, most_bytes, is_customers, again=False)
            raise self._failed("it cannot be reached") from None
        if reply.status == 200:
            return content
        if reply.status == 503:
            self.failures["it is not ready"] += 1
            raise UpstreamError("it is not ready", "not_ready", 1)
        if is_customers and reply.status in _CUSTOMERS_FAULTS:
            # It takes the checks' requests, which have the same form, so the input is at fault.
            raise UpstreamError(f"it answered {reply.status}", _CUSTOMERS_FAULTS[reply.status])
        if reply.status == 429:
            wait = reply.headers.get("retry-after", "")[:4]
            self.failures["it is busy"] += 1
            raise Refusal(
                "overloaded", str(overloaded()), max(1, int(wait)) if wait.isdecimal() else 1
            )
        raise self._failed(f"it answered {reply.status}")

    def _failed(self, cause: str, kind: str = "upstream") -> UpstreamError:
        self.failures[cause] += 1
        return UpstreamError(cause, kind)

    async def _keep_checking(self) -> None:
        while True:
            if not self._fault:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._doubted.wait(), CHECK_SECONDS)
            if self._fault:
                await asyncio.sleep(1.0)
            self._doubted.clear()
            try:
                outputs = (await self._ask(self._canary))()
                same = same_answers(self._model.task, self._reference, outputs)
                fault, cause = None if same else _OTHER_MODEL, "it answers as another model would"
            except UpstreamError as error:
                fault, cause = self._fault or _UNREACHABLE, error.cause
            except Refusal:
                continue
            if fault != self._fault:
                logs.record("upstream", ready=not fault, **{"cause": cause} if fault else {})
            self._fault = fault

    async def _discover(self) -> list[Output]:
        """Try each API's routes, until one gives answers to the reference queries that fit."""
        causes = {}
        async with self._connected():
            for api_name, form in self._candidate_forms(await self._facts()):
                self.api_name = api_name
                self.form = form
                for path in form.paths:
                    self._path = path
                    try:
                        outputs = (await self._ask(self._canary))()
                    except (Refusal, *MISFITS) as error:
                        cause = getattr(error, "cause", "it is busy, or takes other inputs")
                        causes[f"{api_name} at {path or '/'}"] = cause
                    else:
                        self.failures.clear()
                        self._is_discovered = True
                        return outputs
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

    def _candidate_forms(self, facts: Facts) -> list[tuple[str, UpstreamForm]]:
        """Return the name and form of each API that could carry this model's answers."""
        if self._settings.upstream_model:
            facts = replace(facts, model_name=self._settings.upstream_model)
        chosen_api = self._settings.upstream_dialect
        candidates = []
        for name, api in load_apis().items():
            form_type = api.upstream_forms.get(self._model.task.kind)
            if form_type is None or (chosen_api and chosen_api != name):
                continue
            form = form_type(self._model, facts)
            if form.fits():
                candidates.append((name, form))
        return candidates

    async def _facts(self) -> Facts:
        """Read the first description that the upstream gives of itself, in whichever API."""
        for source in self._fact_sources():
            for path in source.paths:
                with suppress(Refusal, *MISFITS):
                    async with self._in_time():
                        return source.read(dict(json.loads(await self._call(path))))
        return Facts()

    def _fact_sources(self) -> list[FactSource]:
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
