"""`audit serve --upstream`, in front of an unguarded server and of one that misbehaves."""

import json
import random
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import AuditError, InputError, ModelSettings, Progress, Query
from nlpaudit.model.loader import load_model
from nlpaudit.serve import upstream, upstream_client
from serving import in_process, in_thread, scripted, until

TEXTS = tiny.sentences(40, seed=4)
BODIES = {
    "sentence": ("/", {"inputs": TEXTS}),
    "embedding": ("/embed", {"inputs": TEXTS}),
    "rerank": ("/rerank", {"query": "a warm film", "texts": TEXTS}),
    "qa": ("/", {"inputs": {"question": "who was late?", "context": TEXTS[0]}}),
    "tokens": ("/", {"inputs": TEXTS[:3], "parameters": {"aggregation_strategy": "none"}}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory, victim, qa_victim):
    folder = tmp_path_factory.mktemp("proxied")
    builders = {"embedding": tiny.build_embedder, "rerank": tiny.build_reranker}
    for name, build in (builders | {"tokens": tiny.build_tagger}).items():
        build(folder / name)
    return {"sentence": victim, "qa": qa_victim} | {path.name: path for path in folder.iterdir()}


def leaves(document):
    if isinstance(document, dict | list):
        parts = document.values() if isinstance(document, dict) else document
        return [leaf for part in parts for leaf in leaves(part)]
    return [document]


@pytest.mark.parametrize(
    ("task", "dialect"),
    [
        *(("sentence", name) for name in (None, "hugging-face", "kserve")),
        *(("embedding", name) for name in ("tei", "hugging-face", "openai", "kserve")),
        *(("rerank", name) for name in ("tei", "hugging-face", "cohere", "kserve")),
        ("qa", None),
        ("tokens", None),
    ],
)
def test_with_no_defence_a_proxy_answers_as_its_upstream(models, task, dialect):
    with in_thread(models[task], "theirs") as theirs:
        url = f"http://127.0.0.1:{theirs.port}" + "/v2/models/m" * (dialect == "kserve")
        flags = {"upstream": url, "upstream_dialect": dialect, "root_dialect": "hugging-face"}
        with in_thread(models[task], **flags) as ours:
            given, expected = (leaves(own.call(*BODIES[task]).json) for own in (ours, theirs))
            assert ours.call("/info").json["provider"] == "upstream"
    assert len(expected) > 3
    assert given == pytest.approx(expected, abs=2e-4)


class Tei:
    """Answers as the victim, until it is told otherwise."""

    def __init__(self, victim):
        self.model = load_model(ModelSettings(victim), None, Progress()).model
        self.fault, self.heard, self.sign = None, [], 1

    def __call__(self, path, body, headers):
        if body is None:
            return 200, {"max_client_batch_size": 16}
        self.heard.append((path, body, headers["authorization"]))
        if self.fault:
            return self.fault()
        outputs = self.model.run([Query(*texts) for texts in body["inputs"]])
        rows = (zip(("bad", "good"), output.logits[0].tolist(), strict=True) for output in outputs)
        return 200, [[{"label": n, "score": self.sign * s} for n, s in row] for row in rows]


@contextmanager
def proxied(victim, **flags):
    tei = Tei(victim)
    with scripted(tei) as url, in_thread(victim, upstream=url, **flags) as ours:
        yield tei, ours


def test_every_view_is_guarded_and_nothing_else_is_passed_on(victim, detector, audit, monkeypatch):
    monkeypatch.setenv("AUDIT_UPSTREAM_TOKEN", "inner")
    sim.start(rate=0.2)
    key = audit("keys", "add", "acme").out.strip()
    with proxied(victim) as (tei, ours):
        batch = {"inputs": [[text] for text in TEXTS], "smuggled": 1}
        plain, raw = (ours.call("/", batch | {"raw_scores": n}, key).json for n in (False, True))
        ids = [list(tei.model.token_ids(Query(text))) for text in TEXTS]
        tensors = [
            {"name": "input_ids", "datatype": "INT64", "shape": [1, len(r)], "data": r} for r in ids
        ]
        logits = [ours.call("/v2/models/m/infer", {"inputs": [t]}, key).json for t in tensors]
        hidden = {"inputs": tensors[:1], "outputs": [{"name": "last_hidden_state"}]}
        assert ours.call("/v2/models/m/infer", hidden, key).status == 400
        assert [ours.call(p, batch, key).status for p in ("/embed_all", "/decode")] == [404, 404]
        counts = ours.routes.service.guard.counts
    labels = [ranked[0]["label"] for ranked in plain]
    assert labels != [answer.label for answer in tei.model([*map(Query, TEXTS)])]
    assert labels == [ranked[0]["label"] for ranked in raw]
    assert labels == [("bad", "good")[np.argmax(own["outputs"][0]["data"])] for own in logits]
    assert (counts["screened"], counts.get("weakly_screened")) == (120, None)
    assert {(path, token) for path, _, token in tei.heard} == {("/predict", "Bearer inner")}
    assert all(len(body["inputs"]) <= 16 and "smuggled" not in body for _, body, _ in tei.heard)


def test_a_bad_upstream_gives_an_error_and_never_its_own_words(victim, monkeypatch):
    monkeypatch.setattr(upstream_client, "MAX_REPLY_BYTES", 100_000)
    one = [{"label": "bad", "score": 1.0}, {"label": "good", "score": 0.0}]
    faults = [
        ((500, {"error": "secret"}), 502),
        ((401, {"error": "secret"}), 502),
        ((302, "secret", {"location": "/elsewhere"}), 502),
        ((200, b"<html>secret"), 502),
        ((200, [one, one]), 502),
        ((200, [[{"label": "secret", "score": 1.0}]]), 502),
        ((200, [[one[0], {"label": "good", "score": float("nan")}]]), 502),
        ((200, [[one[0], {"label": "good", "score": 1e300}]]), 502),
        ((200, b" " * 200_000 + json.dumps([one]).encode()), 502),
        ((413, "secret"), 422),
        ((429, "secret", {"retry-after": "7"}), 429),
    ]
    gave_up = threading.Event()

    def answer_too_late():
        gave_up.wait(30)
        return 200, [one]

    with proxied(victim, upstream_timeout=2, daily_quota=1) as (tei, ours):
        for reply, status in faults:
            tei.fault = lambda reply=reply: reply
            given = ours.ask("a warm film")
            assert (given.status, "secret" in given.text) == (status, False), reply
        assert given.headers["retry-after"] == "7"
        tei.fault = answer_too_late
        assert ours.ask("a warm film").kind == (504, "upstream_timeout")
        gave_up.set()
        tei.fault = None
        # None of those counted toward the quota.
        assert [ours.ask("a warm film").status for _ in range(2)] == [200, 429]


def test_it_is_not_ready_while_the_upstream_runs_another_model_or_is_down(victim, monkeypatch):
    monkeypatch.setattr(upstream, "CHECK_SECONDS", 0.05)
    with proxied(victim) as (tei, ours):
        tei.sign = -1
        until(lambda: ours.call("/health").status == 503)
        assert ours.ask("a warm film").kind == (503, "not_ready")
        tei.sign = 1
        until(lambda: ours.ask("a warm film").status == 200)
        tei.fault = lambda: (500, "")
        until(lambda: ours.call("/health").status == 503)
        assert ours.call("/live").status == 200


def test_it_does_not_start_on_the_wrong_upstream(victim, brittle_victim, detector, audit):
    with scripted(Tei(brittle_victim)) as url:
        with pytest.raises(InputError, match="answers otherwise"), in_thread(victim, upstream=url):
            pass
        assert (
            "no route"
            in audit("serve", victim, "--upstream", url, "--upstream-dialect", "openai").err
        )
    with pytest.raises(AuditError, match="cannot be reached"), in_thread(victim, upstream=url):
        pass
    assert "no password" in audit("serve", victim, "--upstream", "http://a:b@127.0.0.1").err
    assert audit("scan", url).code == 2


@pytest.mark.integration
@pytest.mark.parametrize("precision", ["fp32", "static-int8"])
def test_the_serving_install_needs_nothing_else(
    victim, detector, audit, tmp_path, monkeypatch, precision
):
    """Every library that deploy/Dockerfile leaves out fails to import."""
    sim.start(rate=0.2)
    assert audit("export", victim, "--out", "bundle", "--precision", precision).code == 0
    absent = (
        "jinja2 lemminflect matplotlib ml_dtypes onnx py3langid pyarrow sacrebleu safetensors "
        "scipy sentencepiece sklearn threadpoolctl torch transformers vaderSentiment"
    )
    Path("sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({absent.split()}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    key = audit("keys", "add", "acme").out.strip()
    with in_process("bundle", "--require-defences") as server:
        assert server.ask(TEXTS, key).status == 200
    for words, code in (
        (["detector", "block", "acme"], 0),
        (["watermark", "off"], 0),
        (["scan", "bundle"], 3),
    ):
        done = subprocess.run(
            [sys.executable, "-m", "nlpaudit", *words], capture_output=True, text=True
        )
        assert (done.returncode, "full install" in done.stderr) == (code, code == 3), done.stderr


def test_a_predict_function_is_protected_and_guarded_by_text_alone(
    graded, traffic, corpus, student
):
    model = load_model(ModelSettings(graded), None, Progress()).model

    def predict(texts):
        return [answer.scores for answer in model([*map(Query, texts)])]

    own = {"corpus": corpus, "student": str(student), "budget": 150, "keys": 1}
    report = nlpaudit.protect(predict, traffic, nlpaudit.ProtectSettings(**own))
    assert (report.detector, report.signature) == (True, True)
    rng = random.Random(0)
    queries = [Query(" ".join(rng.choices(tiny.WORDS, k=14))) for _ in range(60)]
    with nlpaudit.Guard() as guard:
        review = guard.review(queries, None, model(queries), account="thief")
        assert not guard.counts.keys() & {"unscreened", "weakly_screened"}
    assert sum(review.flagged) > 50
    assert sum(a != b for a, b in zip(review.answers, model(queries), strict=True)) > 50


def test_a_reply_far_larger_than_its_request_needs_is_not_read(victim):
    one = [{"label": "bad", "score": 1.0}, {"label": "good", "score": 0.0}]
    with proxied(victim) as (tei, ours):
        tei.fault = lambda: (200, b" " * 1_000_000 + json.dumps([one]).encode())
        assert ours.ask("a warm film").status == 502


def test_a_503_fails_readiness_and_a_customers_400_is_no_failure(victim):
    with proxied(victim) as (tei, ours):
        tei.fault = lambda: (400, "")
        assert ours.ask("a warm film").status == 400
        assert not ours.routes.service.backend.failures
        tei.fault = lambda: (503, "")
        assert (ours.ask("a warm film").status, ours.call("/health").status) == (503, 503)
        tei.fault = None
        until(lambda: ours.call("/health").status == 200)


def test_a_taggers_long_text_keeps_its_entities(models):
    body = {"inputs": " ".join(TEXTS[:25])}
    with (
        in_thread(models["tokens"], "theirs") as theirs,
        in_thread(models["tokens"], upstream=f"http://127.0.0.1:{theirs.port}") as ours,
    ):
        model = theirs.routes.service.model
        assert len(model.task.encode(model.tokenizer, Query(body["inputs"]))) > 2
        given, expected = (leaves(own.call("/", body).json) for own in (ours, theirs))
    assert given == pytest.approx(expected, abs=2e-4)


def test_a_named_prompt_takes_the_place_of_the_default_one(models):
    folder = Path(shutil.copytree(models["embedding"], "prompted"))
    prompts = {"prompts": {"query": "river ", "passage": "ship "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    with (
        in_thread(folder, "theirs") as theirs,
        in_thread(folder, upstream=f"http://127.0.0.1:{theirs.port}") as ours,
    ):
        for name in ("passage", "query", None):
            body = {"inputs": TEXTS[:2], "prompt_name": name}
            given, expected = (leaves(own.call("/embed", body).json) for own in (ours, theirs))
            assert given == pytest.approx(expected, abs=2e-4)
