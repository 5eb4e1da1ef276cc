"""Tunes a decoder as a classifier, compares it with transformers, copies it and traces the copy."""

import gzip
import random
from pathlib import Path

import numpy as np
import torch
import transformers

import nlpaudit
import traffic
from harness import Bench, main
from nlpaudit import Query
from nlpaudit.storage.files import new_folder
from protected import Protected, owners_log, signed_workspace, texts

BASE = "distilbert/distilgpt2"
TRAINING_ROWS = 6000
BATCH_SIZE = 32
FROZEN_LAYERS = 3
COMPARED_ROWS = 200
KEYS = 5


def victim(bench: Bench) -> Path:
    """Tune the upper half of DistilGPT2 on SST-2 for one epoch, with transformers alone."""
    folder = bench.work / "decoder"
    if folder.exists():
        return folder
    with gzip.open(bench.data / "sst2/train.tsv.gz", "rt") as file:
        rows = [line.rstrip("\n").split("\t") for line in file][1:]
    rows = random.Random(0).sample(rows, TRAINING_ROWS)
    rows.sort(key=lambda row: len(row[0]))
    batches = [rows[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE)]
    random.Random(0).shuffle(batches)

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    tokenizer.pad_token = tokenizer.eos_token
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label={0: "NEGATIVE", 1: "POSITIVE"}, pad_token_id=tokenizer.pad_token_id
    )
    network.requires_grad_(False)
    for part in (network.transformer.h[FROZEN_LAYERS:], network.transformer.ln_f, network.score):
        part.requires_grad_(True)
    # GPT-2's last layer has a few huge values, so a random head would start far from even odds.
    torch.nn.init.zeros_(network.score.weight)
    optimiser = torch.optim.AdamW(network.parameters(), lr=2e-4, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, 10, len(batches))
    for batch in batches:
        inputs = tokenizer([text.strip() for text, _ in batch], padding=True, return_tensors="pt")
        labels = torch.tensor([int(label) for _, label in batch])
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(**inputs, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    with new_folder(folder) as draft:
        network.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
    return folder


def _dev(bench: Bench) -> list[Query]:
    return texts(bench.data / "sst2/dev.tsv", skip=1)


def parity(bench: Bench) -> None:
    """Compare our answers, which come from padded batches, with the pipeline's to single texts."""
    folder = victim(bench)
    rows = [query.text for query in _dev(bench)[:COMPARED_ROWS]]
    ours = nlpaudit.predict(folder, rows)
    theirs = transformers.pipeline("text-classification", str(folder), top_k=None)(rows)
    pairs = list(zip(ours, theirs, strict=True))
    same_labels = sum(answer.label == scores[0]["label"] for answer, scores in pairs)
    gaps = [
        answer.scores[each["label"]] - each["score"] for answer, scores in pairs for each in scores
    ]
    print(f"  {same_labels} of {len(rows)} labels equal; largest gap {np.abs(gaps).max():.1e}")


def scan(bench: Bench) -> None:
    """Run a default scan, in the workspace that `trace` uses, which then has its answers cached."""
    workspace = bench.work / "protect-decoder"
    bench.scan("decoder-scan", victim(bench), workspace, data=bench.data / "sst2/dev.tsv")


def trace(bench: Bench) -> None:
    """Sign the victim's scores, steal it through the guard, and test each copy."""
    folder = victim(bench)
    space = signed_workspace(bench, "decoder", folder, owners_log(bench, "sentence"))
    protected = Protected(bench, space, folder, _dev(bench))
    scraped = [Query(text) for text in traffic.film_reviews(bench.data).thief]
    for budget in (2000, 4000):
        protected.steal("in-domain", budget, KEYS, text=scraped[:budget])
        protected.steal("wiki", budget, KEYS)


if __name__ == "__main__":
    main(__doc__, victim, parity, scan, trace)
