"""The webhook sends alerts to a chat or paging tool, from a thread of its own.

Requests are signed as the Standard Webhooks specification says. The body has `text`, which Slack
and Mattermost show. With a routing key it is a PagerDuty event instead.
"""

import base64
import hmac
import html
import json
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from nlpaudit.detector.outbox import Outbox, Waiting
from nlpaudit.errors import InputError
from nlpaudit.storage.database.base import DatabaseError
from nlpaudit.storage.files import secret
from nlpaudit.storage.shared_state import SharedState

# The methods that send import the HTTP client, so a guard with no webhook does not load it.
if TYPE_CHECKING:
    import httpx

URL = "AUDIT_WEBHOOK_URL"
SECRET = "AUDIT_WEBHOOK_SECRET"
ROUTING_KEY = "AUDIT_WEBHOOK_ROUTING_KEY"

WAITS = (1.0, 5.0, 30.0, 120.0, 600.0)
"""These are the seconds before each further try. The last repeats until the event is taken."""
POLL_SECONDS = 1.0
_TIMEOUT_SECONDS = 5.0
_DRAIN_SECONDS = 2.0
"""A process that is closing goes on delivering for this long."""
_LONGEST_PAUSE = 3600.0
"""A receiver's Retry-After is obeyed up to this many seconds."""
_MOST_UNSTORED = 1000
_LONGEST_SUMMARY = 1024
"""PagerDuty takes a summary of at most this many characters."""
_ZERO_WIDTH_SPACE = "\u200b"


class Webhook:
    """A webhook delivers each event at least once, and does nothing if no address is set."""

    def __init__(self, state: SharedState) -> None:
        """Read the settings from the environment, as a chat hook's address is itself a secret."""
        self.url = secret(URL)
        self._routing_key = secret(ROUTING_KEY)
        self._report_fault = partial(state.events.alert, "unsent")
        self._outbox = Outbox(state)
        self._unstored: deque[Waiting] = deque(maxlen=_MOST_UNSTORED)
        """These events wait in memory while the database is away."""
        self._woken = threading.Event()
        self._lock = threading.Lock()
        self._closing = False
        """Once this is set, the thread ends as soon as no event is due."""
        self._stopped = False
        """Once this is set, the thread ends even if events are due."""
        self._paused_until = 0.0
        self._thread: threading.Thread | None = None
        try:
            self._key = base64.b64decode(secret(SECRET).removeprefix("whsec_"), validate=True)
            parts = urlsplit(self.url)
            if self.url and not (parts.scheme in ("http", "https") and parts.hostname):
                raise ValueError("no web address")
        except ValueError:
            raise InputError(
                f"{URL} must start with https:// or http://, and {SECRET} must be base64, as from "
                "`openssl rand -base64 32`."
            ) from None

    def start(self) -> None:
        """Start delivering events, including any that an earlier process left."""
        with self._lock:
            # A fork leaves the thread behind.
            if self.url and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(
                    target=self._work, name="nlpaudit-hook", daemon=True
                )
                self._thread.start()

    def send(self, event: Mapping[str, Any]) -> None:
        """Store the event, and return without waiting for its delivery."""
        if self.url:
            self._store(Waiting(event, due=time.time()))
            self.start()
            self._woken.set()

    def post(self, event: Mapping[str, Any]) -> "httpx.Response":
        """Send an event once, and return the response without reading its body."""
        from nlpaudit.apis import client

        name = Waiting(event).name
        now = str(int(time.time()))
        body = json.dumps(self._body(event, name)).encode()
        headers = {"webhook-id": name, "webhook-timestamp": now}
        if self._key:
            signature = hmac.digest(self._key, f"{name}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        with client.send(self.url, body, headers, _TIMEOUT_SECONDS) as response:
            return response

    def close(self) -> None:
        """Deliver for a moment longer. What is left stays stored for the next process."""
        self._closing = True
        self._woken.set()
        if self._thread and self._thread.is_alive():
            self._thread.join(_DRAIN_SECONDS)
        self._stopped = True
        for _ in range(len(self._unstored)):
            self._store(self._unstored.popleft())

    def _body(self, event: Mapping[str, Any], name: str) -> dict[str, Any]:
        """Write the event for PagerDuty if there is a routing key, and otherwise for a chat."""
        if not self._routing_key:
            return {**event, "schema_version": 1, "text": _without_markup(event["text"])}
        severity = "critical" if event["event"] == "alert" else "warning"
        return {
            "routing_key": self._routing_key,
            "event_action": "trigger",
            "dedup_key": name,
            "payload": {
                "summary": event["text"][:_LONGEST_SUMMARY],
                "source": "nlpaudit",
                "custom_details": event,
                "severity": severity,
            },
        }

    def _work(self) -> None:
        while not self._stopped:
            self._woken.clear()
            is_paused = time.monotonic() < self._paused_until
            waiting = None if is_paused else self._next_due()
            if waiting:
                self._deliver(waiting)
            elif self._closing:
                return
            else:
                self._woken.wait(POLL_SECONDS)

    def _next_due(self) -> Waiting | None:
        """Take an event that is due, first from memory and then from the database."""
        for _ in range(len(self._unstored)):
            waiting = self._unstored.popleft()
            if waiting.due <= time.time():
                return waiting
            self._store(waiting)
        try:
            return self._outbox.claim()
        except DatabaseError:
            return None

    def _deliver(self, waiting: Waiting) -> None:
        """Send an event once. If the receiver does not take it, store it for a later try."""
        from nlpaudit.apis import client

        wait = WAITS[min(waiting.tries, len(WAITS) - 1)]
        try:
            response = self.post(waiting.event)
        except (*client.CONNECTION_ERRORS, ValueError) as error:
            # The error's own words could hold the address, which is a secret.
            problem = type(error).__name__
        else:
            if response.is_success:
                # If this fails, the event is sent again, under the same id.
                with suppress(DatabaseError):
                    self._outbox.remove(waiting)
                return
            problem = f"it answered {response.status_code}"
            pause = min(client.retry_after(response), _LONGEST_PAUSE)
            if pause:
                wait = max(wait, pause)
                self._paused_until = time.monotonic() + pause
        self._store(replace(waiting, due=time.time() + wait, tries=waiting.tries + 1))
        self._report_fault(
            f"The webhook did not take an event, which will be sent again: {problem}."
        )

    def _store(self, waiting: Waiting) -> None:
        """Put an event in the outbox, or hold it in memory if the database is away."""
        try:
            self._outbox.put(waiting)
        except DatabaseError:
            if len(self._unstored) == self._unstored.maxlen or self._stopped:
                self._report_fault("The database is away, so an event for the webhook was dropped.")
            self._unstored.append(waiting)


def _without_markup(text: str) -> str:
    """Escape text for a chat, so that an account's name cannot become a link or call a channel."""
    escaped = html.escape(text, quote=False)
    escaped = escaped.replace("@", f"@{_ZERO_WIDTH_SPACE}")
    return escaped.replace("](", f"]{_ZERO_WIDTH_SPACE}(")
