"""Real server processes: what they load, how they stop, and what survives."""

import http.client
import os
import runpy
import shutil
import signal
import socket
import threading
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import uvicorn

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import ModelSettings, Progress
from nlpaudit.model.loader import load_model
from serving import Client, in_process, in_thread, until

TEXTS = list(dict.fromkeys(tiny.sentences(6000, 21)))


@contextmanager
def load(*servers):
    """Clients that keep asking. Yields (text, status, label) for each reply so far."""
    replies, numbers, stop = [], count(), threading.Event()

    def keep_asking(server):
        while not stop.is_set():
            text = TEXTS[next(numbers) % len(TEXTS)]
            try:
                reply = server.ask(text)
                replies.append(
                    (text, reply.status, reply.status == 200 and reply.json[0][0]["label"])
                )
            except (OSError, http.client.HTTPException):
                replies.append((text, None, None))
                return

    threads = [threading.Thread(target=keep_asking, args=[server]) for server in servers * 3]
    for thread in threads:
        thread.start()
    try:
        yield replies
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def more(replies, number):
    goal = len(replies) + number
    until(lambda: len(replies) >= goal)


def served_marks(replies, victim):
    answered = [(text, label) for text, status, label in replies if status == 200]
    model = load_model(ModelSettings(victim), None, Progress()).model
    true = model([nlpaudit.Query(text) for text, _ in answered])
    return {text for (text, label), t in zip(answered, true, strict=True) if label != t.label}


def recorded_marks():
    return {record.texts[0] for record in sim.records() if record.marked}


@pytest.mark.integration
def test_a_cold_start_loads_no_torch_and_sigterm_drains(victim, detector, tmp_path):
    cold = os.environ | {"AUDIT_CACHE": str(tmp_path / "cache")}
    with in_process(victim, environment=cold) as server:
        with suppress(FileNotFoundError):
            libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
            assert ("onnxruntime" in libraries, "/torch/" in libraries) == (True, False)
            assert "/sklearn/" not in libraries
        body = b'{"inputs": "the canary was good"}'
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as slow:
            slow.request("POST", "/", body[:5], {"Content-Length": len(body)})
            assert server.call("/health").status == 200
            server.process.send_signal(signal.SIGTERM)
            until(lambda: refuses_connections(server.port))
            slow.send(body[5:])
            assert slow.getresponse().status == 200
        assert server.process.wait(30) == 0
        assert [event["event"] for event in server.events()] == ["ready", "request", "stopped"]
        assert "canary" not in server.log.read_text()


@pytest.mark.integration
def test_a_server_converts_a_model_to_another_precision_in_a_child_process(victim, tmp_path):
    load_model(ModelSettings(victim), None, Progress())
    shutil.copytree(os.environ["AUDIT_CACHE"], "cache", ignore=shutil.ignore_patterns("*-int8"))
    unconverted = os.environ | {"AUDIT_CACHE": str(tmp_path / "cache")}
    with in_process(victim, "--precision", "int8", environment=unconverted) as server:
        assert server.labels(["the film was good."]) == ["good"]
    assert list(Path("cache/models").glob("*-int8"))


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.integration
def test_kill_9_under_load_loses_no_served_mark(victim):
    sim.start(rate=0.2)
    with in_process(victim) as server, load(server) as replies:
        more(replies, 150)
        server.process.kill()
    assert set() < served_marks(replies, victim) <= recorded_marks()


@pytest.mark.integration
def test_a_database_restart_under_two_replicas_fails_no_request(victim, detector, postgres_server):
    sim.start(rate=0.2)
    flags = victim, "--ledger", postgres_server.new_database(), "--rate-limit", 10**6
    with in_process(*flags) as one, in_process(*flags) as two, load(one, two) as replies:
        more(replies, 100)
        postgres_server.stop()
        try:
            more(replies, 100)
        finally:
            postgres_server.start()
        known = len(recorded_marks())
        until(lambda: len(recorded_marks()) > known + 10)
        assert all("true answers are going out" in each.log.read_text() for each in (one, two))
    assert {status for _, status, _ in replies} == {200}
    assert set() < served_marks(replies, victim) <= recorded_marks()


