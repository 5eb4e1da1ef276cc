"""This module runs the server until it is told to stop, and lets requests in progress finish."""

import gc
import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.libraries import thread_count
from nlpaudit.progress import Progress
from nlpaudit.serve import logs
from nlpaudit.serve.app import Routes
from nlpaudit.serve.assembly import assemble
from nlpaudit.serve.protocol import BoundedProtocol
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.serve.workers import Link, Workers
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace

DRAIN_SECONDS = 25
"""Requests get this long to finish. It is under the 30 seconds after which Kubernetes kills."""
_WORKER_PATIENCE_SECONDS = DRAIN_SECONDS + 3
"""A worker that has drained gets a little longer to save its counts, and is then killed."""
_IDLE_SECONDS = 75
"""An idle connection stays open this long, which is over the 60 for which load balancers reuse it.
"""
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
"""Python's own 700 would have the collector go through each request in progress many times."""


class HttpServer(uvicorn.Server):
    """This is uvicorn's server, which another thread can stop, and which says when it stops."""

    on_stop: Callable[[], None] | None = None
    """This is called before the requests in progress are waited for."""

    def stop(self) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.on_stop:
            self.on_stop()
        await super().shutdown(sockets)

    def run_until_stopped(self, listener: socket.socket) -> None:
        # What was loaded stays, and the garbage collector need not go through it again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # Having drained, uvicorn raises again the signal that stopped it.
        with suppress(KeyboardInterrupt):
            self.run([listener])


def serve(
    model: ModelSettings, settings: ServeSettings, workspace: Workspace, progress: Progress
) -> None:
    """Load the model and the workspace's defences, and answer requests until a signal comes."""
    # The tokenizer's own threads would take cores from the model.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    family, address = _resolve(settings)
    loopback = ipaddress.ip_address(address[0]).is_loopback
    if settings.workers > 1:
        if not (workspace.ledger_url or workspace.is_writable()):
            raise InputError(
                f"Workers share their counts through {workspace.root}, which cannot be written. "
                "Give --ledger a PostgreSQL database, or leave out --workers."
            )
        model = replace(model, threads=max(1, thread_count(model.threads) // settings.workers))
    build = partial(assemble, model, settings, workspace, loopback)
    with logs.json_logs():
        with ExitStack() as stack:
            routes = build(progress)
            stack.enter_context(closing(routes.service))
            listener = stack.enter_context(_listen(family, address))
            server = http_server(routes)
            if settings.workers > 1:
                with progress.stage("Starting the workers"):
                    _add_workers(stack, settings.workers - 1, build, routes, server, listener)
            logs.record(
                "ready",
                url=_url_of(listener),
                **{key: routes.info[key] for key in ("model_id", "model_sha", "task", "provider")},
                **routes.service.guard.defences,
                upstream=settings.upstream,
                ledger="postgresql" if workspace.ledger_url else "sqlite",
                keys=routes.access.needs_keys,
                workers=settings.workers,
            )
            server.run_until_stopped(listener)
        logs.record("stopped")


def _add_workers(
    stack: ExitStack,
    count: int,
    build: Callable[[Progress], Routes],
    routes: Routes,
    server: HttpServer,
    listener: socket.socket,
) -> None:
    """Start further workers beside this process's server. If any of them stops, they all do."""
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="nlpaudit-metrics-")))
    stack.enter_context(routes.metrics.shared_through(folder, worker=0))
    workers = stack.enter_context(closing(Workers(_WORKER_PATIENCE_SECONDS)))
    workers.start(count, partial(_serve_as_worker, build, listener, folder), routes.info)
    workers.watch(server.stop)
    server.on_stop = workers.stop


def _serve_as_worker(
    build: Callable[[Progress], Routes], listener: socket.socket, metrics_folder: Path, link: Link
) -> None:
    """Serve in a further process. The first has told the user all that loading has to tell."""
    with logs.json_logs():
        routes = build(Progress())
        with closing(routes.service), routes.metrics.shared_through(metrics_folder, link.number):
            server = http_server(routes)
            link.report_ready(routes.info, server.stop)
            server.run_until_stopped(listener)


def http_server(routes: Routes) -> HttpServer:
    """Make the server for these routes. It is not started. It runs on uvloop where that exists."""
    config = uvicorn.Config(
        routes.app(),
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        http=BoundedProtocol,
    )
    return HttpServer(config)


def _resolve(settings: ServeSettings) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """Give the address to listen on. A host that has both kinds gets its IPv4 address."""
    try:
        entries = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {settings.host!r} is no address. Try 127.0.0.1.") from error
    ipv4_entries = [entry for entry in entries if entry[0] == socket.AF_INET]
    family, *_, address = (ipv4_entries or entries)[0]
    return family, (str(address[0]), settings.port)


def _listen(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise AuditError(
            f"Cannot listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}. "
            "Give another --port or --host."
        ) from error
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ":" in host:
        # An IPv6 address goes in brackets.
        host = f"[{host}]"
    return f"http://{host}:{port}"
