"""`audit serve --upstream`: what it adds to a call, and a theft through it."""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import openai

from harness import MINILM, SENTENCE_VICTIM, Bench, main
from nlpaudit import Embedding, ModelSettings, Progress, Query
from nlpaudit.model.likeness import reference_queries
from nlpaudit.model.loader import load_model
from protected import BRIEF, PROBE, Protected, sentence_workspace, texts, workspace
from server_load import MARKS, dev
from servers import Server, guarded, infinity, running


def _answer_at_once(answers: dict, port: int) -> None:
    """Speaks text-embeddings-inference, from a table."""

    async def connection(reader, writer) -> None:
        while head := await reader.readuntil(b"\r\n\r\n"):
            size = re.findall(rb"content-length: (\d+)", head.lower())
            asked = json.loads(await reader.readexactly(int(size[0]))) if size else None
            reply = asked and [answers.get(own[0], answers[""]) for own in asked["inputs"]]
            body = json.dumps(reply or {}).encode()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))

    async def listen() -> None:
        await (await asyncio.start_server(connection, "127.0.0.1", port)).serve_forever()

    asyncio.run(listen())


@contextmanager
def _instant_upstream(bench: Bench) -> Iterator[Server]:
    """Start a server that gives the reference queries their true answers, and any other one."""
    model = load_model(ModelSettings(SENTENCE_VICTIM), None, Progress()).model
    asked, table = [Query(""), *reference_queries(model.task)], bench.work / "answers.json"
    answers = {
        query.text: [
            {"label": label, "score": float(logit)}
            for label, logit in zip(model.task.labels, output.logits[0], strict=True)
        ]
        for query, output in zip(asked, model.run(asked), strict=True)
    }
    table.write_text(json.dumps(answers))
    with running([sys.executable, __file__, "upstream", table]) as upstream:
        upstream.path, upstream.body = "/predict", lambda text: {"inputs": [[text]]}
        yield upstream


@contextmanager
def _on_cores(cores: Iterable[int]) -> Iterator[None]:
    """Keep this process, and those that it starts meanwhile, to these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def _proxy(bench: Bench, upstream: Server, cores: list[int], rate: float = 0) -> Iterator[Server]:
    """Start a proxy with a worker for each of these cores. A gateway's key names the accounts."""
    flags = "--upstream", upstream.url, "--upstream-dialect", "tei", "--workers", len(cores)
    flags += "--account-header", "X-Account"
    source = sentence_workspace(bench).root
    with ExitStack() as stack:
        with _on_cores(cores):
            proxy, _ = stack.enter_context(
                guarded(bench, source, SENTENCE_VICTIM, *flags, rate=rate)
            )
        proxy.path, proxy.body = upstream.path, upstream.body
        # This waits until every worker is ready.
        proxy.closed_loop(dev(bench)[:200], 32)
        yield proxy


def _distinct_rows(bench: Bench) -> list[str]:
    """Make more texts than any run sends, since the detector does less for a repeated one."""
    return [f"{text} {turn}" for turn in range(50) for text in dev(bench)]


def speed(bench: Bench) -> None:
    """The proxy has one core. The upstream and the clients share the others."""
    rows = _distinct_rows(bench)
    first_core, *other_cores = sorted(os.sched_getaffinity(0))
    with _on_cores(other_cores), _instant_upstream(bench) as upstream:
        direct = upstream.saturate("The upstream", rows, 1)
        for rate in (0, MARKS):
            with _proxy(bench, upstream, [first_core], rate) as proxy:
                name = f"Marks at {rate}"
                print(f"  It adds {proxy.saturate(name, rows, 1) - direct:.2f} ms at the median.")
                proxy.saturate(name, rows, 32)
                proxy.saturate(f"{name}, 100 accounts", rows, 32, accounts=100)
                proxy.body = lambda texts: {"inputs": [[text] for text in texts]}
                batches = [rows[n : n + 4] for n in range(0, len(rows), 4)]
                proxy.saturate(f"{name}, requests of 4", batches, 32)


def workers(bench: Bench) -> None:
    """One worker, and then one for each core. The upstream and the clients share those cores."""
    cores = sorted(os.sched_getaffinity(0))
    with _instant_upstream(bench) as upstream:
        for used in (cores[:1], cores):
            with _proxy(bench, upstream, used) as proxy:
                proxy.saturate(f"{len(used)} worker(s)", _distinct_rows(bench), 64, accounts=100)


def overload(bench: Bench) -> None:
    """The proxy is offered more than it can answer, from 900 connections."""
    first_core = min(os.sched_getaffinity(0))
    with _instant_upstream(bench) as upstream, _proxy(bench, upstream, [first_core]) as proxy:
        proxy.flood(_distinct_rows(bench), 5000)


def theft(bench: Bench) -> None:
    """An embedding model on Infinity, behind the proxy, asked with OpenAI's client."""
    folder = bench.data / "banking77"
    log = bench.work / "intents.txt"
    rows = random.Random(0).sample(texts(folder / "train.csv.gz", skip=1), 1500)
    log.write_text("\n".join(" ".join(query.text.split()) for query in rows))
    space = workspace(bench, "proxy", MINILM, log, "--text-only", *BRIEF)
    victim = Protected(bench, space, MINILM, texts(folder / "test.csv.gz", skip=1))
    sent = victim.sources.queries("wiki", 4000)
    with (
        infinity(bench, MINILM) as upstream,
        guarded(bench, space.root, MINILM, "--upstream", upstream.url) as (proxy, served),
    ):
        keys = proxy.key, bench.audit("keys", "add", "thief", workspace=served).strip()
        time.sleep(1)

        def ask(key: str, queries: list[Query]) -> np.ndarray:
            client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=key)
            batches = ([q.text for q in queries[n : n + 32]] for n in range(0, len(queries), 32))
            replies = (client.embeddings.create(input=own, model=MINILM) for own in batches)
            return np.array([row.embedding for reply in replies for row in reply.data])

        true = np.array([answer.embedding for answer in victim.outputs(victim.dev)])
        print(
            f"  the customer's least cosine: {(ask(keys[0], victim.dev) * true).sum(1).min():.4f}"
        )
        stolen = [Embedding(tuple(row)) for row in ask(keys[1], sent).tolist()]
        print(bench.audit("detector", "status", workspace=served))
        bench.audit("watermark", "probes", served / "probes.jsonl", workspace=served)
        probes = [*map(json.loads, (served / "probes.jsonl").read_text().splitlines())]
        copy = victim.runner.trainer(PROBE).train(list(zip(sent, stolen, strict=True)), 0, "")
        replies = zip(probes, copy([Query(probe["text"]) for probe in probes]), strict=True)
        lines = (json.dumps({"id": probe["id"], **own.to_json()}) for probe, own in replies)
        (served / "replies.jsonl").write_text("\n".join(lines))
        flags = "--answers-file", served / "replies.jsonl"
        print(bench.audit("watermark", "verify", *flags, workspace=served))


if __name__ == "__main__" and sys.argv[1:2] == ["upstream"]:
    _answer_at_once(json.loads(Path(sys.argv[2]).read_text()), int(sys.argv[3]))
elif __name__ == "__main__":
    main(__doc__, speed, workers, overload, theft)
