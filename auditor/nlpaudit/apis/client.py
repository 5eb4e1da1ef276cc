"""This HTTP client queries a server that is suspected of theft, and delivers to a webhook.

Its requests carry customers' text or a secret, and its replies may be hostile. So it uses httpx's
transport, and not `httpx.Client`. A client would log each address, which for a webhook is the
secret itself, and would send back a server's cookies. The transport also never follows a redirect.

The proxy has its own connection pool, for speed: see `serve/upstream_client.py`.
"""

import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
    # This is httpx's own default. A suspect must not learn which tool is asking.
    "User-Agent": f"python-httpx/{httpx.__version__}",
}

CONNECTION_ERRORS = (httpx.TransportError, httpx.InvalidURL, UnicodeError)
"""`send` and `read_body` raise one of these when no reply comes.

Its message may contain the URL, which can be a secret.
"""


class ReplyTooLargeError(Exception):
    """A reply went past its limit, and the rest was not read."""


@contextmanager
def send(
    url: str, content: bytes | None, headers: Mapping[str, str], timeout: float
) -> Iterator[httpx.Response]:
    """POST JSON on a new connection, or GET if there is none. Yield the response, still unread.

    `timeout` is the seconds allowed for connecting, and for each write and each read.
    """
    request = httpx.Request(
        "GET" if content is None else "POST",
        url,
        content=content,
        headers={**_HEADERS, **headers},
        extensions={"timeout": httpx.Timeout(timeout).as_dict()},
    )
    with (
        httpx.HTTPTransport(verify=_system_trust(), proxy=_proxy_for(request.url)) as transport,
        closing(transport.handle_request(request)) as response,
    ):
        yield response


def read_body(response: httpx.Response, max_bytes: int, seconds: float) -> bytes:
    """Read a body within a size and a deadline, since a server can drip one for ever.

    The body is never decompressed, because httpx would inflate a chunk without any limit.
    """
    content = bytearray()
    deadline = time.monotonic() + seconds
    for chunk in response.iter_raw():
        content += chunk
        if len(content) > max_bytes:
            raise ReplyTooLargeError
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("timed out")
    return bytes(content)


def retry_after(response: httpx.Response) -> float:
    """Return the seconds that a response asks us to wait, or 0. The caller must bound them."""
    header = response.headers.get("retry-after", "")
    if header.isdecimal():
        return float(header)
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0.0


@cache
def _system_trust() -> ssl.SSLContext:
    """Load the system's certificates. httpx's own bundle would lack a company's authority."""
    return ssl.create_default_context()


def _proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` choose for an address."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
