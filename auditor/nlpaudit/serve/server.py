"""This module runs the server until it is told to stop, and lets requests in progress finish."""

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
"""Requests get this long to finish. It is under the 30 seconds after which Kubernetes kills."""
_IDLE_SECONDS = 75
"""An idle connection stays open this long, which is over the 60 for which load balancers reuse it.
"""


def serve(
    model: ModelSettings, settings: ServeSettings, workspace: Workspace, progress: Progress
) -> None:
    """Load the model and the workspace's defences, and answer requests until a signal comes."""
    # The tokenizer's own threads would take cores from the model.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    family, address = _resolve(settings)
    loopback = ipaddress.ip_address(address[0]).is_loopback
    ledger_kind = "postgresql" if workspace.ledger_url else "sqlite"
    with logs.json_logs():
        routes = assemble(model, settings, workspace, loopback, progress)
        with closing(routes.service), _listen(family, address) as listener:
            logs.record(
                "ready",
                url=_url_of(listener),
                **{key: routes.info[key] for key in ("model_id", "model_sha", "task", "provider")},
                **routes.service.guard.defences,
                upstream=settings.upstream,
                ledger=ledger_kind,
                keys=routes.access.needs_keys,
            )
            # What was loaded stays, and the garbage collector need not go through it again.
            gc.freeze()
            # Having drained, uvicorn raises again the signal that stopped it.
            with suppress(KeyboardInterrupt):
                http_server(routes).run([listener])
        logs.record("stopped")


def http_server(routes: Routes) -> uvicorn.Server:
    """Make the uvicorn server for these routes. It is not started."""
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
