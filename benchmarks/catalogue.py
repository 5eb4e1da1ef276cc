"""Embeddings, rerankers, taggers and zero-shot: their answers, speed, copies and signatures."""

import gzip
import json
import random
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from harness import MINILM, PAIR_VICTIM, Bench, main
from nlpaudit import DataSettings, ModelSettings, Progress, Query, predict
from nlpaudit.model.inputs import fixed_sample
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.loader import load_model
from nlpaudit.settings import MAX_SHIFT
from nlpaudit.tasks.reranking.rankings import ndcg
from nlpaudit.thieves.lineup import plain_thief
from nlpaudit.watermark.signature.cost import sign_all
from nlpaudit.watermark.signature.signer import make_signer
from nlpaudit_attacks.extraction.searches import Index
from nlpaudit_watermark.signature.geometry import unit_rows
from protected import BRIEF, Protected, key, signed_workspace, texts, workspace

RERANKER, TAGGER = "cross-encoder/ms-marco-MiniLM-L6-v2", "dslim/bert-base-NER"
TOPICS = ["cards", "transfers", "exchange rates", "identity"]


def _model(name: str):
    return load_model(ModelSettings(name), None, Progress()).model


def _squad(path: Path) -> list[Query]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        paragraphs = [own for article in json.load(file)["data"] for own in article["paragraphs"]]
    return [Query(qa["question"], own["context"]) for own in paragraphs for qa in own["qas"]]


def _lists(path: Path, count: int) -> list[Query]:
    """Each question with its own passage, and then the four that share its rarest words."""
    rows = _squad(path)
    index = Index(row.pair for row in rows)
    return [
        Query(row.text, passage)
        for row in fixed_sample(list({row.text: row for row in rows}.values()), count)
        for passage in (row.pair, *index.most_alike(row.text, 4, row.pair))
    ]


def _written(path: Path, queries: list[Query]) -> Path:
    rows = (dict(zip(("query", "document"), query.texts, strict=False)) for query in queries)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _news(bench: Bench) -> list[Query]:
    rows = texts(bench.data / "wmt/newstest2015-ende.en")
    return random.Random(0).sample(rows, len(rows))


def _mixed(bench: Bench) -> list[str]:
    """500 texts: Reddit comments, 40 of them with emoji, news, and 5 past any model's length."""
    comments = [query.text for query in texts(bench.data / "goemotions/dev.tsv.gz")]
    emoji, news = [t for t in comments if max(t) > "\U0001f000"], [q.text for q in _news(bench)]
    return [*emoji[:40], *comments[:300], *news[:155], *(" ".join(news[n::80]) for n in range(5))]


def _timed(ours, theirs, count: int) -> tuple:
    """Each twice, in turn."""
    found, seconds = {}, {ours: [], theirs: []}
    for run in (ours, theirs) * 2:
        start = time.perf_counter()
        found[run] = run()
        seconds[run].append(time.perf_counter() - start)
    one, other = (count / min(own) for own in seconds.values())
    print(f"  {one:.0f} a second against {other:.0f}: {one / other:.2f} times")
    return found[ours], found[theirs]


