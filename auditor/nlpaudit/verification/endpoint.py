"""Sends the probes, and nothing else, to a Hugging Face-style endpoint."""

import http.client
import json
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from typing import Any

from nlpaudit.errors import AuditError, InputError, first_line
from nlpaudit.progress import Progress
from nlpaudit.verification.case import Case
from nlpaudit.verification.suspects import SuspectReplies

TOKEN_VARIABLE = "AUDIT_SUSPECT_TOKEN"
MAX_REPLY_BYTES = 2**20
ATTEMPTS = 4
FAILURES_IN_A_ROW = 5
_LONGEST_WAIT = 60.0
_PASSING = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Endpoint:
    url: str
    rate_limit: float = 2.0
    """Requests a second, retries included."""
    timeout: float = 30.0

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
    pass


def ask_endpoint(endpoint: Endpoint, case: Case, progress: Progress) -> SuspectReplies:
    client, probes = _Client(endpoint), case.probes
    replies: dict[str, Any] = {}
    failures = 0
    with progress.stage("Asking the suspect", len(probes)) as advance:
        for name, query in probes.items():
            try:
                replies[name], failures = client.post(case.kind.request(query)), 0
            except _NoReplyError as error:
                failures += 1
                if failures == min(FAILURES_IN_A_ROW, len(probes)):
                    problem = f"{endpoint.name} failed {failures} probes in a row ({error})"
                    if not replies:
                        raise AuditError(f"{problem}. Check the address and its format.") from error
                    progress.caution(f"{problem}, so the rest were not sent.")
                    break
            advance(1)
    return SuspectReplies({"name": endpoint.name, "fingerprint": None}, replies)


class _Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json"}
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise InputError(
                    f"{TOKEN_VARIABLE} holds characters that no token has. Set it again."
                )
            self._headers["Authorization"] = f"Bearer {token}"
        self._next = 0.0
        self._admitted = False

    def post(self, body: dict[str, Any]) -> Any:
        endpoint, gap = self._endpoint, 1 / self._endpoint.rate_limit
        request = urllib.request.Request(endpoint.url, json.dumps(body).encode(), self._headers)
        for attempt in range(1, ATTEMPTS + 1):
            time.sleep(max(0.0, self._next - time.monotonic()))
            self._next = time.monotonic() + gap
            wait = gap * 2**attempt
            try:
                with self._opener.open(request, timeout=endpoint.timeout) as response:
                    self._admitted = True
                    return self._read(response)
            except urllib.error.HTTPError as error:
                error.close()
                problem = f"HTTP {error.code}"
                if error.code in (401, 403) and not self._admitted:
                    raise InputError(
                        f"{endpoint.name} refused access ({problem}). Put a token that it issued "
                        f"to you in {TOKEN_VARIABLE}."
                    ) from None
                if error.code not in _PASSING:
                    break
                asked = error.headers.get("Retry-After", "")
                wait = max(wait, float(asked) if asked.isdecimal() else 0)
            except (OSError, http.client.HTTPException) as error:
                problem = first_line(error)
            self._next = time.monotonic() + max(gap, min(wait, _LONGEST_WAIT))
        raise _NoReplyError(problem)

    def _read(self, response: http.client.HTTPResponse) -> Any:
        """The socket's timeout is for each read, so a dripping reply needs a deadline too."""
        content, deadline = b"", time.monotonic() + self._endpoint.timeout
        while chunk := response.read1(2**16):
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                raise _NoReplyError("a reply of over 1 MB")
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
        try:
            return json.loads(content, parse_constant=str)
        except (ValueError, RecursionError):
            raise _NoReplyError("a reply that is not JSON") from None
