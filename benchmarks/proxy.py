"""`audit serve --upstream`: what it adds to a call, and a theft through it."""

import asyncio
import json
import os
import random
import re
import sys
import time
from pathlib import Path

import numpy as np
import openai

from harness import MINILM, SENTENCE_VICTIM, Bench, main
from nlpaudit import Embedding, ModelSettings, Progress, Query
from nlpaudit.model.likeness import reference_queries
from nlpaudit.model.loader import load_model
from protected import BRIEF, PROBE, Protected, sentence_workspace, texts, workspace
from server_load import MARKS, dev
from servers import guarded, infinity, running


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


def speed(bench: Bench) -> None:
    """The proxy has one core. The upstream and the clients share the other."""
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
    source, cores = sentence_workspace(bench).root, sorted(os.sched_getaffinity(0))
    rows = [f"{text} {turn}" for turn in range(10) for text in dev(bench)]
    os.sched_setaffinity(0, cores[1:])
    with running([sys.executable, __file__, "upstream", table]) as upstream:
        upstream.path, upstream.body = "/predict", lambda text: {"inputs": [[text]]}
        upstream.measure("The upstream", rows[:1000], 1)
        flags = "--upstream", upstream.url, "--upstream-dialect", "tei"
        for rate in (0, MARKS):
            os.sched_setaffinity(0, cores[:1])
            with guarded(bench, source, SENTENCE_VICTIM, *flags, rate=rate) as (proxy, _):
                os.sched_setaffinity(0, cores[1:])
                proxy.path, proxy.body = upstream.path, upstream.body
                proxy.measure(f"Marks at {rate}", rows[:1000], 1)
                proxy.measure(f"Marks at {rate}", rows[1000:5000], 32)
                proxy.body = lambda texts: {"inputs": [[text] for text in texts]}
                batches = [rows[n : n + 4] for n in range(5000, len(rows), 4)]
                proxy.measure(f"Marks at {rate}, requests of 4", batches, 32)
                if not rate:
                    proxy.body = upstream.body
                    proxy.flood(rows, 5000)
    os.sched_setaffinity(0, cores)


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
    main(__doc__, speed, theft)
