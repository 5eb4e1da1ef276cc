"""The detector on the three public victims: the paper's tables 6 and 9, and whole accounts."""

import csv
import gzip
import json
import os
import random
import time
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from harness import (
    PAIR_VICTIM,
    QA_VICTIM,
    SENTENCE_VICTIM,
    Bench,
    main,
    percent,
    resident_megabytes,
)
from nlpaudit import Guard, ModelSettings, Progress, Query
from nlpaudit.data.corpus import load_corpus
from nlpaudit.detector.files import DetectorPolicy, read_detector, write_detector
from nlpaudit.detector.training.styles import posted
from nlpaudit.detector.watcher import POOLS, PROFILES, Watcher
from nlpaudit.model.answers import Oracle
from nlpaudit.model.loader import load_model
from nlpaudit.storage.account_states import LocalStates
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit_attacks.extraction import generators
from nlpaudit_detectors import words
from nlpaudit_detectors.monitor import AlertState, Observation, Sensitivity
from nlpaudit_detectors.splitting import group_alike
from nlpaudit_detectors.watching import Profile, sightings
from nlpaudit_watermark.keys import Key


def whole_sentences(bench: Bench) -> Path:
    """SST-2 train is mostly phrases. Its whole sentences are what its dev set is like."""
    path = bench.work / "sst2-sentences.txt"
    if not path.exists():
        with gzip.open(bench.data / "sst2/train.tsv.gz", "rt") as file:
            rows = sorted({line.split("\t")[0].strip() for line in islice(file, 1, None)})
        longest = (max((rows[i] for i in group), key=len) for group in group_alike(rows))
        path.write_text("\n".join(row for row in longest if row[-1] in ".!?" and " " in row))
    return path


def train(bench: Bench, name: str, model: str, data: Path, *flags: object) -> Any:
    arguments = model, "--data", data, "--corpus", bench.wikitext, *flags, "--json"
    report = json.loads(bench.audit("train-detector", *arguments, workspace=bench.work / name))
    print(" ", report["real_queries"], report["calibration"], "C", report["settings"]["strength"])
    print("  false alarms", percent(report["false_alarms"]))
    for row in report["generators"]:
        rates = {key: percent(value) for key, value in row.items() if isinstance(value, dict)}
        print(f"  {row['generator']}: AUROC {row['auroc']:.3f}", rates, flush=True)
    return report


def ablation(bench: Bench, name: str, model: str, data: Path, *flags: object) -> None:
    for features in ("both", "logits", "last-layer"):
        train(bench, name, model, data, *flags, "--train-on", "wiki", "--features", features)
    train(bench, name, model, data, *flags, "--features", "both")


def sentence(bench: Bench) -> None:
    train(bench, "protect-sentence", SENTENCE_VICTIM, whole_sentences(bench))


def pair(bench: Bench) -> None:
    """Only the first 3,000 rows: this copy of MNLI has no full stops after them."""
    data = bench.work / "mnli-first-3000.jsonl"
    with gzip.open(bench.data / "mnli/train.subset.jsonl.gz", "rt") as file:
        data.write_text("".join(islice(file, 3000)))
    ablation(bench, "detector-pair", PAIR_VICTIM, data)


def qa(bench: Bench) -> None:
    data = bench.data / "squad/train-v1.1.sample.json"
    ablation(bench, "detector-qa", QA_VICTIM, data, "--limit", 1000)


def _traffic(bench: Bench) -> dict[str, list[str]]:
    """None of it has been near the detector: the thieves use WikiText's test articles."""

    def lines(name: str) -> list[str]:
        data = (bench.data / name).read_bytes()
        return (
            (gzip.decompress(data) if name.endswith(".gz") else data)
            .decode(errors="replace")
            .splitlines()
        )

    corpus, rng = (
        load_corpus(bench.data / "wiki/wiki.test.raw", Progress()).corpus,
        random.Random(1),
    )
    corpus = type(corpus)(corpus.blocks, load_corpus(bench.wikitext, Progress()).corpus.counts)
    recipes = {
        "WIKI": generators.Recipe("wiki"),
        "RANDOM": generators.Recipe("random"),
        "Wikipedia": generators.Recipe("wiki", rare="keep"),
    }
    reddit = [line.split("\t")[0] for line in lines("goemotions/dev.tsv.gz")][:1000]
    return {
        "SST-2 dev": [line.split("\t")[0].strip() for line in lines("sst2/dev.tsv")[1:]],
        "phone reviews": [
            line[:-2].strip() for line in lines("sentiment_ood/amazon_cells_labelled.txt")
        ],
        "BANKING77": rng.sample(
            [row[0] for row in csv.reader(lines("banking77/test.csv.gz")[1:]) if row], 600
        ),
        "GoEmotions": reddit,
        "GoEmotions, as posts": [posted(Query(text), rng).text for text in reddit[:400]],
        "news": [line.strip() for line in lines("wmt/newstest2015-ende.en")[:1000]],
        **{
            name: list(islice(generators.sentences(corpus, recipe, rng), size))
            for (name, recipe), size in zip(recipes.items(), (800, 200, 500), strict=True)
        },
    }


