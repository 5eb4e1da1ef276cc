"""Does a deployment stay safe under faults, and fair beside a costly account?"""

import json
import logging
import random
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import Bench, main, resident_megabytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from faults import Deployment
from postgres import Postgres
from serving import in_process

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SECONDS = 15


def faults(_bench: Bench) -> None:
    logging.disable(logging.ERROR)
    server = Postgres()
    try:
        for seed in range(5):
            with tempfile.TemporaryDirectory() as folder:
                deployment = Deployment(folder, server.new_database(), seed)
                deployment.run(200)
                print(dict(deployment.faults), "failures:", deployment.failures[:5], flush=True)
    finally:
        server.remove()


def neighbour(bench: Bench) -> None:
    """Time one account's small requests, alone and beside another's costliest."""
    words = bench.data.joinpath("wiki/wiki.test.raw").read_text().split()
    rng = random.Random(0)

    def text(characters: int) -> str:
        start = rng.randrange(len(words) - characters // 4)
        return " ".join(words[start : start + characters // 4])[:characters]

    costly = {
        "one long query": ("/rerank", {"query": text(99_000), "texts": ["a"] * 128}),
        "long documents": ("/rerank", {"query": "a", "texts": [text(7000) for _ in range(128)]}),
        "tokens": ("/tokenize", {"inputs": [text(95_000) for _ in range(10)]}),
    }
    with tempfile.TemporaryDirectory() as folder:
        quiet, loud = (
            bench.audit("keys", "add", name, workspace=Path(folder)).strip() for name in "ab"
        )
        with in_process(RERANKER, "--workspace", folder) as server:

            def measure(title: str) -> None:
                seconds, memory, end = [], [], time.monotonic() + SECONDS
                while time.monotonic() < end:
                    body = {"query": text(40), "texts": [text(300) for _ in range(3)]}
                    start = time.perf_counter()
                    assert server.call("/rerank", body, quiet).status == 200
                    seconds.append(time.perf_counter() - start)
                    memory.append(resident_megabytes(server.process.pid))
                    time.sleep(0.03)
                p99 = 1000 * statistics.quantiles(seconds, n=100, method="inclusive")[-1]
                median = 1000 * statistics.median(seconds)
                print(f"{title}: median {median:.0f} ms, p99 {p99:.0f} ms, {max(memory):.0f} MB")

            measure("alone")
            for title, (path, body) in costly.items():
                stop = threading.Event()
                flood = server, path, json.dumps(body).encode(), loud, stop
                for _ in range(8):
                    threading.Thread(target=_flood, args=flood, daemon=True).start()
                measure(title)
                stop.set()


def _flood(server, path: str, body: bytes, key: str, stop: threading.Event) -> None:
    """Send the body again and again, and wait as long as a refusal asks."""
    while not stop.is_set():
        try:
            reply = server.call(path, body, key)
            stop.wait(int(reply.headers.get("retry-after", 0)))
        except OSError:
            stop.wait(1)


if __name__ == "__main__":
    main(__doc__, faults, neighbour)
