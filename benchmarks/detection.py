"""The detector on the three public victims: the paper's tables 6 and 9, and whole accounts."""

import gzip
import json
import random
import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from harness import PAIR_VICTIM, QA_VICTIM, SENTENCE_VICTIM, Bench, main, percent
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.data.corpus import load_corpus
from nlpaudit.detection.features import cached_vectors
from nlpaudit.model.loader import load_model
from nlpaudit.progress import ignore
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.detector_files import read_detector
from nlpaudit.storage.workspace import Workspace
from nlpaudit_attacks import generators
from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.detector import describe
from nlpaudit_detectors.monitor import Observation, Sensitivity, Watch
from nlpaudit_detectors.splitting import group_alike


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
    train(bench, name, model, data, *flags)


def sentence(bench: Bench) -> None:
    train(bench, "detector-sentence", SENTENCE_VICTIM, whole_sentences(bench))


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
        return (bench.data / name).read_text(errors="replace").splitlines()

    corpus, rng = (
        load_corpus(bench.data / "wiki/wiki.test.raw", Progress()).corpus,
        random.Random(1),
    )
    known = load_corpus(bench.wikitext, Progress()).corpus
    corpus = type(corpus)(corpus.blocks, known.counts)
    recipes = {
        "WIKI": generators.Recipe("wiki"),
        "RANDOM": generators.Recipe("random"),
        "unedited Wikipedia": generators.Recipe("wiki", rare="keep"),
    }
    electronics = [line[2:] for line in lines("sentiment_ood/custrev.all") if line[2:].strip()]
    return {
        "SST-2 dev": [line.split("\t")[0] for line in lines("sst2/dev.tsv")[1:]],
        "phone reviews": [line[:-2] for line in lines("sentiment_ood/amazon_cells_labelled.txt")],
        "electronics reviews": rng.sample(electronics, 1000),
        "news": rng.sample(lines("wmt/newstest2015-ende.en"), 400),
        **{
            name: list(islice(generators.sentences(corpus, recipe, rng), size))
            for (name, recipe), size in zip(recipes.items(), (800, 400, 400), strict=True)
        },
    }


def accounts(bench: Bench) -> None:
    """After `sentence`. Accounts are drawn from the cached flags of held-out queries."""
    space = Workspace(bench.work / "detector-sentence")
    detector = read_detector(space).detector
    model = load_model(ModelSettings(SENTENCE_VICTIM), None, Progress(), features=True).model
    cached = cached_vectors(model, SENTENCE_VICTIM, detector.features, Cache.of(space))
    vectors = partial(cached, advance=ignore)
    traffic, rng, nonsense = _traffic(bench), np.random.default_rng(0), {}
    for name, texts in traffic.items():
        found = detector.screen(vectors([Query(text) for text in texts]))
        nonsense[name] = found.nonsense
        print(
            f"  {name}: {found.flagged.mean():.1%} of {len(texts)} flagged,",
            f"{found.nonsense.mean():.1%} nonsense",
        )

    # The victim was trained on the rows that calibrated this detector, and an owner's log is not.
    real = vectors([Query(text) for text in traffic["SST-2 dev"]])
    threshold, _ = calibrate(detector.membership(real[::2]), 0.01)
    print("  recalibrated on half of SST-2 dev:")
    for name, texts in traffic.items():
        rows = real[1::2] if name == "SST-2 dev" else vectors([Query(text) for text in texts])
        print(f"    {name}: {(detector.membership(rows) > threshold).mean():.1%} flagged")

    def report(title: str, lives: list[Any]) -> None:
        """A life is its queries' numbers, which name them, and their flags."""
        ends = []
        for numbers, flags in lives:
            pairs = zip(numbers.tolist(), flags.tolist(), strict=True)
            seen = (Observation(tokens[number], flag, flag, 0) for number, flag in pairs)
            ends.append(Watch().after(seen, Sensitivity()).alert_at)
        alerts = [end for end in ends if end]
        when = f", median {np.median(alerts):.0f}, latest {max(alerts)}" if alerts else ""
        print(f"  {title}: {len(alerts)} of {len(ends)} alert{when}", flush=True)

    tokens = [rng.bytes(4) for _ in range(20_000)]

    def fresh(pool: Any, length: int, count: int) -> list[Any]:
        return [(np.arange(length), rng.choice(pool, length)) for _ in range(count)]

    real = nonsense["SST-2 dev"]
    for name in ("WIKI", "RANDOM", "unedited Wikipedia"):
        report(f"{name}, 1,000 queries", fresh(nonsense[name], 1000, 200))
        half = np.concatenate([rng.choice(nonsense[name], 5000), rng.choice(real, 5000)])
        report(f"{name}, half real", fresh(half, 1000, 200))
    for name in ("SST-2 dev", "phone reviews", "electronics reviews", "news"):
        flags = nonsense[name]
        report(f"{name}, 20,000 queries", fresh(flags, 20_000, 30))
        favourites = [rng.permutation(len(flags))[rng.zipf(1.5, 1000) % 50] for _ in range(100)]
        report(f"{name}, repetitive", [(rows, flags[rows]) for rows in favourites])
        words = [set(text.lower().split()) for text in traffic[name]]
        topics = [np.flatnonzero([w in own for own in words]) for w in sorted(set().union(*words))]
        report(f"{name}, one word's queries", [(t, flags[t]) for t in topics if len(t) >= 10])


def cost(bench: Bench) -> None:
    """After `sentence`: what scoring and the last layer add to inference."""
    detector = read_detector(Workspace(bench.work / "detector-sentence")).detector
    queries = [Query(text) for text in _traffic(bench)["SST-2 dev"][:400]]
    models = {
        features: load_model(ModelSettings(SENTENCE_VICTIM), None, Progress(), features).model
        for features in (False, True)
    }
    seconds = dict.fromkeys(models, 0.0)
    for features in (False, True, False, True):
        start = time.perf_counter()
        outputs = models[features].run(queries)
        seconds[features] += (time.perf_counter() - start) / 2
    start, watch = time.perf_counter(), Watch()
    for number, output in enumerate(outputs):
        found = detector.screen(
            describe(output.logits[0], output.features, detector.features, per_token=False)[None]
        )
        seen = Observation(number.to_bytes(4), found.flagged[0], found.nonsense[0], 0)
        watch = watch.after([seen], Sensitivity())
    scoring = time.perf_counter() - start
    print(f"  scoring one at a time: {scoring / seconds[True]:.2%} of inference")
    print(f"  the whole last layer: {seconds[True] / seconds[False] - 1:.1%} over answers alone")


if __name__ == "__main__":
    main(__doc__, sentence, accounts, cost, pair, qa)
