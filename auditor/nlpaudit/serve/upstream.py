"""The owner's own server, as a source of true answers that may be slow, down or wrong."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.likeness import reference_queries, same_answers
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve import logs
from nlpaudit.serve.backend import Backend, Encoded
from nlpaudit.serve.refusals import Refusal, overloaded
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.serve.upstream_dialects import DIALECTS, MISFITS, KServe, UpstreamDialect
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
        dialect = self.dialect
        parts = [(places, [items[n] for n in places]) for places in dialect.parts(items)]
        # In turn, so that one large request takes one of its connections.
        async with self._in_time():
            replies = []
            for _, own in parts:
                # At first, a server may also send outputs that it was not asked for.
                most = dialect.most_reply_bytes(own) if self._is_discovered else MAX_REPLY_BYTES
                is_customers = items is not self._canary
                replies.append(await self._call(self._path, dialect.body(own), most, is_customers))

        def decode() -> list[Output]:
            found: dict[int, Output] = {}
            try:
                for (places, own), reply in zip(parts, replies, strict=True):
                    found.update(zip(places, dialect.read(json.loads(reply), own), strict=True))
            except MISFITS:
                raise self._failed("its reply does not fit the model") from None
            return [found[place] for place in range(len(items))]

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
        chosen, tried = self._settings.upstream_dialect, {}
        async with self._connected():
            facts = await self._facts()
            for name in [chosen] if chosen else DIALECTS:
                self.dialect: UpstreamDialect = DIALECTS[name](self._model, facts)
                for path in self.dialect.paths():
                    self._path: str = path
                    try:
                        outputs = (await self._ask(self._canary))()
                    except (Refusal, *MISFITS) as error:
                        tried[f"{name} at {self._path or '/'}"] = getattr(
                            error, "cause", "it is busy, or takes other inputs"
                        )
                    else:
                        self.failures.clear()
                        self._is_discovered = True
                        return outputs
        if not tried:
            raise InputError(
                f"--upstream-dialect {chosen} has no route for the task {self._model.task.name}. "
                "For kserve, --upstream ends in /v2/models/NAME."
            )
        found = "; ".join(f"{how}: {cause}" for how, cause in tried.items())
        raise AuditError(
            f"The upstream gives no answers that fit this model ({found}). Check that it is "
            f"running this model, and --upstream, --upstream-model and {TOKEN_VARIABLE}."
        )

    async def _facts(self) -> dict[str, Any]:
        """From KServe's metadata, text-embeddings-inference's /info or OpenAI's list of models."""
        facts: dict[str, Any] = {}
        kserve = "/v2/models/" in self._url or self._settings.upstream_dialect == KServe.name
        for path in [""] if kserve else ["/info", "/v1/models", "/models"]:
            with suppress(Refusal, *MISFITS):
                async with self._in_time():
                    facts = dict(json.loads(await self._call(path)))
                break
        name = self._settings.upstream_model
        with suppress(*MISFITS):
            name = name or facts.get("model_id") or facts["data"][0]["id"]
        most = facts.get("max_client_batch_size")
        return facts | {
            "model": name or "default",
            "max_client_batch_size": most if isinstance(most, int) and most > 0 else None,
        }
