"""This module reads HTTP with httptools, and adds the bounds that uvicorn's use of it lacks.

uvicorn's other parser, h11, has them all, but is written in Python and is several times slower.
"""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 16 * 1024
"""This many bytes may wait for the end of a request's headers. It is h11's limit too."""
_MAX_PIPELINED = 256
"""A connection may send this many requests ahead of its replies. Each one is held in memory."""


class _OneWriteReply:
    """This transport holds a reply's headers until its body follows, which saves a system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._headers: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._headers is not None:
            self._transport.write(self._headers + data)
            self._headers = b""
        elif data.startswith(b"HTTP/1.1 100 "):
            # The client waits for this before it sends its own body.
            self._transport.write(data)
        else:
            self._headers = data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class BoundedProtocol(HttpToolsProtocol):
    """This reads one connection's requests, in bounded memory."""

    _unfinished_bytes = 0
    """This counts the bytes since the headers ended, or since the last piece of a body."""
    _is_in_body = False

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._unfinished_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP.")
            return
        if self._unfinished_bytes > MAX_HEAD_BYTES:
            self.send_400_response("The request's headers are too large.")

    def _parse(self, data: bytes) -> None:
        """Parse the bytes, and treat a request that offers another protocol as if it did not.

        httptools would drop its body. Java's own client offers HTTP/2 on every connection.
        """
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                method = self.parser.get_method()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                version = self.parser.get_http_version().encode()
                lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                end_of_headers = upgrade.args[0]
                data = b"\r\n".join([*lines, b"", data[end_of_headers:]])
                self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self._is_in_body = False
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        # A field after a chunked body is a trailer, which a gateway may not have checked.
        if not self._is_in_body:
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._unfinished_bytes = 0
        self._is_in_body = True
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise httptools.HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if self.scope["method"] == "POST":
                self.cycle.transport = cast(asyncio.Transport, _OneWriteReply(self.transport))

    def on_body(self, body: bytes) -> None:
        self._unfinished_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
