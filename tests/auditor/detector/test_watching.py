"""Accounts on watch, and what an owner does about one."""

import base64
import hmac
import json
import random
import time
from pathlib import Path

import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Guard, Label, Query, RejectedError
from nlpaudit.detector import samples, webhook
from nlpaudit.detector.files import read_detector
from nlpaudit.storage.workspace import Workspace
from nlpaudit_detectors.words import read
from serving import in_thread, scripted, until

HONEST = tiny.customer_sentences(400, seed=77)
SURE, UNSURE = (Label("good", {"good": p, "bad": 1 - p}) for p in (0.9999, 0.5))

pytestmark = pytest.mark.usefixtures("detector")


def elsewhere(count, seed=0):
    """Everyday text, which is unlike the traffic and is no nonsense."""
    lines = (Path(nlpaudit.__file__).parent / "data/builtin/everyday.txt").read_text().splitlines()
    rng = random.Random(seed)
    return [" ".join(rng.sample(lines, 2)) for _ in range(count)]


def send(guard, account, texts, answer=SURE):
    return guard.review([*map(Query, texts)], None, [answer] * len(texts), account=account)


def watched(audit):
    accounts = audit("detector", "status", "--json").json["accounts"]
    return {row["account"]: row["watch"] for row in accounts if row["watch"]}


@pytest.mark.usefixtures("any_ledger")
def test_each_reason_is_named_and_changes_no_answer(audit):
    edits = [f"{HONEST[0]} {HONEST[1]} {word}" for word in tiny.WORDS[:60]]
    with Guard() as guard:
        assert not send(guard, "honest", HONEST).watch
        assert not send(guard, "repetitive", elsewhere(2) * 200 + HONEST[:50]).watch
        assert "boundary" in send(guard, "prober", HONEST[:60], UNSURE).watch
        assert "edits" in send(guard, "editor", edits).watch
        review = send(guard, "newcomer", elsewhere(60))
    assert (review.watch, review.under_alert, review.answers) == (["unlike"], False, [SURE] * 60)
    assert watched(audit).keys() == {"prober", "editor", "newcomer"}
    audit("detector", "set", "--on-flag", "reject", "--scope", "account")
    with Guard() as guard:
        assert not send(guard, "newcomer", HONEST[:1]).rejected
        audit("detector", "set", "--act-on-watch")
        assert send(guard, "newcomer", HONEST[:1]).rejected


def test_replicas_add_up_what_neither_would_notice(audit):
    with Guard() as one, Guard() as other:
        assert not send(one, "split", elsewhere(20)).watch
        assert not send(other, "split", elsewhere(20, seed=1)).watch
    assert watched(audit) == {"split": ["unlike"]}


def test_small_accounts_are_seen_and_blocked_as_a_group(audit):
    with Guard() as guard:
        for number in range(40):
            send(guard, f"honest {number}", HONEST[10 * number :][:10])
        assert "group" not in guard.counts
        for number in range(40):
            send(guard, f"puppet {number}", elsewhere(10, seed=number))
        assert guard.counts["group"] == 1
    assert set(audit("detector", "status", "--json").json["group"]) == {
        f"puppet {n}" for n in range(40)
    }
    assert audit("detector", "block", "--group").code == 0
    with Guard() as guard:
        assert [send(guard, n, HONEST[:1]).rejected for n in ("puppet 3", "honest 3")] == [
            True,
            False,
        ]
    audit("detector", "clear", "--group")
    assert watched(audit) == {}


def test_a_replay_shows_the_watch_and_the_copy_that_the_scan_found(
    victim, audit, corpus, student, reviews
):
    settings = nlpaudit.ScanSettings(
        corpus=corpus, students=str(student), attacks="wiki", budgets=100
    )
    nlpaudit.scan(victim, reviews, settings)
    rows = [{"account": "thief", "text": text} for text in elsewhere(200)]
    rows += [{"account": "honest", "text": text} for text in HONEST]
    lines = audit("detect", tiny.write_rows(Path("log.jsonl"), rows)).lines
    assert [lines[n]["watch"] for n in (0, 40, -1)] == [False, True, False]
    assert ["volume" in lines[n]["reasons"] for n in (40, 199)] == [False, True]
    with Guard() as guard:
        send(guard, "thief", elsewhere(200))
    shown = audit("detector", "show", "thief", "--json").json
    assert "A simulated thief reached" in shown["copy"]
    assert sum(hour["queries"] for hour in shown["timeline"]) == shown["account"]["queries"]
    assert (
        shown["signs"][1]["share"] > shown["signs"][1]["tolerated"] > shown["signs"][1]["typical"]
    )
    assert "audit detector throttle" in audit("detector", "show", "thief").out
    assert audit("detector", "show", "nobody").code == 2


