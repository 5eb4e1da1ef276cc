"""`unitary/toxic-bert` at /v1/moderations with its defences on, asked through OpenAI's client."""

import gzip
import os
import random
import time
from pathlib import Path

import numpy as np
import openai
import transformers

from harness import TINY, Bench, main
from servers import Server, guarded

MODEL = "unitary/toxic-bert"
OWNER_ROWS = 800
CUSTOMER_ROWS = 400
BATCH = 32


def comments(bench: Bench, name: str, count: int) -> list[str]:
    with gzip.open(bench.data / "goemotions" / name, "rt") as lines:
        return [line.split("\t")[0] for line in lines][:count]


def protected(bench: Bench) -> Path:
    """The limits and the detector are the defaults. Only the trial thefts are made smaller."""
    space = bench.work / "toxic/.audit"
    if not space.exists():
        log = space.parent / "comments.txt"
        log.parent.mkdir(exist_ok=True)
        log.write_text("\n".join(comments(bench, "train.subset.tsv.gz", OWNER_ROWS)))
        trials = "--budget", 300, "--keys", 1, "--student", TINY
        print(bench.audit("protect", MODEL, "--data", log, *trials, workspace=space))
    return space


def moderate(server: Server, key: str, texts: list[str]) -> list[dict]:
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key)
    results = []
    for start in range(0, len(texts), BATCH):
        results += client.moderations.create(input=texts[start : start + BATCH]).results
    return [result.to_dict() for result in results]


def scores_from_transformers(texts: list[str]) -> list[dict[str, float]]:
    pipeline = transformers.pipeline("text-classification", MODEL, top_k=None, device="cpu")
    return [{item["label"]: item["score"] for item in row} for row in pipeline(texts, batch_size=8)]


def compare(server: Server, texts: list[str], by_label: list[dict[str, float]]) -> None:
    results = moderate(server, server.key, texts)
    labels = list(results[0]["category_scores"])
    served = np.array([list(result["category_scores"].values()) for result in results])
    true = np.array([[row[label] for label in labels] for row in by_label])

    true_flags = (true >= 0.5).any(axis=1)
    flags = np.array([result["flagged"] for result in results])
    categories = np.array([list(result["categories"].values()) for result in results])
    print(f"  the model flags {true_flags.sum()} of {len(texts)}")
    print(f"  changed: {(flags != true_flags).sum()} flags,", end=" ")
    print(f"{(categories != (true >= 0.5)).sum()} of {categories.size} categories")
    moves = np.abs(served - true)
    print(f"  move of a score: mean {moves.mean():.4f}, largest {moves.max():.4f}")
    for threshold in (0.01, 0.05, 0.1, 0.3, 0.7, 0.9):
        crossed = (served.max(axis=1) >= threshold) != (true.max(axis=1) >= threshold)
        print(f"  decisions changed at {threshold}: {crossed.sum()}")


def served(bench: Bench) -> None:
    texts = sorted(comments(bench, "dev.tsv.gz", CUSTOMER_ROWS), key=len)
    true_scores = scores_from_transformers(texts)
    rng = random.Random(0)
    words = (bench.data / "wiki/wiki.test.raw").read_text().split()
    nonsense = [" ".join(rng.choices(words, k=12)) for _ in range(200)]
    with guarded(bench, protected(bench), MODEL, "--normalize", "--threads", 1) as (server, space):
        thief_key = bench.audit("keys", "add", "thief", workspace=space).strip()
        auditor_key = bench.audit("keys", "add", "auditor", workspace=space).strip()
        bench.audit("detector", "set", "--on-flag", "reject", "--scope", "account", workspace=space)
        bench.audit("detector", "set", "--allow", "auditor", workspace=space)
        # A running server follows such changes within a second.
        time.sleep(2)
        compare(server, texts, true_scores)
        for text in ("", " ", "you are an id\u0456\u043et", "What a day. " * 140 + "You idiot."):
            [result] = moderate(server, server.key, [text])
            print(f"  {text[-20:]!a} of {len(text)} characters: flagged is {result['flagged']}")

        for number, text in enumerate(nonsense, 1):
            try:
                moderate(server, thief_key, [text])
            except openai.PermissionDeniedError:
                print(f"  an account that sends random words is refused at query {number}")
                break
        else:
            print(f"  an account that sends {len(nonsense)} lines of random words is never refused")

        os.environ["AUDIT_SUSPECT_TOKEN"] = auditor_key
        flags = "--url", f"{server.url}/v1/moderations", "--timeout", 120
        print(bench.audit("watermark", "verify", *flags, workspace=space))
        print(bench.audit("detector", "status", workspace=space))


if __name__ == "__main__":
    main(__doc__, served)
