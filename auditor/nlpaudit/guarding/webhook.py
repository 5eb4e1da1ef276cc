"""Sends alerts to a chat or paging tool, from a thread of its own.

Requests are signed as the Standard Webhooks specification says. The body has `text`, which Slack
and Mattermost show. With a routing key it is a PagerDuty event instead.
"""

import base64
import hmac
import html
import json
import queue
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from nlpaudit.errors import InputError
from nlpaudit.storage.files import digest, secret

URL, SECRET, ROUTING_KEY = "AUDIT_WEBHOOK_URL", "AUDIT_WEBHOOK_SECRET", "AUDIT_WEBHOOK_ROUTING_KEY"
WAITS = (1.0, 5.0, 30.0, 120.0)
"""Seconds before each further try."""
_TIMEOUT_SECONDS, _DRAIN_SECONDS = 5.0, 2.0
_MOST_WAITING = 200
_RETRIED = (408, 429)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None


class Webhook:
    def __init__(self, fault: Callable[[str], None]) -> None:
        """From the environment, as the address of a chat's hook is itself a secret."""
        self.url, self._routing_key, self._fault = secret(URL), secret(ROUTING_KEY), fault
        self._waiting: queue.Queue[Mapping[str, Any] | None] = queue.Queue(_MOST_WAITING)
        self._stopped, self._lock = threading.Event(), threading.Lock()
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

    def send(self, event: Mapping[str, Any]) -> None:
        """Returns at once."""
        if not self.url:
            return
        with self._lock:
            # A fork leaves the thread behind.
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(
                    target=self._work, name="nlpaudit-hook", daemon=True
                )
                self._thread.start()
        try:
            self._waiting.put_nowait(event)
        except queue.Full:
            self._fault("The webhook is too slow, so an event was dropped.")

    def deliver(self, event: Mapping[str, Any]) -> str | None:
        """With retries. Gives what went wrong, without the address."""
        for wait in (*WAITS, None):
            try:
                self.post(event)
                return None
            except urllib.error.HTTPError as error:
                problem = f"it answered {error.code}"
                wait = wait if error.code >= 500 or error.code in _RETRIED else None
                error.close()
            except (OSError, HTTPException, ValueError) as error:
                problem = type(getattr(error, "reason", error)).__name__
            if wait is None or self._stopped.wait(wait):
                break
        return problem

    def post(self, event: Mapping[str, Any]) -> None:
        name, now = f"msg_{digest(event)[:32]}", str(int(time.time()))
        body = json.dumps(self._body(event, name)).encode()
        headers = {"content-type": "application/json", "webhook-id": name, "webhook-timestamp": now}
        if self._key:
            signature = hmac.digest(self._key, f"{name}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        request = urllib.request.Request(self.url, body, headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()

    def close(self) -> None:
        if self._thread and self._thread.is_alive():
            with suppress(queue.Full):
                self._waiting.put_nowait(None)
            self._thread.join(_DRAIN_SECONDS)
        self._stopped.set()

    def _body(self, event: Mapping[str, Any], name: str) -> dict[str, Any]:
        if not self._routing_key:
            # An account's name must not become a link or call a whole channel.
            plain = html.escape(event["text"], quote=False).replace("@", "@\u200b")
            return {**event, "schema_version": 1, "text": plain.replace("](", "]\u200b(")}
        payload = {"summary": event["text"][:1024], "source": "nlpaudit", "custom_details": event}
        payload["severity"] = "critical" if event["event"] == "alert" else "warning"
        fields = {"routing_key": self._routing_key, "event_action": "trigger", "dedup_key": name}
        return fields | {"payload": payload}

    def _work(self) -> None:
        while not self._stopped.is_set() and (event := self._waiting.get()):
            if problem := self.deliver(event):
                self._fault(f"The webhook did not take an event: {problem}.")
