"""Embedders, rerankers, taggers and zero-shot give the answers of the libraries that people use."""

from pathlib import Path

import cohere
import numpy as np
import openai
import pytest
import transformers
from huggingface_hub import InferenceClient
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer import modules as models

import nlpaudit
import tiny
from nlpaudit import DataSettings
from nlpaudit.types.tags import STRATEGIES
from serving import in_thread

TEXTS = [*tiny.sentences(6), "The king's 🙂 café, in 1962!", " ".join(tiny.sentences(30, seed=1))]
QUERY = "when was the bridge made?"


@pytest.fixture
def texts():
    return tiny.write_rows(Path("texts.jsonl"), [{"text": text} for text in TEXTS])


@pytest.mark.parametrize(
    "stack",
    [
        lambda: {"more": [models.Normalize()]},
        lambda: {"pooling": "cls", "more": [models.Dense(96, 20), models.LayerNorm(20)]},
        lambda: {"pooling": "max", "prompts": {"q": "the old "}, "default_prompt_name": "q"},
        lambda: {"prompts": {"q": "the old "}, "default_prompt_name": "q", "include_prompt": False},
    ],
    ids=["normalised", "dense", "prompt", "prompt left out"],
)
def test_vectors_are_those_of_sentence_transformers(stack, texts):
    theirs = tiny.build_embedder(Path("model"), **stack()).encode(TEXTS)
    ours = [answer.embedding for answer in nlpaudit.predict("model", texts)]
    assert np.array(ours) == pytest.approx(theirs, abs=2e-4)


def test_the_embedding_clients_work_unchanged(audit):
    stack = {"more": [models.Normalize()], "prompts": {"query": "the old "}}
    model = tiny.build_embedder(Path("model"), **stack)
    assert audit("export", "model", "--out", "bundle").code == 0
    with in_thread("bundle") as server:
        url = f"http://127.0.0.1:{server.port}"
        reply = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").embeddings.create(
            input=TEXTS, model="mine", dimensions=10
        )
        cut = model.encode(TEXTS)[:, :10]
        cut /= np.linalg.norm(cut, axis=1, keepdims=True)
        assert np.array([row.embedding for row in reply.data]) == pytest.approx(cut, abs=2e-4)
        assert reply.usage.total_tokens > 50
        asked = InferenceClient(url, token="unused").feature_extraction(
            TEXTS[0], prompt_name="query"
        )
        assert asked == pytest.approx(model.encode(TEXTS[0], prompt_name="query"), abs=2e-4)
        for path in ("/embed", "/invocations"):
            given = server.call(path, {"inputs": TEXTS[:2]}).json
            assert np.array(given) == pytest.approx(model.encode(TEXTS[:2]), abs=2e-4)
        [tokens] = server.call("/tokenize", {"inputs": "é good"}).json
        assert [(t["text"], t["start"]) for t in tokens[1:3]] == [("é", 0), ("good", 3)]
        for path, body, kind in [
            ("/embed", {"inputs": "a", "dimensions": 97}, "over_limit"),
            ("/embed", {"inputs": "a", "prompt_name": "none"}, "malformed"),
            ("/embed", {"inputs": ["a"] * 129}, "over_limit"),
            ("/v1/embeddings", {"input": [[1, 2]]}, "malformed"),
            ("/rerank", {"query": "a", "texts": ["b"]}, "wrong_model"),
        ]:
            assert server.call(path, body).json["error_type"] == kind


