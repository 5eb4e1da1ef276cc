"""Runs the server until it is told to stop, and then lets the requests in progress finish."""

import gc
import ipaddress
import os
import socket
from contextlib import closing, suppress

import uvicorn

from nlpaudit.errors import AuditError, InputError
from nlpaudit.progress import Progress
from nlpaudit.serve import logs
from nlpaudit.serve.app import Routes
from nlpaudit.serve.assembly import assemble
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace

DRAIN_SECONDS = 25
"""Under the 30 after which Kubernetes kills."""
_IDLE_SECONDS = 75
"""Over the 60 for which load balancers reuse a connection."""


def serve(
    model: ModelSettings, settings: ServeSettings, workspace: Workspace, progress: Progress
) -> None:
    # The tokenizer's own threads would take cores from the model.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    family, address = _resolve(settings)
    loopback = ipaddress.ip_address(address[0]).is_loopback
    with logs.json_logs():
        routes = assemble(model, settings, workspace, loopback, progress)
        with closing(routes.service), _listen(family, address) as listener:
            host, port = listener.getsockname()[:2]
            logs.record(
                "ready",
                url=f"http://{f'[{host}]' if ':' in host else host}:{port}",
                **{key: routes.info[key] for key in ("model_id", "model_sha", "task", "provider")},
                **routes.service.guard.defences,
                upstream=settings.upstream,
                ledger="postgresql" if workspace.ledger_url else "sqlite",
                keys=routes.access.needs_keys,
            )
            # What was loaded stays, and the collector need not go through it again.
            gc.freeze()
            # Having drained, uvicorn raises again the signal that stopped it.
            with suppress(KeyboardInterrupt):
                http_server(routes).run([listener])
        logs.record("stopped")


def http_server(routes: Routes) -> uvicorn.Server:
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
        # httptools is faster, but reads a header of any size.
        http="h11",
    )
    return uvicorn.Server(config)


def _resolve(settings: ServeSettings) -> tuple[socket.AddressFamily, tuple[str, int]]:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {settings.host!r} is no address. Try 127.0.0.1.") from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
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