def test_a_suspect_is_learnt_from_only_once_it_is_accepted(victim, audit):
    with Guard() as guard:
        send(guard, "newcomer", elsewhere(60))
    rows = [{"account": "newcomer", "text": text} for text in elsewhere(300)]
    rows += [{"account": "honest", "text": text} for text in HONEST]
    words = (
        "train-detector",
        victim,
        "--recalibrate",
        "--data",
        tiny.write_rows(Path("l.jsonl"), rows),
    )
    assert audit(*words, "--json").json["real_queries"]["given"] == len(HONEST)
    audit("detector", "accept", "newcomer")
    with Guard() as guard:
        assert not send(guard, "newcomer", elsewhere(60, seed=1)).watch
    assert audit(*words, "--json").json["real_queries"]["given"] == len(rows)


def test_drift_is_noticed(audit):
    stored = json.loads(Path(".audit/detector.json").read_text())
    rows = read_detector(Workspace.at()).by_text.rows(
        [read([text]) for text in HONEST], None, None, False
    )
    scores = sorted(read_detector(Workspace.at()).by_text.membership(rows))
    stored["by_text"]["membership"]["threshold"] = scores[-32]
    Path(".audit/detector.json").write_text(json.dumps(stored))
    with Guard() as guard:
        for account in "abc":
            for start in range(0, len(HONEST), 50):
                send(guard, account, HONEST[start : start + 50])
    status = audit("detector", "status", "--json").json
    assert (status["drifted"], "--recalibrate" in status["notices"][0]) == (True, True)


def test_samples_are_opt_in_bounded_expiring_and_erased(audit, monkeypatch):
    def on_disk():
        return any(b"canary" in file.read_bytes() for file in Path(".audit").glob("accounts.sq*"))

    def sample(account):
        with Guard() as guard:
            send(guard, account, [f"{text} canary" for text in elsewhere(40)])
        return audit("detector", "show", account, "--json").json["samples"]

    sim.start(rate=0.0001)
    assert (sample("first"), on_disk()) == ([], False)
    audit("detector", "set", "--samples", 5)
    for erase in (["--account", "second"], ["--older-than", 0]):
        audit("detector", "clear", "--all")
        assert (len(sample("second")), on_disk()) == (5, True)
        assert audit("watermark", "forget", *erase).code == 0
        assert not on_disk()
    assert sample("third")
    monkeypatch.setattr(samples, "SAMPLE_SECONDS", 0)
    assert audit("detector", "show", "third", "--json").json["samples"] == []
    audit("detector", "set", "--samples", 0)
    assert not on_disk()


def test_throttle_block_and_clear(victim, audit):
    key = audit("keys", "add", "acme").out.strip()
    with in_thread(victim) as server:
        audit("detector", "throttle", "acme", "--rate", 2)
        assert [server.ask("a film", key).status for _ in range(3)] == [200, 200, 429]
        audit("detector", "block", "acme")
        assert server.ask("a film", key).kind == (403, "rejected")
        with pytest.raises(RejectedError):
            server.routes.service.guard.protect([Query("a")], None, [SURE], account="acme")
        audit("detector", "clear", "acme")
        assert server.ask(HONEST[:20], key).status == 200


def test_the_webhook_is_signed_retried_and_outside_the_request(monkeypatch):
    heard, answering, secret = [], [], b"0123456789abcdef0123456789abcdef"

    def hook(_, body, headers):
        until(lambda: answering)
        heard.append((body, headers))
        return (500 if len(heard) == 1 else 200), ""

    monkeypatch.setattr(webhook, "WAITS", (0.01,))
    monkeypatch.setenv("AUDIT_WEBHOOK_SECRET", f"whsec_{base64.b64encode(secret).decode()}")
    with scripted(hook) as url:
        monkeypatch.setenv("AUDIT_WEBHOOK_URL", url)
        with Guard() as guard:
            assert send(guard, "<!channel> @all", elsewhere(60)).watch
            answering.append(True)
            until(lambda: len(heard) == 2)
        monkeypatch.setenv("AUDIT_WEBHOOK_ROUTING_KEY", "routing")
        with Guard() as guard:
            send(guard, "other", elsewhere(60))
            until(lambda: len(heard) == 3)
    (_, failed), (body, headers), (page, _) = heard
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + headers.raw
    assert (
        headers["webhook-signature"]
        == f"v1,{base64.b64encode(hmac.digest(secret, signed, 'sha256')).decode()}"
    )
    assert failed["webhook-id"] == headers["webhook-id"]
    assert abs(body["since"] - time.time()) < 600
    assert not any(part in body["text"] for part in ("<!channel>", "@all"))
    assert (page["routing_key"], page["payload"]["severity"]) == ("routing", "warning")
