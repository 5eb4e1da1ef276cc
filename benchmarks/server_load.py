"""`audit serve` with both defences on, against its peer and under overload. All on loopback.

Run `detection.py DATA sentence` first: these use its detector.
"""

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
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
from huggingface_hub import InferenceClient

from harness import QA_VICTIM, SENTENCE_VICTIM, TINY, Bench, main
from marks import Victim
from nlpaudit import Label, ModelSettings, Progress, Query
from nlpaudit.extraction.thieves import Training
from nlpaudit.model.loader import load_model
from nlpaudit.model.runner import Model


class Server:
    def __init__(self, port: int, pid: int, key: str = "") -> None:
        self.port, self.pid, self.key = port, pid, key

    def megabytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024

    async def post(self, connection: tuple, text: str) -> tuple[int, bytes]:
        """Bare sockets, so that the clients take little from the two cores."""
        reader, writer = connection
        body = json.dumps({"inputs": text}).encode()
        head = (
            f"POST / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.key or 'none'}\r\n"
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


@contextmanager
def running(command: list[str], **environment: str) -> Iterator[Server]:
    """The port goes last on the command line."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, *command, str(port)]
    with subprocess.Popen(arguments, env=os.environ | environment, stderr=subprocess.DEVNULL) as p:
        try:
            while True:
                assert p.poll() is None, "the server did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield Server(port, p.pid)
        finally:
            p.terminate()


@contextmanager
def guarded(bench: Bench, rate: float) -> Iterator[tuple[Server, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        space = Path(folder)
        for name in ("detector.json", "detector-policy.json"):
            shutil.copy(bench.work / "protect-sentence" / name, space)
        bench.audit("watermark", "init", "--rate", rate, workspace=space)
        key = bench.audit("keys", "add", "honest", workspace=space).strip()
        command = ["-m", "nlpaudit", "serve", SENTENCE_VICTIM, "--port"]
        with running(command, AUDIT_WORKSPACE=folder) as server:
            server.key = key
            yield server, space


def dev(bench: Bench) -> list[str]:
    return [
        row.split("\t")[0] for row in (bench.data / "sst2/dev.tsv").read_text().splitlines()[1:]
    ]


def throughput(bench: Bench) -> None:
    texts = dev(bench)
    models = {
        name: load_model(ModelSettings(SENTENCE_VICTIM), None, Progress(), features).model
        for name, features in (("answers alone", False), ("with the last layer", True))
    }

    def offline(model: Model) -> float:
        start = time.perf_counter()
        model([Query(text) for text in texts])
        return len(texts) / (time.perf_counter() - start)

    def measure(name: str, server: Server, clients: int) -> None:
        server.closed_loop(texts[-20:], 1)
        speed, latencies, _ = server.closed_loop(texts if clients > 1 else texts[:150], clients)
        p50, p99 = 1000 * np.percentile(latencies, [50, 99])
        print(
            f"  {name}, {clients} client(s): {speed:.1f} a second, p50 {p50:.0f} ms,",
            f"p99 {p99:.0f} ms, {server.megabytes()} MB",
            flush=True,
        )

    with guarded(bench, 0.005) as (server, _):
        measure("audit serve", server, 1)
        # In turns, since the machine's speed drifts.
        for _ in range(3):
            print("  offline:", {name: round(offline(model), 1) for name, model in models.items()})
            measure("audit serve", server, 32)
    with running([str(Path(__file__).with_name("peer.py")), SENTENCE_VICTIM]) as server:
        for clients in (1, 32):
            measure("FastAPI and the pipeline", server, clients)


def overload(bench: Bench) -> None:
    """Requests arrive on the clock, at ten times the speed measured first, for a minute."""
    with guarded(bench, 0.005) as (server, _):
        speed, *_ = server.closed_loop(dev(bench)[:400], 32)
        statuses, memory, idle, texts = Counter(), [], [], cycle(dev(bench))

        async def one() -> None:
            connection = (
                idle.pop() if idle else await asyncio.open_connection("127.0.0.1", server.port)
            )
            statuses[(await server.post(connection, next(texts)))[0]] += 1
            idle.append(connection)

        async def flood() -> None:
            start, sent = time.perf_counter(), 0
            async with asyncio.TaskGroup() as requests:
                while (now := time.perf_counter() - start) < 60:
                    while sent < 10 * speed * now:
                        requests.create_task(one())
                        sent += 1
                    if now > 10 * len(memory) + 9:
                        memory.append(server.megabytes())
                    await asyncio.sleep(0.01)

        asyncio.run(flood())
    print(f"  {10 * speed:.0f} a second: statuses {dict(statuses)}; MB every 10 s: {memory}")


def theft(bench: Bench) -> None:
    """A thief's account and an honest one over HTTP, then the verdict on the thief's copy."""
    victim = Victim(bench, SENTENCE_VICTIM, "sst2/dev.tsv", 2000)
    with guarded(bench, 0.04) as (server, space):
        server.closed_loop(dev(bench), 32)
        server.key = bench.audit("keys", "add", "thief", workspace=space).strip()
        time.sleep(1)
        *_, replies = server.closed_loop([query.text for query in victim.queries], 32)
        client = InferenceClient(f"http://127.0.0.1:{server.port}", token=server.key)
        print(" ", client.text_classification("A warm, funny film."))
        stolen = [Label(r[0]["label"], {e["label"]: e["score"] for e in r}) for [r] in replies]
        trainer = victim.trainer(Training("finetune", TINY))
        copy = trainer.train(list(zip(victim.queries, stolen, strict=True)), 0, "")
        trainer.student.save(copy.network(), space / "copy")
        print(bench.audit("detector", "status", workspace=space))
        print(bench.audit("watermark", "verify", space / "copy", workspace=space))
    with running(
        ["-m", "nlpaudit", "serve", QA_VICTIM, "--port"], AUDIT_WORKSPACE=str(space)
    ) as qa:
        client = InferenceClient(f"http://127.0.0.1:{qa.port}", token="none")
        print(" ", client.question_answering("When did it open?", "The museum opened in 1962."))


if __name__ == "__main__":
    main(__doc__, throughput, overload, theft)
