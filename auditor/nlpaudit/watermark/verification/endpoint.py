"""Sends the probes' text, and nothing else, to a suspect's endpoint."""

import http.client
import json
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nlpaudit.errors import AuditError, InputError, first_line
from nlpaudit.progress import Progress
from nlpaudit.report.printable import printable
from nlpaudit.tasks.answer_kind import AnswerKind
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.types import Query
from nlpaudit.watermark.verification.batch_routes import BATCH, batch_route
from nlpaudit.watermark.verification.case import Case
from nlpaudit.watermark.verification.replies import MAX_REPLY_BYTES, plain_reply
from nlpaudit.watermark.verification.suspects import SuspectReplies

TOKEN_VARIABLE = "AUDIT_SUSPECT_TOKEN"
ATTEMPTS = 4
FAILURES_IN_A_ROW = 5
ROUNDS = 3
"""Of asking the probes that have no reply yet."""
COLD_START_SECONDS = 300.0
"""How long 503s are waited out, in all."""
_PAUSE = 5.0
_LONGEST_WAIT = 60.0
_BAD_BODY = (400, 413, 415, 422)
_PASSING = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Endpoint:
    url: str
    rate_limit: float = 2.0
    """Requests a second, retries included."""
    timeout: float = 30.0
    model: str | None = None
    """For an API that serves several."""

    def __post_init__(self) -> None:
        try:
            parts = urllib.parse.urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError("--url must be an http:// or https:// address.")
        if parts.username:
            raise InputError(f"--url holds a user name. Put the token in {TOKEN_VARIABLE}.")
        if not (self.rate_limit > 0 and self.timeout > 0):
            raise InputError("--rate-limit and --timeout must be above 0.")

    @property
    def name(self) -> str:
        """Without the query string, which often holds a key."""
        return self.url.partition("?")[0]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Customers' text and the token go only where the owner said."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class _NoReplyError(Exception):
    def __init__(self, problem: str, status: int | None = None, wait: float = 0.0) -> None:
        """`status` is None for a fault of the connection or of the reply's content."""
        super().__init__(problem)
        self.status, self.wait = status, wait

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status in _PASSING


def ask_endpoint(endpoint: Endpoint, case: Case, progress: Progress) -> SuspectReplies:
    client, probes = _Client(endpoint, case.kind, progress), case.probes
    route = batch_route(endpoint.url, case.kind, endpoint.model)
    batches = [tuple(own) for own in (route.batches(probes) if route else zip(probes))]
    replies: dict[str, Any] = {}
    errors: dict[tuple[str, ...], _NoReplyError] = {}
    due = batches

    def ask(names: Sequence[str]) -> list[Any]:
        queries = [probes[name] for name in names]
        if route is None:
            return [client.ask(queries[0])]
        return route.split(client.post(route.body(queries), queries[0]), len(queries))

    with progress.stage("Asking the suspect", len(probes)) as advance:
        for _ in range(ROUNDS):
            failures = 0
            for names in due:
                first_try = names not in errors
                try:
                    replies.update(zip(names, ask(names), strict=True))
                    failures = 0
                except _NoReplyError as error:
                    errors[names], last, failures = error, error, failures + 1
                advance(first_try * len(names))
                if failures == min(FAILURES_IN_A_ROW, len(batches)):
                    break
            if probes and not replies:
                raise AuditError(
                    f"{endpoint.name} failed {failures} probes in a row ({last}). Check the "
                    "address and its format."
                )
            # Those not yet sent come first, so that a few bad probes cannot hold them up.
            due = [own for own in due if own[0] not in replies and own not in errors] + [
                own for own, error in errors.items() if own[0] not in replies and error.may_pass
            ]
            client.pause(_PAUSE)
    if failed := sum(len(own) for own in errors if own[0] not in replies):
        unsent = len(probes) - len(replies) - failed
        rest = f", so {unsent:,} more were not sent" if unsent else ""
        progress.caution(f"{endpoint.name} failed {failed:,} probe(s) ({last}){rest}.")
    return SuspectReplies({"name": endpoint.name, "fingerprint": None}, replies)


def _same_labels(one: Any, other: Any) -> bool:
    """Say whether two parts of a reply name the same labels, which one answer never does."""

    def labels(part: Any) -> Any:
        if isinstance(part, list):
            return [labels(own) for own in part]
        return part.get("label", list(part)) if isinstance(part, Mapping) else part

    return bool(labels(one) == labels(other)) and not isinstance(one, int | float)


