"""vLLM, Infinity, Cohere and Hugging Face's container, as upstreams, as suspects and as served.

Each stand-in has the rules of that server's source, around the library that it runs.
"""

import base64
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers

import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query
from nlpaudit.apis.hugging_face import HuggingFaceTagsUpstream
from nlpaudit.apis.proxying import Encoded, Facts
from nlpaudit.model.likeness import keep_reference
from nlpaudit.model.loader import load_model
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.watermark.verification.sender import Endpoint
from nlpaudit.watermark.verification.suspect_client import NoReplyError, SuspectClient
from serving import in_thread, scripted

QUERY = "a warm film"
LONG = " ".join(tiny.sentences(90, seed=2))
TEXTS = [*tiny.sentences(3, seed=1), LONG]
PAIRS = [(QUERY, text) for text in TEXTS]
PROMPTS = {"query": "river ", "document": "ship "}


def close_to(numbers):
    return pytest.approx(np.array(numbers), abs=3e-4)


def sigmoid(logits):
    return 1 / (1 + np.exp(-np.array(logits)))


@pytest.fixture(scope="module")
def models(tmp_path_factory, victim):
    folder = tmp_path_factory.mktemp("others")
    embedder = tiny.build_embedder(folder / "embed", prompts=PROMPTS, default_prompt_name="query")
    cross_encoder = sentence_transformers.CrossEncoder(str(tiny.build_reranker(folder / "rerank")))
    pipeline = transformers.pipeline("text-classification", str(victim), device="cpu")

    def labels(inputs, **parameters):
        return pipeline(inputs, top_k=None, truncation=True, max_length=64, **parameters)

    def probs(texts, **parameters):
        by_label = [
            {one["label"]: one["score"] for one in row} for row in labels(texts, **parameters)
        ]
        return [[row["bad"], row["good"]] for row in by_label]

    def logits(pairs):
        return cross_encoder.predict(list(map(tuple, pairs)), activation_fn=torch.nn.Identity())

    return SimpleNamespace(
        folders={"classify": victim, "embed": folder / "embed", "rerank": folder / "rerank"},
        pipeline=pipeline,
        labels=labels,
        probs=probs,
        logits=lambda pairs: logits(pairs).tolist(),
        vectors=lambda texts, **how: embedder.encode(texts, normalize_embeddings=True, **how),
    )


def indexed(key, values):
    return [{"index": index, key: value} for index, value in enumerate(values)]


def in_base64(vectors):
    return indexed("embedding", [base64.b64encode(row.tobytes()).decode() for row in vectors])


def vllm(models, path, body):
    if path == "/v1/models":
        return {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 512}]}
    if LONG in str(body) and not body.get("truncate_prompt_tokens"):
        raise ValueError("This model's maximum context length is exceeded.")
    if path == "/classify":
        function = None if body.get("use_activation", True) else "none"
        return {"data": indexed("probs", models.probs(body["input"], function_to_apply=function))}
    if path == "/score":
        pairs = zip(body["text_1"], body["text_2"], strict=True)
        return {"data": indexed("score", models.logits(pairs))}
    if path == "/v1/embeddings":
        return {"data": in_base64(models.vectors(body["input"], prompt=""))}
    return None


def infinity(models, path, body):
    if path == "/models":
        return {"data": [{"id": "m", "owned_by": "infinity"}]}
    if path == "/classify":
        return {"data": models.labels(body["input"])}
    if path == "/rerank":
        logits = models.logits([(body["query"], text) for text in body["documents"]])
        scores = logits if body.get("raw_scores") else sigmoid(logits).tolist()
        return {"results": indexed("relevance_score", scores)[::-1]}
    if path == "/embeddings":
        return {"data": in_base64(models.vectors(body["input"], prompt=""))}
    return None


def cohere(models, path, body):
    if path == "/v2/embed" and body["input_type"]:
        return {"embeddings": {"float": models.vectors(body["texts"]).tolist()}}
    if path == "/v2/rerank":
        logits = models.logits([(body["query"], text) for text in body["documents"]])
        return {"results": indexed("relevance_score", logits)}
    return None


def container(task):
    """It spreads an object over its pipeline's arguments, and takes any path for that pipeline."""

    def answer(models, path, body):
        pipeline = {
            "classify": models.pipeline,
            "embed": lambda sentences: {"embeddings": models.vectors(sentences).tolist()},
            "rerank": lambda sentences: {"scores": models.logits(sentences)},
        }[task]
        inputs = body["inputs"]
        parameters = body.get("parameters", {})
        if isinstance(inputs, dict):
            return pipeline(**inputs, **parameters)
        return pipeline(inputs, **parameters)

    return answer


