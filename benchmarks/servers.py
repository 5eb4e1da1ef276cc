"""Starts servers on loopback, and loads them."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from harness import Bench, resident_megabytes

INFINITY = "torch==2.13.0", "infinity-emb[torch,server,logging]==0.0.78"
WRK_SECONDS = 5


@dataclass
class Server:
    port: int
    pid: int
    key: str = "none"
    path: str = "/"
    body: Callable[[str], dict] = lambda text: {"inputs": text}

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def post(self, connection: tuple, text: str) -> tuple[int, bytes]:
        """Bare sockets, so that the clients take little from the two cores."""
        reader, writer = connection
        body = json.dumps(self.body(text)).encode()
        head = (
            f"POST {self.path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.key}\r\n"
            "X-Account: account 0\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer.write(head.encode() + body)
        reply = await reader.readuntil(b"\r\n\r\n")
        size = int(re.findall(rb"content-length: (\d+)", reply)[0])
        return int(reply[9:12]), await reader.readexactly(size)

    def closed_loop(self, texts: list[str], clients: int) -> tuple[float, list[float], list]:
        """Queries a second, each one's latency, and the replies."""
        waiting, latencies, replies = enumerate(texts), [], [None] * len(texts)

        async def client() -> None:
            connection = await asyncio.open_connection("127.0.0.1", self.port)
            for index, text in waiting:
                start = time.perf_counter()
                status, body = await self.post(connection, text)
                assert status == 200, body
                latencies.append(time.perf_counter() - start)
                replies[index] = json.loads(body)
            connection[1].close()

        async def everyone() -> None:
            await asyncio.gather(*(client() for _ in range(clients)))

        start = time.perf_counter()
        asyncio.run(everyone())
        return len(texts) / (time.perf_counter() - start), latencies, replies

    def measure(self, name: str, texts: list[str], clients: int) -> float:
        speed, latencies, _ = self.closed_loop(texts, clients)
        p50, p99 = 1000 * np.percentile(latencies, [50, 99])
        print(
            f"  {name}, {clients} client(s): {speed:.1f} a second, p50 {p50:.1f} ms,",
            f"p99 {p99:.0f} ms, {resident_megabytes(self.pid):.0f} MB",
            flush=True,
        )
        return speed

    def saturate(self, name: str, texts: Sequence[Any], clients: int, accounts: int = 1) -> float:
        """Load the server with wrk, which takes next to no CPU. Give the median latency in ms."""
        with tempfile.NamedTemporaryFile("w") as bodies:
            for number, text in enumerate(texts):
                print(f"account {number % accounts}\t{json.dumps(self.body(text))}", file=bodies)
            bodies.flush()
            command = ["wrk", "-t1", f"-c{clients}", f"-d{WRK_SECONDS}s", "--timeout", "30s"]
            command += ["-H", f"Authorization: Bearer {self.key}"]
            command += ["-s", Path(__file__).with_name("varied.lua"), self.url + self.path]
            output = subprocess.check_output([*command, "--", bodies.name], text=True)
        answered, failed, microseconds, p50, p99 = map(float, output.splitlines()[-1].split())
        assert not failed, output
        print(
            f"  {name}, {clients} client(s): {1e6 * answered / microseconds:.0f} requests a",
            f"second, p50 {p50 / 1000:.2f} ms, p99 {p99 / 1000:.1f} ms",
            flush=True,
        )
        return p50 / 1000

    def flood(self, texts: list[str], rate: float, connections: int = 900) -> None:
        """Requests arrive on the clock for a minute, as far as the connections allow."""
        statuses, memory, waiting = Counter(), [], cycle(texts)

        async def client(start: float) -> None:
            connection = await asyncio.open_connection("127.0.0.1", self.port)
            while (now := time.perf_counter()) < began + 60:
                await asyncio.sleep(start - now)
                statuses[(await self.post(connection, next(waiting)))[0]] += 1
                start += connections / rate
                if now > began + 10 * len(memory) + 9:
                    memory.append(round(resident_megabytes(self.pid)))

        async def everyone() -> None:
            await asyncio.gather(*(client(began + n / rate) for n in range(connections)))

        began = time.perf_counter()
        asyncio.run(everyone())
        print(f"  {rate:.0f} a second offered: statuses {dict(statuses)}; MB every 10 s: {memory}")


@contextmanager
def running(command: Sequence[object], **environment: str) -> Iterator[Server]:
    """The port goes last on the command line."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments, quiet = [*map(str, command), str(port)], subprocess.DEVNULL
    with subprocess.Popen(arguments, env=os.environ | environment, stdout=quiet, stderr=quiet) as p:
        try:
            while True:
                assert p.poll() is None, f"the server did not start: {arguments}"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield Server(port, p.pid)
        finally:
            p.terminate()


@contextmanager
def guarded(
    bench: Bench, source: Path, model: str, *flags: object, rate: float = 0
) -> Iterator[tuple[Server, Path]]:
    """`audit serve` on a copy of a protected workspace, with a key, and marks at `rate`."""
    with tempfile.TemporaryDirectory() as folder:
        skipped = shutil.ignore_patterns("cache.sqlite*")
        space = shutil.copytree(source, Path(folder, "workspace"), ignore=skipped)
        if rate:
            bench.audit("watermark", "rotate", "--rate", rate, workspace=space)
        role = "gateway" if "--account-header" in flags else "customer"
        key = bench.audit("keys", "add", "honest", "--role", role, workspace=space).strip()
        command = sys.executable, "-m", "nlpaudit", "serve", model, "--require-defences", *flags
        state = {"AUDIT_WORKSPACE": str(space), "AUDIT_STATE": folder}
        with running([*command, "--port"], **state) as server:
            server.key = key
            yield server, space


@contextmanager
def infinity(bench: Bench, model: str) -> Iterator[Server]:
    """In fp32, from an environment of its own, since it needs an older transformers."""
    programs = bench.work / "infinity/bin"
    if not (programs / "infinity_emb").exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "pip", "install", "--quiet", *INFINITY], check=True)
    flags = "--model-id", model, "--dtype", "float32", "--no-bettertransformer", "--no-model-warmup"
    command = programs / "infinity_emb", "v2", *flags, "--host", "127.0.0.1", "--port"
    silent = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
    home = {"INFINITY_HOME": str(bench.work / "infinity/home"), "INFINITY_LOG_LEVEL": "warning"}
    with running(command, **silent, **home, HF_HUB_DISABLE_TELEMETRY="1") as server:
        yield server