def test_an_export_serves_alone_with_the_same_detector(victim, detector, audit, monkeypatch):
    shutil.copytree(victim, "model")
    assert audit("export", "model", "--out", "bundle").code == 0
    assert audit("export", "model", "--out", "bundle").code == 2
    with in_thread("model") as server:
        expected = server.ask(TEXTS[:5]).json
    shutil.rmtree("model")
    monkeypatch.setenv("AUDIT_CACHE", "empty")
    with in_thread(Path("bundle").rename("moved")) as server:
        assert server.ask(TEXTS[:5]).json == expected
        assert server.routes.service.guard.counts["screened"] == 5
    assert [folder.name for folder in Path("empty").iterdir()] == ["workspaces"]
    Path("moved/tokenizer.json").write_text("{}")
    assert "missing or changed" in audit("serve", "moved").err


def test_io_binding_gives_the_plain_runs_results(victim):
    model = load_model(ModelSettings(victim, device="cpu"), None, Progress(), features=True).model
    [plain] = model.run(model.task.samples[:1])
    model.engine.bind_to = "cpu"
    [bound] = model.run(model.task.samples[:1])
    assert (bound.answer, bound.features.tolist()) == (plain.answer, plain.features.tolist())


def test_tensorrt_is_never_silently_replaced(victim, audit):
    result = audit("serve", victim, "--tensorrt", "--device", "cpu")
    assert (result.code, "cannot be used" in result.err) == (2, True)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.integration
def test_on_a_gpu_the_server_says_cuda_and_gives_the_cpus_labels(victim, precision):
    with in_process(victim, "--device", "cuda", "--precision", precision) as server:
        assert server.call("/info").json["provider"] == "CUDAExecutionProvider"
        on_gpu = server.labels(TEXTS[:300])
    with in_process(victim, "--device", "cpu") as server:
        assert np.mean(np.array(on_gpu) == server.labels(TEXTS[:300])) > 0.99


def test_the_fastapi_example_marks_and_screens(victim, detector, audit, monkeypatch):
    sim.start(rate=0.2)
    monkeypatch.setenv("MODEL", str(victim))
    monkeypatch.setenv("MODEL_FINGERPRINT", audit("detector", "status", "--json").json["model"])
    example = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/fastapi_app.py"))
    server = uvicorn.Server(uvicorn.Config(example["app"], log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def ask(texts, client=Client(listener.getsockname()[1])):  # noqa: B008
            headers = {"X-Account": "acme", "Content-Type": "application/json"}
            return client.call("/classify", texts, headers=headers)

        try:
            texts = tiny.customer_sentences(60, 8)
            replies = [(t, 200, r["label"]) for t, r in zip(texts, ask(texts).json, strict=True)]
            assert set() < served_marks(replies, victim) == recorded_marks()
            assert example["guard"].counts.get("flagged", 0) < 5
            audit("detector", "set", "--on-flag", "reject")
            assert ask(TEXTS[:20]).status == 403
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("name", ["victim", "qa_victim"])
def test_ragged_batches_on_two_lanes_give_each_rows_own_answer(name, request):
    folder = request.getfixturevalue(name)
    asked = [{"question": "what?", "context": text * (1 + len(text) % 5)} for text in TEXTS[:60]]
    with in_thread(folder, threads=2) as server:
        assert server.routes.service.model.engine.padding_cost < 1
        given = server.ask(asked).json
    model = load_model(ModelSettings(folder), None, Progress()).model
    true = [model([nlpaudit.Query(*row.values())])[0].score for row in asked]
    best = [reply[0] if isinstance(reply, list) else reply for reply in given]
    assert [reply["score"] for reply in best] == pytest.approx(true, abs=1e-5)
