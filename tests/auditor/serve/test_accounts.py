"""Keys, rate limits, gateways, and what a customer may and may not learn."""

import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Query
from nlpaudit.model.load.student import Student
from nlpaudit.model.run.engine import by_length
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.training_types import TrainingExample
from serving import in_thread, until

TEXT = "the film was good."


@pytest.fixture
def key(audit):
    return lambda *arguments: audit("keys", "add", *arguments).out.strip()


def test_keys_are_hashed_and_take_effect_on_a_running_server(victim, audit, key):
    with in_thread(victim) as server:
        assert server.ask(TEXT).status == server.call("/metrics").status == 200
        first, second = key("acme"), key("acme")
        assert first not in Path(".audit/api-keys.json").read_text()
        assert server.ask(TEXT).kind == server.ask(TEXT, "nla_guess").kind == (401, "unauthorized")
        assert (server.call("/info").status, server.call("/health").status) == (401, 200)
        audit("keys", "revoke", audit("keys", "list", "--json").json["keys"][0]["id"])
        assert (server.ask(TEXT, first).status, server.ask(TEXT, second).status) == (401, 200)
        audit("keys", "revoke", "acme")
        assert server.ask(TEXT, second).status == server.ask(TEXT).status == 401
        for damage in (lambda path: path.write_text("{"), Path.unlink):
            damage(Path(".audit/api-keys.json"))
            assert server.ask(TEXT).status == server.call("/health").status == 503
    assert audit("keys", "revoke", "nobody").code == 2


@pytest.mark.parametrize("change", [{"role": "root"}, {"rate_limit": -1}, {"sha256": 5}, {"x": 1}])
def test_a_damaged_key_is_refused(change, audit, key):
    key("acme")
    path = Path(".audit/api-keys.json")
    tiny.edit_json(path, keys=[json.loads(path.read_text())["keys"][0] | change])
    result = audit("keys", "list")
    assert (result.code, "is damaged" in result.err) == (2, True)


def test_another_address_is_refused_without_keys(victim, audit, key):
    key("watcher", "--role", "operator")
    result = audit("serve", victim, "--host", "0.0.0.0")
    assert (result.code, "audit keys add" in result.err) == (2, True)
    assert "needs a detector" in audit("serve", victim, "--on-flag", "decoy").err


def test_only_a_gateway_names_accounts(victim, key, caplog):
    caplog.set_level(logging.INFO)
    customer, gateway = key("acme"), key("front", "--role", "gateway")

    def account(server, secret):
        server.call("/", {"inputs": TEXT}, secret, {"X-Account": "Müller".encode()})
        return caplog.records[-1].fields["account"]

    with in_thread(victim) as server:
        assert account(server, gateway) == "front"
    with in_thread(victim, account_header="X-Account") as server:
        assert (account(server, customer), account(server, gateway)) == ("acme", "Müller")
        assert server.ask(TEXT, gateway).kind == (400, "malformed")
    with in_thread(victim, "no keys", account_header="X-Account") as server:
        assert account(server, None) == "Müller"
        assert server.call("/metrics").status == 403


@pytest.mark.usefixtures("any_ledger")
def test_a_rate_limit_counts_queries_across_replicas(victim, key):
    slow, other = key("slow", "--rate-limit", 3), key("other")
    with in_thread(victim, rate_limit=1000) as server:
        assert server.ask([TEXT] * 4, slow).kind == (422, "over_limit")
        assert server.ask([TEXT] * 3, slow).status == 200
    with in_thread(victim, rate_limit=1000) as replica:
        refused = replica.ask([TEXT] * 3, slow)
        assert refused.kind == (429, "rate_limited")
        assert 1 <= int(refused.headers["retry-after"]) <= 60
        assert replica.ask([TEXT] * 100, other).status == 200


