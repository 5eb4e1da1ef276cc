"""Servers on loopback, in a thread or in a process, and a small client."""

import http.client
import json
import pickle
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest import mock

from nlpaudit import ModelSettings, Progress
from nlpaudit.model.export import cache
from nlpaudit.serve.assembly import assemble
from nlpaudit.serve.server import http_server
from nlpaudit.serve.settings import Limits, ServeSettings
from nlpaudit.storage.workspace import Workspace


@dataclass
class Response:
    status: int
    text: str
    headers: object

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def kind(self):
        return self.status, self.json["error_type"]


@dataclass
class Client:
    port: int
    routes: object = None
    process: object = None
    log: Path = None

    def call(self, path, body=None, key=None, headers=()):
        headers = dict(headers) | ({"Authorization": f"Bearer {key}"} if key else {})
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, data, headers)
            response = connection.getresponse()
            return Response(response.status, response.read().decode(), response.headers)

    def ask(self, inputs, key=None, **parameters):
        return self.call("/", {"inputs": inputs, "parameters": parameters}, key)

    def labels(self, texts, key=None):
        batches = (self.ask(texts[i : i + 100], key).json for i in range(0, len(texts), 100))
        return [ranked[0]["label"] for batch in batches for ranked in batch]

    def events(self):
        return [json.loads(line) for line in self.log.read_text().splitlines() if line[0] == "{"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def _prepare_in_this_process(*step):
    """Stand in for the child process in which a server exports a model.

    A real child takes seconds to import torch, which the tests have loaded already. The step and
    its result are still pickled, as they are for a child. `in_process` starts the real one.
    """
    received = pickle.loads(pickle.dumps(step))
    result = cache._here(*received)
    return pickle.loads(pickle.dumps(result))


def exporting_in_this_process():
    """Give a context in which a server starts no child process to export its model."""
    return mock.patch.object(cache, "_in_child", _prepare_in_this_process)


@contextmanager
def in_thread(model, folder=".audit", threads=None, limits=None, **flags):
    settings = ServeSettings(limits=Limits(**limits or {}), **flags)
    space = Workspace.at(folder, settings.ledger)
    if not isinstance(model, ModelSettings):
        model = ModelSettings(model, threads=threads, device="cpu")
    with exporting_in_this_process():
        routes = assemble(model, settings, space, True, Progress())
    server = http_server(routes)
    with closing(routes.service), socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1], routes)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_process(*arguments, environment=None):
    command = [sys.executable, "-m", "nlpaudit", "serve", "--port", "0", *map(str, arguments)]
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, env=environment) as process,
    ):
        client = Client(0, process=process, log=Path(log.name))

        def ready():
            assert process.poll() is None, client.log.read_text()
            whole = client.log.read_text().endswith("\n")
            return whole and [event for event in client.events() if event["event"] == "ready"]

        try:
            client.port = int(until(ready)[0]["url"].rpartition(":")[2])
            yield client
        finally:
            process.kill()


@contextmanager
def scripted(answer):
    """`answer` takes a path, a body and headers, and gives a status, a reply and any headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            raw = self.headers.raw = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply, *more = answer(self.path, json.loads(raw or "null"), self.headers)
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(OSError):
                self.send_response(status)
                for header in {"content-length": len(content), **dict(*more)}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
