"""The bounds on raw HTTP, and the forms of it that real clients send."""

import re
import socket
from contextlib import suppress

from serving import in_thread

BODY = b'{"inputs": "the film was good."}'
POST = b"POST / HTTP/1.1\r\nHost: x\r\nX-Account: acme\r\n"
SIZED = b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n" % (len(BODY), BODY)
LAST = b"GET /live HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
JAVAS_OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEA\r\n"


def statuses(server, *pieces):
    """Send the pieces, and list the replies' statuses once the server has hung up."""
    received = b""
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
        with suppress(ConnectionError):
            for piece in pieces:
                connection.sendall(piece)
        with suppress(ConnectionError):
            while more := connection.recv(65536):
                received += more
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", received)]


def test_odd_requests_are_answered_and_endless_ones_cut_off(victim):
    endless = [b"a" * 10_000] * 100
    with in_thread(victim, account_header="X-Account") as server:
        offer = POST + JAVAS_OFFER + SIZED
        assert statuses(server, offer + offer + LAST) == [200] * 3
        assert statuses(server, *(bytes([byte]) for byte in offer + LAST)) == [200] * 2
        # A second X-Account among the headers would be refused.
        assert statuses(server, POST + CHUNKED + b"X-Account: other\r\n\r\n" + LAST) == [200] * 2
        assert statuses(server, POST + b"Cookie: " + b"a" * 15_000, b"\r\n" + SIZED + LAST) == [
            200,
            200,
        ]
        with socket.create_connection(("127.0.0.1", server.port), 30) as waiting:
            waiting.sendall(POST + b"Expect: 100-continue\r\n" + SIZED.removesuffix(BODY))
            assert waiting.recv(100).startswith(b"HTTP/1.1 100 ")
            waiting.sendall(BODY)
            assert waiting.recv(1000).endswith(b"}]]")
        for start in (b"GET /", POST + b"Cookie: ", POST + CHUNKED + b"Trailer: "):
            assert statuses(server, start, *endless) in ([400], [])
        assert statuses(server, b"CONNECT x:1 HTTP/1.1\r\n\r\n") == [400]
        assert len(statuses(server, (POST + SIZED) * 2000)) < 2000
        assert statuses(server, POST + SIZED + LAST) == [200] * 2