def test_overload_is_refused_and_an_abandoned_request_never_runs(victim, monkeypatch):
    with in_thread(victim, limits={"max_queue_tokens": 1}) as server, ThreadPoolExecutor() as pool:
        service, busy, free, ran = server.routes.service, threading.Event(), threading.Event(), []
        forward = service.model.forward

        def held(rows, engine):
            busy.set()
            assert free.wait(30)
            ran.extend(rows)
            return forward(rows, engine)

        monkeypatch.setattr(service.model, "forward", held)
        first = pool.submit(server.ask, TEXT)
        assert busy.wait(30)
        with socket.create_connection(("127.0.0.1", server.port)) as leaving:
            body = b'{"inputs": "the old town was dull"}'
            leaving.sendall(
                b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
            until(lambda: service.backend.is_full)
            refused = server.ask(TEXT)
        assert (refused.kind, refused.headers["retry-after"]) == ((429, "overloaded"), "1")
        until(lambda: not service.backend.queued_tokens)
        free.set()
        assert first.result().status == 200
        assert len(ran) == 1


def test_findings_reach_the_operator_and_never_a_customer(victim, detector, audit, key, caplog):
    caplog.set_level(logging.INFO)
    thief, operator = key("thief"), key("ops", "--role", "operator")
    texts = tiny.sentences(60)
    with in_thread(victim) as server:
        flagged, plain = server.ask(texts, thief), server.ask(tiny.customer_sentences(1), thief)
        assert flagged.headers.keys() == plain.headers.keys()
        assert {name for ranked in flagged.json for row in ranked for name in row} == {
            "label",
            "score",
        }
        assert "detector" not in server.call("/info", key=thief).text
        assert server.call("/metrics", key=thief).status == 403
        assert 'events_total{event="alerts"} 1.0' in server.call("/metrics", key=operator).text
        audit("detector", "set", "--on-flag", "reject")
        assert server.ask(texts, thief).kind == (403, "rejected")
    logged = str([(record.getMessage(), vars(record)) for record in caplog.records])
    assert "'under_alert': True" in logged
    assert not any(secret in logged for secret in (thief, *texts))


def test_a_thief_is_alerted_on_and_the_copy_is_traced(victim, student, detector, audit, key):
    sim.start(rate=0.2)
    thief, honest = key("thief"), key("honest")
    texts = tiny.sentences(500, 11)
    with in_thread(victim) as server:
        server.labels(tiny.customer_sentences(300, 5), honest)
        stolen = server.labels(texts, thief)
        audit("watermark", "off")
        assert server.labels(texts, thief) != stolen
    watched = audit("detector", "status", "--json").json["accounts"]
    assert {row["account"]: bool(row["alert_at"]) for row in watched} == {
        "thief": True,
        "honest": False,
    }

    start, task = Student(str(student), nlpaudit.Progress()), Sentence(SingleLabel(("bad", "good")))
    training_examples = [
        TrainingExample(
            start.tokenizer.truncated(Query(text)), np.float32([label == "bad", label == "good"])
        )
        for text, label in zip(texts, stolen, strict=True)
    ]
    copy = start.network(task, 0)
    finetune(
        copy, training_examples, task.head, Schedule(20, 32, 3e-3, 0), lambda _: None, by_length
    )
    start.save(copy, Path("copy"))
    report = audit("watermark", "verify", "copy", "--json").json
    assert report["verdict"] == "found"
    assert [row["account"] for row in report["accounts"] if row["named"]] == ["thief"]
    assert audit("watermark", "verify", victim).code == 0


def test_a_clock_step_locks_nobody_out(victim, key, monkeypatch):
    slow, clock = key("slow", "--rate-limit", 3), SimpleNamespace(time=lambda: 2e9 + 365 * 86400)
    monkeypatch.setattr("nlpaudit.serve.allowances.time", clock)
    with in_thread(victim) as server:
        assert server.ask([TEXT] * 3, slow).status == 200
        clock.time = lambda: 2e9
        assert server.ask(TEXT, slow).headers["retry-after"] == "20"
    clock.time = lambda: 2e9 + 20
    with in_thread(victim) as restarted:
        assert [restarted.ask(TEXT, slow).status for _ in range(2)] == [200, 429]


def test_rate_limits_that_cannot_be_shared_are_counted(victim, key):
    slow, operator = key("slow", "--rate-limit", 3), key("ops", "--role", "operator")
    Path(".audit/accounts.sqlite").write_text("damaged")
    with in_thread(victim) as server:
        assert server.ask(TEXT, slow).status == 200
        assert 'event="unshared"} 0.0' not in server.call("/metrics", key=operator).text
