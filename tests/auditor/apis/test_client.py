"""The HTTP client, against servers on loopback."""

import gzip
import logging
import time
from email.utils import formatdate

import httpx
import pytest

from nlpaudit.apis import client
from serving import scripted


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def fetch(url, max_bytes=100_000, seconds=30):
    with client.send(url, b"{}", {}, timeout=30) as response:
        return response.status_code, client.read_body(response, max_bytes, seconds)


def test_no_redirect_is_followed_no_cookie_returned_and_no_address_logged(caplog):
    heard = []

    def redirect(path, _, headers):
        heard.append((path, headers["cookie"]))
        return 307, b"", {"location": "/elsewhere", "set-cookie": "visitor=1"}

    with caplog.at_level(logging.DEBUG), scripted(redirect) as url:
        assert [fetch(f"{url}/s3cret") for _ in range(2)] == [(307, b"")] * 2
    assert heard == [("/s3cret", None)] * 2
    assert "s3cret" not in caplog.text


def test_a_compressed_reply_is_not_inflated():
    compressed = gzip.compress(bytes(10_000_000))
    with scripted(lambda *_: (200, compressed, {"content-encoding": "gzip"})) as url:
        assert fetch(url) == (200, compressed)


def test_a_reply_is_held_to_its_size_and_its_deadline():
    with scripted(lambda *_: (200, bytes(1000))) as url:
        assert len(fetch(url, max_bytes=1000)[1]) == 1000
        with pytest.raises(client.ReplyTooLargeError):
            fetch(url, max_bytes=999)
        with pytest.raises(client.CONNECTION_ERRORS, match="timed out"):
            fetch(url, seconds=-1)


def test_the_environments_proxy_is_used_unless_the_host_is_exempt(monkeypatch):
    with (
        scripted(lambda *_: (200, b"direct")) as url,
        scripted(lambda path, *_: (200, path.encode())) as proxy,
    ):
        monkeypatch.setenv("http_proxy", proxy)
        assert fetch(f"{url}/model") == (200, b"direct")
        monkeypatch.setenv("no_proxy", "")
        assert fetch(f"{url}/model") == (200, f"{url}/model".encode())


def test_retry_after_is_seconds_or_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    headers = ["7", formatdate(1030, usegmt=True), formatdate(900, usegmt=True), "soon", "-1", ""]
    responses = [httpx.Response(429, headers={"retry-after": header}) for header in headers]
    assert [client.retry_after(response) for response in responses] == [7, 30, 0, 0, 0, 0]