@pytest.mark.parametrize("task", [None, "pair"])
def test_the_reranking_clients_get_sentence_transformers_order(task):
    folder = tiny.build_reranker(Path("model"))
    raw = CrossEncoder("model").predict([(QUERY, t) for t in TEXTS[:7]], activation_fn=lambda x: x)
    with in_thread(nlpaudit.ModelSettings(folder, task=task, device="cpu")) as server:
        given = server.call(
            "/rerank", {"query": QUERY, "texts": TEXTS[:7], "raw_scores": True}
        ).json
        assert [row["index"] for row in given] == np.argsort(-raw).tolist()
        assert [row["score"] for row in given] == pytest.approx(sorted(raw)[::-1], abs=2e-4)
        for client in (cohere.Client, cohere.ClientV2):
            own = client("unused", base_url=f"http://127.0.0.1:{server.port}")
            reply = own.rerank(model="any", query=QUERY, documents=TEXTS[:7], top_n=2)
            assert [row.index for row in reply.results] == np.argsort(-raw)[:2].tolist()
            assert reply.results[0].relevance_score == pytest.approx(
                1 / (1 + np.exp(-raw.max())), 1e-3
            )
        assert server.call("/rerank", {"texts": ["a"]}).status == 400


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_entities_are_those_of_the_pipeline(strategy, texts, audit):
    folder = tiny.build_tagger(Path("model"))
    windows = {} if strategy == "none" else {"stride": 31}
    pipe = transformers.pipeline("ner", "model", aggregation_strategy=strategy, **windows)
    ours = audit("predict", folder, texts, "--aggregation-strategy", strategy).lines
    count = len(TEXTS) - (strategy == "none")
    theirs = [
        [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in pipe(t)] for t in TEXTS
    ]
    assert [row["entities"] for row in ours][:count] == theirs[:count]
    assert sum(map(len, theirs)) > 10


def test_a_taggers_own_labels_are_scored(audit):
    folder = tiny.build_tagger(Path("model"))
    Path("plain.txt").write_text("\n".join(tiny.sentences(40)))
    found = audit("predict", folder, "plain.txt", "--aggregation-strategy", "first").lines
    rows = [
        {"text": t, "spans": row["entities"]}
        for t, row in zip(tiny.sentences(40), found, strict=True)
    ]
    assert (
        "entity F1 100.0%" in audit("predict", folder, tiny.write_rows(Path("a.jsonl"), rows)).err
    )
    with in_thread(folder) as server:
        client = InferenceClient(f"http://127.0.0.1:{server.port}", token="unused")
        given = client.token_classification(rows[0]["text"], aggregation_strategy="first")
        assert [(e.entity_group, e.end) for e in given] == [
            (e["entity_group"], e["end"]) for e in rows[0]["spans"]
        ]


@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot_is_the_pipelines(multi_label, texts):
    names, labels = (
        dict(enumerate(["contradiction", "entailment", "neutral"])),
        ["film", "ship", "town"],
    )
    ids = {name: number for number, name in names.items()}
    folder = tiny.build_any(Path("model"), "bert", id2label=names, label2id=ids, **tiny.SMALL)
    pipe = transformers.pipeline("zero-shot-classification", "model")
    with in_thread(folder) as server:
        client = InferenceClient(f"http://127.0.0.1:{server.port}", token="unused")
        given = client.zero_shot_classification(TEXTS[0], labels, multi_label=multi_label)
        assert server.ask("a", candidate_labels=[]).status == 400
        assert server.ask(["a"] * 100, candidate_labels=labels).status == 422
    theirs = pipe(TEXTS[0], labels, multi_label=multi_label)
    assert [row.label for row in given] == theirs["labels"]
    assert [row.score for row in given] == pytest.approx(theirs["scores"], abs=1e-4)
    answers = nlpaudit.predict(folder, DataSettings(texts, candidate_labels=labels))
    assert [a.score for a in answers[:7]] == pytest.approx(
        [r["scores"][0] for r in pipe(TEXTS[:7], labels)], abs=1e-4
    )


def test_robustness_refuses_a_reranker_by_name(audit):
    data = tiny.write_rows(Path("a.jsonl"), [{"text": TEXTS[0], "text_pair": TEXTS[1]}])
    result = audit("robustness", tiny.build_reranker(Path("model")), "--data", data)
    assert (result.code, "reranker" in result.err) == (2, True)