def answers(bench: Bench) -> None:
    """Against sentence-transformers, whose speed is compared too, and the pipelines."""
    torch.set_num_threads(thread_count(None))
    rows, ours, theirs = _mixed(bench), _model(MINILM), SentenceTransformer(MINILM)
    given, true = _timed(lambda: ours([*map(Query, rows)]), lambda: theirs.encode(rows), len(rows))
    print(f"  embeddings differ by {np.abs([a.embedding for a in given] - true).max():.1e}")

    pairs = [(" ".join(rows[n // 5].split()[:8]), text) for n, text in enumerate(rows)]
    reranker, peer = _model(RERANKER), CrossEncoder(RERANKER)
    given, true = _timed(
        lambda: reranker([Query(*pair) for pair in pairs]), lambda: peer.predict(pairs), len(pairs)
    )
    print(f"  raw scores differ by {np.abs([a.raw_score for a in given] - true).max():.1e}")

    def places(entities) -> list:
        return [(own["entity_group"], own["word"], own["start"], own["end"]) for own in entities]

    pipe = transformers.pipeline("ner", TAGGER, aggregation_strategy="simple", stride=128)
    tagged = (
        places(e.to_json() for e in a.entities()) for a in _model(TAGGER)([*map(Query, rows)])
    )
    same = sum(own == places(pipe(text)) for own, text in zip(tagged, rows, strict=True))
    print(f"  the same entities in {same} of {len(rows)} texts")

    data = DataSettings(
        _written(bench.work / "mixed.jsonl", [*map(Query, rows)]), candidate_labels=TOPICS[:2]
    )
    pipe = transformers.pipeline("zero-shot-classification", PAIR_VICTIM)
    gaps = [
        abs(own.scores[true["labels"][0]] - true["scores"][0])
        for own, true in zip(predict(PAIR_VICTIM, data), pipe(rows, TOPICS[:2]), strict=True)
    ]
    print(f"  zero-shot scores differ by {max(gaps):.1e}")


def _innocents(victim: Protected, keys: int) -> None:
    copy = victim.unguarded_copy(4000)
    victim.count_false_alarms({"The victim": victim.outputs, "An unsigned copy": copy}, keys)


def _signed(victim: Protected, queries: list[Query], number: int) -> list:
    owner = victim.owner
    signer = make_signer(owner.signature.signer, key(number), MAX_SHIFT, owner.limits, owner.rules)
    return [each.answer for each in sign_all(signer, victim.oracle, queries)]


def _compare_whitened(victim: Protected) -> None:
    """Show that a whitened linear copy is the same model whether or not its answers were signed."""
    thief, resources = victim.equipped("whiten", 4000)
    likenesses = []
    for copy in (victim.copy(thief, resources, 0)[0], victim.unguarded_copy(4000, "whiten")):
        vectors = unit_rows(np.array([answer.embedding for answer in copy(victim.dev)]))
        likenesses.append(vectors @ vectors.T)
    gap = np.abs(likenesses[0] - likenesses[1]).mean()
    print(f"  whitened, a signed and an unsigned copy's cosines differ by {gap:.1e} on average")


def embedding_scan(bench: Bench) -> None:
    bench.scan("embedding", MINILM, data=bench.data / "banking77/test.csv.gz")


def embedding(bench: Bench) -> None:
    dev, log = (
        bench.data / "banking77/test.csv.gz",
        _written(bench.work / "news.jsonl", _news(bench)[:700]),
    )
    victim = Protected(
        bench, signed_workspace(bench, "embedding", MINILM, log), MINILM, texts(dev, skip=1)
    )
    for name in ("wiki", "rotate+halve", "drop-top", "whiten"):
        victim.steal(name, 4000, 5)
    _compare_whitened(victim)
    rows = _squad(bench.data / "squad/dev-v1.1.json.gz")
    passages = fixed_sample(list(dict.fromkeys(row.pair for row in rows)), 300)
    rows = [row for row in rows if row.pair in passages]
    sides = [Query(row.text) for row in rows], [*map(Query, passages)]
    gold = np.array([passages.index(row.pair) for row in rows])[:, None]

    def vectors(number: int | None, side: int) -> np.ndarray:
        given = (
            victim.outputs(sides[side]) if number is None else _signed(victim, sides[side], number)
        )
        return np.array([answer.embedding for answer in given])

    print(f"  least cosine {(vectors(None, 0) * vectors(0, 0)).sum(axis=1).min():.4f}")
    for name, keys in {
        "unsigned": [(None, None)],
        "signed": [(n, n) for n in range(5)],
        "an unsigned index": [(n, None) for n in range(5)],
        "another key's index": [(n, n + 5) for n in range(5)],
    }.items():
        best = [np.argsort(-vectors(a, 0) @ vectors(b, 1).T, axis=1) == gold for a, b in keys]
        recalls = (f"{100 * np.mean([own[:, :k].any(axis=1) for own in best]):.2f}" for k in (1, 5))
        print(f"  {name}, {len(rows)} questions: recall at 1 and 5", *recalls)
    _innocents(victim, 10_000)


def rerank_scan(bench: Bench) -> None:
    dev = _lists(bench.data / "squad/dev-v1.1.json.gz", 100)
    bench.scan("rerank", RERANKER, data=_written(bench.work / "lists.jsonl", dev))


def rerank(bench: Bench) -> None:
    dev = _lists(bench.data / "squad/dev-v1.1.json.gz", 100)
    log = _written(
        bench.work / "log.jsonl", _lists(bench.data / "squad/train-v1.1.sample.json", 300)
    )
    victim = Protected(bench, signed_workspace(bench, "rerank", RERANKER, log), RERANKER, dev)
    victim.cost("SQuAD dev", dev)
    for name, given in {
        "unsigned": [victim.outputs(dev)],
        "signed": [_signed(victim, dev, n) for n in range(20)],
    }.items():
        scores = np.array([[answer.raw_score for answer in own] for own in given]).reshape(-1, 5)
        print(f"  nDCG, {name}: {100 * np.mean([ndcg(np.eye(5)[0], own) for own in scores]):.2f}")
    true = np.array([answer.raw_score for answer in victim.outputs(dev)]).reshape(-1, 5)
    moved = (scores.argmax(axis=1).reshape(20, -1) != true.argmax(axis=1)).sum()
    print(f"  first places changed under 20 keys: {moved}")
    victim.steal("wiki", 4000, training=plain_thief(victim.model.task).training)
    _innocents(victim, 100_000)


def tagger_scan(bench: Bench) -> None:
    bench.scan("tagger", TAGGER, data=_written(bench.work / "dev.jsonl", _news(bench)[-500:]))


def tagger(bench: Bench) -> None:
    """In int8, to fit in the time."""
    news = _news(bench)
    log = _written(bench.work / "news.jsonl", news[:700])
    space = workspace(bench, "tagger", TAGGER, log, *BRIEF, "--precision", "int8")
    victim = Protected(bench, space, TAGGER, news[-500:], "int8")
    victim.cost("Other news", victim.dev, keys=5)
    victim.steal("wiki", 4000, 5)
    _innocents(victim, 100_000)


def zero_shot(bench: Bench) -> None:
    rows, labels = texts(bench.data / "banking77/test.csv.gz", skip=1), ",".join(TOPICS)
    data = _written(bench.work / "intents.jsonl", rows)
    bench.scan("zero-shot", PAIR_VICTIM, data=data, candidate_labels=labels)


if __name__ == "__main__":
    main(
        __doc__,
        answers,
        embedding_scan,
        embedding,
        rerank_scan,
        rerank,
        tagger_scan,
        tagger,
        zero_shot,
    )