@contextmanager
def running(server, models):
    def answer(path, body, _):
        try:
            reply = server(models, path, body)
        except (KeyError, TypeError, ValueError):
            return 400, {"error": "a bad request"}
        return (404, "") if reply is None else (200, reply)

    with scripted(answer) as url:
        yield url


@contextmanager
def proxy(server, models, task):
    with running(server, models) as url, in_thread(models.folders[task], upstream=url) as ours:
        yield ours


def test_a_proxy_for_vllms_classifier_answers_as_vllm(models):
    with proxy(vllm, models, "classify") as ours:
        data = ours.call("/classify", {"input": TEXTS}).json["data"]
        raw = ours.call("/classify", {"input": TEXTS, "use_activation": False}).json["data"]
        assert ours.ask({"text": QUERY, "text_pair": QUERY}).status == 400
    assert [row["probs"] for row in data] == close_to(models.probs(TEXTS))
    assert [row["label"] for row in data] == [row[0]["label"] for row in models.labels(TEXTS)]
    assert [row["probs"] for row in raw] == close_to(models.probs(TEXTS, function_to_apply="none"))


def test_a_proxy_for_infinitys_classifier_answers_as_infinity(models):
    with proxy(infinity, models, "classify") as ours:
        data = ours.call("/classify", {"input": TEXTS}).json["data"]
    for given, expected in zip(data, models.labels(TEXTS), strict=True):
        assert given == [pytest.approx(label, abs=1e-4) for label in expected]


def test_the_container_is_sent_a_pair_in_a_list_and_told_where_to_cut(models):
    pair = {"text": QUERY, "text_pair": LONG}
    with proxy(container("classify"), models, "classify") as ours:
        [given] = ours.ask(pair).json
    assert given == [pytest.approx(label, abs=1e-4) for label in models.labels([pair])[0]]


@pytest.mark.parametrize(
    ("server", "shown", "document"),
    [
        (vllm, np.array, {"text": TEXTS[0]}),
        (infinity, sigmoid, TEXTS[0]),
        (cohere, sigmoid, {"text": TEXTS[0]}),
        (container("rerank"), sigmoid, {"text": TEXTS[0]}),
    ],
)
def test_a_rerankers_logits_come_through_on_any_scale(models, server, shown, document):
    request = {"query": QUERY, "documents": TEXTS, "return_documents": True}
    with proxy(server, models, "rerank") as ours:
        scores = ours.call("/score", {"queries": QUERY, "documents": TEXTS}).json["data"]
        ranked = ours.call("/rerank", request).json["results"]
    logits = models.logits(PAIRS)
    assert [row["score"] for row in scores] == close_to(logits)
    assert [row["index"] for row in ranked] == np.argsort(logits)[::-1].tolist()
    ranked.sort(key=lambda row: row["index"])
    assert [row["relevance_score"] for row in ranked] == close_to(shown(logits))
    assert ranked[0]["document"] == document


def test_the_stored_answers_settle_a_scale_that_the_models_files_get_wrong(models):
    model = load_model(ModelSettings(models.folders["rerank"]), None, Progress()).model
    keep_reference(Workspace.at(".audit"), model)

    def showing(function):
        changed = vars(models) | {"logits": lambda pairs: function(models.logits(pairs)).tolist()}
        return SimpleNamespace(**changed)

    with proxy(vllm, showing(sigmoid), "rerank") as ours:
        scores = ours.call("/score", {"text_1": QUERY, "text_2": TEXTS}).json["data"]
    assert [row["score"] for row in scores] == close_to(models.logits(PAIRS))
    with (
        pytest.raises(InputError, match="answers otherwise"),
        proxy(vllm, showing(np.negative), "rerank"),
    ):
        pass


@pytest.mark.parametrize("server", [vllm, infinity, cohere, container("embed")])
def test_vectors_come_through_with_their_prompt(models, server):
    with proxy(server, models, "embed") as ours:
        batch = ours.call("/embed", {"inputs": TEXTS}).json
        single = ours.call("/embed", {"inputs": QUERY}).json
        prompted = ours.call("/embed", {"inputs": TEXTS, "input_type": "document"})
        cosines = ours.call("/score", {"text_1": QUERY, "text_2": TEXTS}).json["data"]
    assert batch == close_to(models.vectors(TEXTS))
    assert single == close_to(models.vectors([QUERY]))
    assert [row["score"] for row in cosines] == close_to(np.array(batch) @ single[0])
    if server in (vllm, infinity):
        assert prompted.json == close_to(models.vectors(TEXTS, prompt_name="document"))
    else:
        assert prompted.status == 400


