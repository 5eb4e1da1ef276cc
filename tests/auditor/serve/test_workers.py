"""`audit serve --workers`, in real processes."""

import http.client
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import tiny
from nlpaudit.storage.workspace import Workspace
from serving import in_process, until

TEXTS = tiny.sentences(40)
needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads /proc")


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def further_worker(server):
    pid = server.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    [worker] = [n for n in children if "spawn_main" in Path(f"/proc/{n}/cmdline").read_text()]
    return int(worker)


@pytest.mark.integration
def test_workers_share_keys_quotas_and_metrics_and_all_drain(victim, detector, audit):
    def key(*arguments):
        return audit("keys", "add", *arguments).out.strip()

    acme, operator = key("acme"), key("ops", "--role", "operator")
    capped = key("capped", "--daily-quota", 100)

    def statuses(secret):
        with ThreadPoolExecutor(8) as pool:
            return [reply.status for reply in pool.map(lambda t: server.ask(t, secret), TEXTS)]

    def answered_by_worker():
        families = text_string_to_metric_families(server.call("/metrics", key=operator).text)
        return {
            sample.labels["worker"]: sample.value
            for family in families
            for sample in family.samples
            if sample.name == "nlpaudit_request_seconds_count"
        }

    with in_process(victim, "--workers", 2) as server, ExitStack() as stack:
        answered = 0
        while not all(answered_by_worker().values()):
            answered += statuses(acme).count(200)
        until(lambda: sum(answered_by_worker().values()) == answered)
        assert answered_by_worker().keys() == {"0", "1"}

        assert server.ask([TEXTS[0]] * 100, capped).status == 200
        until(lambda: set(statuses(capped)) == {429})
        audit("keys", "revoke", "capped")
        until(lambda: set(statuses(capped)) == {401})

        body = b'{"inputs": "the film was good"}'
        headers = {"Content-Length": len(body), "Authorization": f"Bearer {acme}"}
        slow = [http.client.HTTPConnection("127.0.0.1", server.port) for _ in range(10)]
        for connection in slow:
            stack.enter_context(closing(connection)).request("POST", "/", body[:5], headers)
        statuses(acme)
        server.process.send_signal(signal.SIGTERM)
        until(lambda: is_closed(server.port))
        for connection in slow:
            connection.send(body[5:])
            assert connection.getresponse().status == 200
        assert server.process.wait(30) == 0
        events = [event["event"] for event in server.events() if event["event"] != "request"]
        assert (events.count("ready"), events[-1]) == (1, "stopped")


@needs_proc
@pytest.mark.integration
def test_a_dead_worker_stops_the_server(victim):
    with in_process(victim, "--workers", 2) as server:
        os.kill(further_worker(server), signal.SIGKILL)
        assert server.process.wait(30) == 3
        assert "worker_died" in [event["event"] for event in server.events()]


@pytest.mark.integration
def test_no_worker_outlives_the_first(victim):
    with in_process(victim, "--workers", 2) as server:
        server.process.kill()
        until(lambda: is_closed(server.port))


def test_workers_need_a_place_to_share_their_counts(victim, audit, monkeypatch):
    monkeypatch.setattr(Workspace, "is_writable", lambda _: False)
    result = audit("serve", victim, "--workers", 2)
    assert (result.code, "cannot be written" in result.err) == (2, True)
