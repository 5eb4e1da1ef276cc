"""This module sends one request to a suspect's endpoint, politely, and bounds what comes back."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, cast
from urllib.parse import urlsplit

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from nlpaudit.apis import client
from nlpaudit.apis.verifying import SuspectForm
from nlpaudit.errors import InputError, first_line
from nlpaudit.progress import Progress
from nlpaudit.report.printable import printable
from nlpaudit.types import Query
from nlpaudit.watermark.verification.replies import MAX_REPLY_BYTES, plain_reply

TOKEN_VARIABLE = "AUDIT_SUSPECT_TOKEN"

# These trade the number of probes that get a reply against pestering someone else's server.
ATTEMPTS = 4
"""A request is sent at most this many times in one round."""
COLD_START_SECONDS = 300.0
"""A server that answers 503 may be starting, and is waited for this long in all."""
_LONGEST_WAIT = 60.0

_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Endpoint:
    """This is a suspect's address, with the limits on how it is asked."""

    url: str
    rate_limit: float = 2.0
    """At most this many requests are sent in a second, retries included."""
    timeout: float = 30.0
    model: str | None = None
    """This is the model to ask for, at an API that serves several."""

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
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
        """This is the address without its query string, which often holds a key."""
        return self.url.partition("?")[0]


class NoReplyError(Exception):
    """A request got no usable reply. The message is safe to show and to save."""

    def __init__(self, problem: str, status: int | None = None, retry_after: float = 0.0) -> None:
        """`status` is None if the connection failed, or if a reply held only an error's words."""
        super().__init__(problem)
        self.status = status
        self.retry_after = retry_after


def is_temporary(error: BaseException) -> bool:
    if not isinstance(error, NoReplyError):
        return False
    return error.status is None or error.status in _TEMPORARY_STATUSES


class Sender:
    """This sends requests within the rate limit, retries them, and keeps secrets out of errors."""

    def __init__(self, endpoint: Endpoint, progress: Progress) -> None:
        self._endpoint = endpoint
        self._progress = progress
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError(f"{TOKEN_VARIABLE} holds characters that no token has. Set it again.")
        self._headers = {}
        if self._token:
            self._headers["Authorization"] = f"Bearer {self._token}"
        self._next_request_at = 0.0
        self._cold_start_waited = 0.0
        self._was_admitted = False
        # Both wait through `pause`, so that a wait also holds back the next probe.
        self._through_cold_start = Retrying(
            retry=retry_if_exception(self._is_cold_start),
            wait=self._cold_start_wait,
            sleep=self.pause,
        )
        self._with_backoff = Retrying(
            retry=retry_if_exception(is_temporary),
            stop=stop_after_attempt(ATTEMPTS),
            wait=self._backoff,
            sleep=self.pause,
            retry_error_callback=self._give_up,
        )

    def send(self, form: SuspectForm, queries: Sequence[Query]) -> Any:
        """Return the reply's JSON. Waiting for a server to start uses up no attempt."""
        body = json.dumps(form.body(queries)).encode()
        request = (self._endpoint.url, body, form.max_reply_megabytes, queries)
        return self._with_backoff(self._through_cold_start, self._send_once, *request)

    def description(self, form: SuspectForm) -> Any:
        """Return the JSON with which the suspect describes itself, or None if it gives none."""
        for url in form.description_urls():
            # A gateway may refuse these routes to a token that it admits for probes.
            with suppress(NoReplyError, InputError):
                return self._with_backoff(self._through_cold_start, self._send_once, url)
        return None

    def pause(self, seconds: float) -> None:
        """Hold the next request back for this long, or for longer if the rate limit says so."""
        self._next_request_at = time.monotonic() + max(seconds, 1 / self._endpoint.rate_limit)

    def _backoff(self, retry: RetryCallState) -> float:
        doubling = 2.0**retry.attempt_number / self._endpoint.rate_limit
        return min(max(_last_error(retry).retry_after, doubling), _LONGEST_WAIT)

    def _give_up(self, retry: RetryCallState) -> NoReturn:
        self.pause(self._backoff(retry))
        raise _last_error(retry)

    def _is_cold_start(self, error: BaseException) -> bool:
        is_unavailable = isinstance(error, NoReplyError) and error.status == 503
        return is_unavailable and self._cold_start_waited < COLD_START_SECONDS

    def _cold_start_wait(self, retry: RetryCallState) -> float:
        """Return a wait that grows by a tenth each time, and count it toward the limit."""
        error = _last_error(retry)
        if not self._cold_start_waited:
            self._progress.notice(
                f"{self._endpoint.name} is not ready ({error}). Waiting for up to "
                f"{COLD_START_SECONDS / 60:g} minutes."
            )
        wait = min(max(error.retry_after, 1 + self._cold_start_waited / 10), _LONGEST_WAIT)
        self._cold_start_waited += wait
        return wait

    def _send_once(
        self,
        url: str,
        body: bytes | None = None,
        max_megabytes: int = 1,
        queries: Sequence[Query] = (),
    ) -> Any:
        time.sleep(max(0.0, self._next_request_at - time.monotonic()))
        self.pause(0)
        max_bytes = MAX_REPLY_BYTES * max_megabytes
        timeout = self._endpoint.timeout
        try:
            with client.send(url, body, self._headers, timeout) as response:
                if not response.is_success:
                    raise self._refusal(response, max_bytes, queries)
                if queries:
                    self._was_admitted = True
                content = client.read_body(response, max_bytes, timeout)
        except client.ReplyTooLargeError:
            raise NoReplyError(f"a reply of over {max_megabytes} MB", 200) from None
        except client.CONNECTION_ERRORS as error:
            raise NoReplyError(self._redact(first_line(error), queries)) from None
        try:
            reply = plain_reply(json.loads(content))
        except (ValueError, RecursionError):
            raise NoReplyError("a reply that is not usable JSON", 200) from None
        if isinstance(reply, Mapping) and isinstance(reply.get("error"), str) and reply["error"]:
            raise NoReplyError(self._redact(reply["error"], queries))
        return reply

    def _refusal(
        self, response: httpx.Response, max_bytes: int, queries: Sequence[Query]
    ) -> Exception:
        """Return the error for a status that is no success, with the server's own reason."""
        reason = ""
        with suppress(client.ReplyTooLargeError, *client.CONNECTION_ERRORS):
            content = client.read_body(response, max_bytes, self._endpoint.timeout)
            reason = content.decode(errors="replace")
        with suppress(ValueError, RecursionError, TypeError, StopIteration):
            fields = json.loads(reason)
            keys = ("error", "detail", "message")
            reason = next(str(fields[key]) for key in keys if key in fields)
        status = response.status_code
        problem = f"HTTP {status}"
        reason = self._redact(reason, queries)
        if reason:
            problem += f": {reason}"
        if status in (401, 403) and not self._was_admitted:
            return InputError(
                f"{self._endpoint.name} refused access ({problem}). Put a token that it issued "
                f"to you in {TOKEN_VARIABLE}."
            )
        return NoReplyError(problem, status, client.retry_after(response))

    def _redact(self, message: str, queries: Sequence[Query]) -> str:
        """Remove the probes and any secret from a server's words, which go into the report."""
        query_string = self._endpoint.url.partition("?")[2]
        texts = [text for query in queries for text in query.texts]
        for secret in (self._token, query_string, *texts):
            if not secret:
                continue
            for written in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]):
                message = message.replace(written, "...")
        return printable(" ".join(message.split())[:200]).rstrip(".")


def _last_error(retry: RetryCallState) -> NoReplyError:
    assert retry.outcome is not None
    return cast(NoReplyError, retry.outcome.exception())
