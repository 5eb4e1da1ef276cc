"""Time and memory at the usual size and at ten times that. Each command starts with no cache."""

import gzip
import hashlib
import json
import os
import random
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from harness import TINY, Bench, main
from nlpaudit import Progress
from nlpaudit.data.corpus import load_corpus
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import LEDGER, policy_keys, read_policy
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit_watermark.evidence.records import FRESH, Record
from nlpaudit_watermark.marks.ledger import Account
from small_victims import sst2_runs


@contextmanager
def _scratch(bench: Bench):
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        yield Path(folder)


def scan(bench: Bench) -> None:
    """A BERT-tiny victim, so that labelling does not hide the rest."""
    victim, data = sst2_runs(bench)[0], bench.data / "sst2/dev.tsv"
    bench.audit("inspect", victim)
    for budget in (6_735, 67_349):
        with _scratch(bench) as space:
            flags = {"attack": "wiki", "student": TINY, "method": "finetune", "epochs": 1}
            bench.scan(f"scale-{budget}", victim, space, data=data, budget=budget, **flags)


def corpus(bench: Bench) -> None:
    """WikiText-2 again and again, with new rare words each time: WikiText-103's size."""
    victim, rng = sst2_runs(bench)[0], random.Random(0)
    parts = gzip.decompress(bench.wikitext.read_bytes()).decode().split("<unk>")
    for copies in (5, 50):
        with _scratch(bench) as folder, mock.patch.dict(os.environ, AUDIT_CACHE=str(folder)):
            with (folder / "prose.txt").open("w") as file:
                for _ in range(copies):
                    file.writelines(f"{part}w{rng.randrange(10**6):x}" for part in parts)
            print(f"  {(folder / 'prose.txt').stat().st_size / 1e6:.0f} MB")
            flags = "--attack", "wiki", "--budget", 100, "--student", TINY, "--limit", 100
            bench.audit("scan", victim, "--corpus", folder / "prose.txt", *flags, workspace=folder)


def detector(bench: Bench) -> None:
    """A log of 6,700 rows and of 67,000, with a BERT-tiny victim and a tenth of each in use."""
    lines = gzip.decompress((bench.data / "sst2/train.tsv.gz").read_bytes()).splitlines(True)
    for rows in (6_735, 67_349):
        with _scratch(bench) as space:
            (space / "log.tsv").write_bytes(b"".join(lines[: rows + 1]))
            flags = "--data", space / "log.tsv", "--corpus", bench.wikitext, "--limit", rows // 10
            bench.audit("train-detector", sst2_runs(bench)[0], *flags, workspace=space)


def ledger(bench: Bench) -> None:
    for count in (100_000, 1_000_000):
        with _scratch(bench) as space:
            bench.audit("watermark", "init", workspace=space)
            _fill(Workspace(space), count, load_corpus(bench.wikitext, Progress()).corpus.sentences)
            print(f"  {count:,} records, {(space / LEDGER).stat().st_size / 1e6:.0f} MB")
            answers = "--answers-file", space / "answers.jsonl"
            for words in (["status"], ["lookup", "a film"], ["commit"], ["verify", *answers]):
                bench.audit("watermark", *words, workspace=space)


def _fill(space: Workspace, count: int, sentences: list[str]) -> None:
    """Records of 100 accounts, and an innocent suspect's replies to them."""
    (key,), ledger = policy_keys(space, read_policy(space)), Ledger(space.root / LEDGER)
    with ledger.writing() as entries, (space.root / "answers.jsonl").open("w") as answers:
        for number in range(count):
            digest = hashlib.sha256(str(number).encode()).digest()
            account = f"account {number % 100}"
            salt = FRESH + digest.hex()[:32]
            record = Record(
                tag=key.account_tag(digest, account).hex(),
                digest=digest.hex(),
                key_id=key.id,
                model="unknown",
                account=account,
                time_ns=number + 1,
                texts=(f"{sentences[number % len(sentences)]} {number}",),
                span=False,
                truth="ab"[number % 3 == 0],
                wrong="ba"[number % 3 == 0],
                margin=2.0,
                marked=key.is_mark(digest, salt),
                salt=salt,
            )
            entries.put(record)
            if number < 100:
                entries.grow_account(Account(record.account, first_ns=record.time_ns))
            print(json.dumps({"id": record.probe_id, "label": record.truth}), file=answers)
    ledger.close()


if __name__ == "__main__":
    main(__doc__, scan, corpus, detector, ledger)