def test_an_option_that_is_not_honoured_is_refused_by_name(models):
    request = {"text_1": QUERY, "text_2": TEXTS[:2]}
    options = {
        "instruction": "Be strict.",
        "add_special_tokens": False,
        "truncate_prompt_tokens": 4,
    }
    with in_thread(models.folders["rerank"]) as ours:
        for name, value in options.items():
            assert name in ours.call("/score", request | {name: value}).json["error"]
        assert ours.call("/score", request | {"truncate_prompt_tokens": 60}).status == 200
        assert ours.call("/score", request | {"text_1": TEXTS[:3]}).status == 400
        assert ours.call("/classify", {"input": QUERY}).kind == (424, "wrong_model")
        listed = {"query": QUERY, "documents": TEXTS[:2], "instruction": "Be strict."}
        for path in ("/rerank", "/v1/rerank", "/v2/rerank"):
            assert "instruction" in ours.call(path, listed).json["error"]


def test_a_request_can_shorten_its_query_and_documents(models):
    folder = str(models.folders["rerank"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def start_of(text, count):
        return tokenizer.convert_tokens_to_string(tokenizer.tokenize(text)[:count])

    logits = sentence_transformers.CrossEncoder(folder).predict(
        [(start_of(QUERY, 2), start_of(LONG, 5))], activation_fn=torch.nn.Identity()
    )
    limits = {"max_tokens_per_query": 2, "max_tokens_per_doc": 5, "use_activation": False}
    with in_thread(folder) as ours:
        ranked = ours.call("/v2/rerank", {"query": QUERY, "documents": [LONG], **limits}).json
        scored = ours.call("/score", {"text_1": QUERY, "text_2": LONG, **limits}).json
    assert [ranked["results"][0]["relevance_score"]] == close_to(logits)
    assert [scored["data"][0]["score"]] == close_to(logits)


def test_a_taggers_piece_fits_even_if_its_cut_word_takes_more_tokens_alone():
    tokenizer = SimpleNamespace(max_tokens=5, length=lambda query: len(query.text))
    model = SimpleNamespace(task=SimpleNamespace(head=None, kind=None), tokenizer=tokenizer)
    offsets = [[(0, 2), (2, 4), (4, 6)], [(2, 4), (4, 6), (6, 8)]]
    item = Encoded(Query("aabbccdd"), [Window([], [], offsets=row) for row in offsets])
    assert HuggingFaceTagsUpstream(model, Facts()).body([item])["inputs"] == ["aabb", "ccdd"]


def replies(url, kind, queries):
    """Ask as `verify` does, where a batch that fails is sent again in smaller ones."""
    client = SuspectClient(Endpoint(url, rate_limit=1000), kind, queries[0], Progress())
    parts = []
    while due := queries[len(parts) :][: client.batch_size]:
        try:
            parts += client.ask(due)
        except NoReplyError:
            assert len(due) > 1
    return [kind.parse_reply(part) for part in parts]


@pytest.mark.parametrize("server", [vllm, infinity, container("classify")])
def test_a_suspect_at_classify_shows_every_score(models, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running(server, models) as url:
        parsed = replies(f"{url}/classify", LABEL, [*map(Query, TEXTS[:3])])
    in_order = [[row[label] for label in sorted(row)] for row in parsed]
    assert in_order == close_to(models.probs(TEXTS[:3]))


def test_suspects_at_score_rerank_and_embed(models, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pairs = [Query(*pair) for pair in PAIRS]
    with running(vllm, models) as url:
        assert replies(f"{url}/score", RELEVANCE, pairs) == close_to(models.logits(PAIRS))
    with running(infinity, models) as url:
        expected = sigmoid(models.logits(PAIRS))
        assert replies(f"{url}/rerank", RELEVANCE, pairs) == close_to(expected)
    with running(cohere, models) as url:
        vectors = replies(f"{url}/v2/embed", EMBEDDING, [*map(Query, TEXTS)])
    assert np.array(vectors) == close_to(models.vectors(TEXTS))