class _Client:
    def __init__(self, endpoint: Endpoint, kind: AnswerKind[Any], progress: Progress) -> None:
        self._endpoint, self._kind, self._progress = endpoint, kind, progress
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json"}
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if self._token:
            if not (self._token.isascii() and self._token.isprintable()):
                raise InputError(
                    f"{TOKEN_VARIABLE} holds characters that no token has. Set it again."
                )
            self._headers["Authorization"] = f"Bearer {self._token}"
        self._next, self._waited = 0.0, 0.0
        self._admitted = False
        self._pair_form: int | None = None

    def ask(self, query: Query) -> Any:
        """A pair keeps to the first form that works: to other servers, an array is two texts."""
        bodies = list(enumerate(self._bodies(query)))
        if query.pair is not None and self._pair_form is not None:
            bodies = [bodies[self._pair_form]]
        refusals = []
        for form, body in bodies:
            try:
                if query.pair is not None and self._pair_form is None:
                    self._check_read_as_one(form, query)
                reply = self.post(body, query)
            except _NoReplyError as error:
                if error.status not in _BAD_BODY:
                    raise
                refusals.append(error)
                continue
            if refusals and not self._is_usable(reply):
                continue
            if query.pair is not None:
                self._pair_form = form
            return reply
        raise _NoReplyError("; ".join(dict.fromkeys(map(str, refusals))), refusals[0].status)

    def _check_read_as_one(self, form: int, query: Query) -> None:
        """Send one text twice. A server that reads them as two texts gives two equal answers."""
        if not self._kind.fixed_classes or form == 0:
            return
        twin = Query(query.text, query.text)
        reply = self.post(self._bodies(twin)[form], twin)
        while isinstance(reply, list) and len(reply) == 1:
            reply = reply[0]
        if isinstance(reply, list) and len(reply) == 2 and _same_labels(*reply):
            raise _NoReplyError("it reads a pair as two single texts", _BAD_BODY[0])

    def pause(self, seconds: float) -> None:
        self._next = time.monotonic() + max(seconds, 1 / self._endpoint.rate_limit)

    def _bodies(self, query: Query) -> list[dict[str, Any]]:
        """The Inference API's, then text-embeddings-inference's, which cuts only when asked."""
        inputs = [query.text] if query.pair is None else [[query.texts], query.texts]
        others: list[dict[str, Any]] = [{"inputs": each, "truncate": True} for each in inputs]
        if query.pair is not None:
            # Hugging Face's own container takes a named pair only inside a list.
            named = self._kind.request(query)
            others.insert(0, named | {"inputs": [named["inputs"]]})
        return [self._kind.request(query), *(others if self._kind.fixed_classes else ())]

    def _is_usable(self, reply: Any) -> bool:
        try:
            self._kind.parse_reply(reply)
        except (KeyError, ValueError, OverflowError, RecursionError):
            return False
        return True

    def post(self, body: dict[str, Any], query: Query) -> Any:
        attempt = 0
        while True:
            time.sleep(max(0.0, self._next - time.monotonic()))
            self.pause(0)
            try:
                return self._send(body, query)
            except _NoReplyError as error:
                if error.status == 503 and self._waited < COLD_START_SECONDS:
                    self._await_start(error)
                    continue
                attempt += 1
                if not error.may_pass:
                    raise
                wait = max(error.wait, 2**attempt / self._endpoint.rate_limit)
                self.pause(min(wait, _LONGEST_WAIT))
                if attempt == ATTEMPTS:
                    raise

    def _await_start(self, error: _NoReplyError) -> None:
        if not self._waited:
            self._progress.notice(
                f"{self._endpoint.name} is not ready ({error}). Waiting for up to "
                f"{COLD_START_SECONDS / 60:g} minutes."
            )
        wait = min(max(error.wait, 1 + self._waited / 10), _LONGEST_WAIT)
        self._waited += wait
        self.pause(wait)

    def _send(self, body: dict[str, Any], query: Query) -> Any:
        endpoint = self._endpoint
        request = urllib.request.Request(endpoint.url, json.dumps(body).encode(), self._headers)
        try:
            with self._opener.open(request, timeout=endpoint.timeout) as response:
                self._admitted = True
                content = self._read(response)
        except urllib.error.HTTPError as error:
            with error:
                raise self._refusal(error, query) from None
        except (OSError, http.client.HTTPException) as error:
            raise _NoReplyError(self._shown(first_line(error), query)) from None
        try:
            reply = plain_reply(json.loads(content))
        except (ValueError, RecursionError):
            raise _NoReplyError("a reply that is not usable JSON", 200) from None
        if isinstance(reply, Mapping) and isinstance(reply.get("error"), str) and reply["error"]:
            raise _NoReplyError(self._shown(reply["error"], query))
        return reply

    def _refusal(self, error: urllib.error.HTTPError, query: Query) -> Exception:
        said = ""
        with suppress(OSError, http.client.HTTPException, _NoReplyError):
            said = self._read(error).decode(errors="replace")
        with suppress(ValueError, RecursionError, TypeError, StopIteration):
            fields = json.loads(said)
            said = next(str(fields[key]) for key in ("error", "detail", "message") if key in fields)
        problem = ": ".join(filter(None, [f"HTTP {error.code}", self._shown(said, query)]))
        if error.code in (401, 403) and not self._admitted:
            return InputError(
                f"{self._endpoint.name} refused access ({problem}). Put a token that it issued "
                f"to you in {TOKEN_VARIABLE}."
            )
        asked = error.headers.get("Retry-After", "")
        return _NoReplyError(problem, error.code, float(asked) if asked.isdecimal() else 0)

    def _shown(self, said: str, query: Query) -> str:
        """It goes into the saved report, so it must not repeat the probe or a secret."""
        secrets = [self._token, self._endpoint.url.partition("?")[2], *query.texts]
        for secret in filter(None, secrets):
            for written in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]):
                said = said.replace(written, "...")
        return printable(" ".join(said.split())[:200]).rstrip(".")

    def _read(self, response: Any) -> bytes:
        """The socket's timeout is for each read, so a dripping reply needs a deadline too."""
        content, deadline = b"", time.monotonic() + self._endpoint.timeout
        while chunk := response.read1(2**16):
            content += chunk
            if len(content) > MAX_REPLY_BYTES * (most := BATCH if self._kind is EMBEDDING else 1):
                raise _NoReplyError(f"a reply of over {most} MB", 200)
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
        return content