def accounts(bench: Bench) -> None:
    """After `sentence`. Accounts are drawn from the held-out queries, each screened once."""
    space = Workspace(bench.work / "protect-sentence")
    stored, policy = read_detector(space), DetectorPolicy(key=Key(bytes(32)))
    model = load_model(ModelSettings(SENTENCE_VICTIM), None, Progress(), features=True).model
    oracle, rng, pools = Oracle(model, Cache.of(space), Progress()), random.Random(0), {}
    for name, texts in _traffic(bench).items():
        outputs, read = oracle.outputs([*map(Query, texts)], ""), [words.read([t]) for t in texts]
        given = [o.first_logits for o in outputs], [o.features for o in outputs]
        rows = stored.detector.rows(read, *given, False)
        found, bare = stored.detector.screen(rows), stored.by_text.screen(rows.only_words())
        tops = [output.answer.score for output in outputs]
        seen = sightings(stored.norms, rows, found.flagged, tops, 0, 0)
        pools[name] = list(zip(found.flagged.tolist(), found.nonsense.tolist(), seen, strict=True))
        print(
            f"  {name}, {len(texts)}: {found.flagged.mean():.1%} flagged,",
            f"{found.nonsense.mean():.1%} nonsense,",
            f"{np.mean([s.unlike for s in seen]):.1%} unlike; by words alone",
            f"{bare.flagged.mean():.1%} and {bare.nonsense.mean():.1%}",
        )

    def report(title: str, lives: list[list[Any]]) -> None:
        """A life is the account's queries, each with a number that names it."""
        alerts, watches, reasons = [], [], Counter()
        for life in lives:
            test, profile = AlertState(), Profile()
            for number, (flag, nonsense, sighting) in life:
                seen = Observation(sha256(b"%d" % number).digest()[:4], flag, nonsense, 0)
                if not test.is_repeat(seen):
                    profile = profile.after(sighting, stored.norms.tolerances)
                test = test.after(seen, Sensitivity())
            reasons.update(profile.reasons(stored.norms, None, False))
            alerts += filter(None, [test.alert_at])
            watches += [profile.first_fired_at] if profile.first_fired_at else []
        when = [
            f"{len(n)} (median {np.median(n):.0f}, latest {max(n)})" if n else 0
            for n in (alerts, watches)
        ]
        print(f"  {title}, of {len(lives)}: alerts {when[0]}; watches {when[1]} {dict(reasons)}")

    def life(pool: list[Any], length: int) -> list[Any]:
        """Past the pool's size its queries stand for new ones, which are then no edits."""
        rows = rng.sample(pool, length) if length <= len(pool) else rng.choices(pool, k=length)
        new = (
            rows
            if length <= len(pool)
            else [(*row[:2], row[2]._replace(sketch=b"")) for row in rows]
        )
        return list(enumerate(new))

    real = pools["SST-2 dev"]
    for name, pool in pools.items():
        report(
            f"{name}, {min(800, len(pool))} queries",
            [life(pool, min(800, len(pool))) for _ in range(100)],
        )
    for name in ("WIKI", "Wikipedia", "news"):
        mixed = rng.choices(pools[name], k=len(real) // 3) + real
        report(f"{name}, a quarter of 1,500", [life(mixed, 1500) for _ in range(100)])
    report("SST-2 dev, 10,000 queries", [life(real, 10_000) for _ in range(50)])
    favourites = (rng.sample(list(enumerate(real)), 50) for _ in range(200))
    report("SST-2 dev, 50 favourites", [rng.choices(own, k=500) for own in favourites])
    for name in ("Wikipedia", "news", "SST-2 dev"):
        watcher, fired = Watcher(LocalStates(PROFILES), LocalStates(POOLS)), []
        for number in range(200):
            flags, _, seen = zip(*rng.sample(pools[name], 10), strict=True)
            watched = watcher.observe(str(number), seen, flags, stored, policy, None)
            fired += [number + 1] * len(watched.new_pools)
        group = [
            p
            for p in watcher.profiles.states.values()
            if p.reasons(stored.norms, None, bool(fired))
        ]
        print(f"  200 accounts of 10 {name} queries: a group at account {fired}, with {len(group)}")


def cost(bench: Bench) -> None:
    """After `sentence`: what watching adds to the guard, and the memory of 100,000 accounts."""
    source = Workspace(bench.work / "protect-sentence")
    stored, queries = read_detector(source), [*map(Query, _traffic(bench)["SST-2 dev"][:400])]
    model = load_model(ModelSettings(SENTENCE_VICTIM), None, Progress(), features=True).model
    start, outputs = time.process_time(), model.run(queries)
    inference, seconds = time.process_time() - start, {}
    calls = [
        (
            [q],
            [model.token_ids(q)],
            [o.answer],
            {"logits": [o.first_logits], "features": [o.features]},
        )
        for q, o in zip(queries, outputs, strict=True)
    ]
    with TemporaryDirectory() as scratch:
        for turn, norms in enumerate([None, stored.norms] * 3):
            space = Workspace(Path(scratch, str(turn)))
            write_detector(space, replace(stored, norms=norms))
            with Guard(space, model=model.fingerprint) as guard:
                start = time.process_time()
                for *call, given in calls:
                    guard.review(*call, account="customer", **given)
            seconds.setdefault(norms is not None, []).append(time.process_time() - start)
        alone, watching = min(seconds[False]), min(seconds[True]) - min(seconds[False])
        print(
            f"  screening {alone / inference:.1%} of the model's CPU time,",
            f"watching {watching / inference:.1%}",
        )
        with Guard(space, model=model.fingerprint) as guard:
            for number in range(100_000):
                *call, given = calls[number % len(calls)]
                guard.review(*call, account=str(number), **given)
                if (number + 1) % 20_000 == 0:
                    print(
                        f"  {number + 1:,} accounts: {resident_megabytes(os.getpid()):.0f} MB",
                        flush=True,
                    )


if __name__ == "__main__":
    main(__doc__, sentence, accounts, cost, pair, qa)
