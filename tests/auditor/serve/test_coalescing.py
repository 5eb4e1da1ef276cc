"""Requests that share an upstream call, or a call to the guard, get what they would get alone."""

import asyncio
import json
import random
import socket
from contextlib import ExitStack, closing
from http.client import HTTPResponse

import numpy as np
import pytest

import simulation as sim
import tiny
from nlpaudit import Guard, Label, Query
from nlpaudit.call import checked_call
from nlpaudit.serve import upstream
from nlpaudit.serve.coalescing import Coalescer
from nlpaudit.serve.upstream_client import UpstreamError
from nlpaudit.types.retrieval import Relevance
from nlpaudit.watermark.signature.signer import make_signer
from nlpaudit_detectors.words import word_id
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.features import TokenTable
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.scales import Linear, Softmax
from nlpaudit_watermark.signature.signer import ScoreSettings
from serving import in_thread, scripted


def test_groups_are_bounded_and_a_bad_or_abandoned_item_harms_no_other():
    groups = []

    async def invert(numbers):
        groups.append(list(numbers))
        await asyncio.sleep(0)
        return [1 / number for number in numbers]

    async def run():
        coalescer = Coalescer(invert, most=3)
        tasks = [asyncio.create_task(coalescer.submit(n, kind=n > 9)) for n in (1, 10, 0, 2, 4, 5)]
        await asyncio.sleep(0)
        tasks[4].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    one, ten, zero, two, four, five = asyncio.run(run())
    assert (one, ten, two, five) == (1, 0.1, 0.5, 0.2)
    assert (type(zero), type(four)) == (ZeroDivisionError, asyncio.CancelledError)
    assert groups == [[1, 0, 2], [10], [5], [1], [0], [2]]


def test_the_work_stops_only_when_everyone_has_left():
    async def run():
        was_cancelled = asyncio.Event()

        async def hang(items):
            try:
                await asyncio.Event().wait()
            finally:
                was_cancelled.set()

        coalescer = Coalescer(hang, most=2)
        states = []
        for task in [asyncio.create_task(coalescer.submit(n)) for n in range(2)]:
            for _ in range(5):
                await asyncio.sleep(0)
            states.append(was_cancelled.is_set())
            task.cancel()
        await asyncio.wait_for(was_cancelled.wait(), 30)
        return states

    assert asyncio.run(run()) == [False, False]


def test_the_guard_reviews_calls_together_as_it_does_one_by_one(audit):
    rng = random.Random(0)
    calls = []
    for start in range(0, 600, 3):
        account = rng.choice(["honest", "thief", "blocked", "staff", "no features"])
        numbers = range(start, start + rng.randrange(4))
        parts = [[make(n) for n in numbers] for make in (sim.query, sim.token_ids, sim.answer)]
        features = [sim.NONSENSE if account == "thief" else sim.REAL] * len(numbers)
        call = checked_call(*parts, account, None, None)
        calls.append(call._replace(features=None if account == "no features" else features))

    def reviewed(folder, size):
        sim.start(folder, rate=0.2)
        sim.install_detector(folder, on_flag="decoy", allowed=frozenset({"staff"}))
        # Real marks would differ between two workspaces, as their draw is salted at random.
        assert audit("watermark", "on", "--shadow", "--workspace", folder).code == 0
        assert audit("detector", "block", "blocked", "--workspace", folder).code == 0
        with Guard(folder, model="victim", hide_delay=False) as guard:
            groups = (calls[start : start + size] for start in range(0, len(calls), size))
            return [review for group in groups for review in guard.review_each(group)], guard.counts

    reviews, counts = reviewed("together", 25)
    assert (reviews, counts) == reviewed("alone", 1)
    assert counts.keys() >= {"alerts", "shadow", "decoyed", "rejected", "unscreened"}


@pytest.mark.parametrize("is_reranker", [False, True])
def test_a_calls_signature_does_not_depend_on_the_calls_beside_it(is_reranker):
    rng = np.random.default_rng(0)
    texts = tiny.sentences(60)
    if is_reranker:
        scores = rng.normal(size=(60, 1))
        labels, scale = ["relevance"], Linear.fitted(scores)
        # Every call has the same query, and yet each has a best document of its own.
        queries = [Query("a film", text) for text in texts]
        answers = [Relevance(score) for [score] in scores.tolist()]
    else:
        scores = rng.dirichlet([1, 1, 1], 60)
        labels, scale = sim.LABELS, Softmax()
        queries = [Query(text) for text in texts]
        answers = [
            Label(labels[row.argmax()], dict(zip(labels, row.tolist(), strict=True)))
            for row in scores
        ]
        answers[4] = Label("other", {"other": 1.0})
    vectors = rng.normal(size=(len(tiny.WORDS), 8)).astype(np.float32)
    words = TokenTable([word_id(word) for word in tiny.WORDS], vectors, np.zeros(8, np.float32))
    settings = ScoreSettings.measured(
        scores, labels=labels, scale=scale, model="", spec_digest="00" * 32, words=words
    )
    signer = make_signer(settings, Key(sim.secret(0)), 0.02, Limits(), Rules())
    parts = [slice(start, start + 3) for start in range(0, 60, 3)]
    calls = [checked_call(queries[part], None, answers[part], "", None, None) for part in parts]
    nonsense = [{1} if number % 2 else set() for number in range(len(calls))]

    def moves(signed_by_call):
        return {
            (number, place): signed.answer.score - calls[number].answers[place].score
            for number, signed_by_place in enumerate(signed_by_call)
            for place, signed in signed_by_place.items()
        }

    together = moves(signer.sign_each(calls, nonsense))
    assert together == pytest.approx(moves(map(signer.sign, calls, nonsense)), abs=1e-12)
    assert np.count_nonzero(list(together.values())) > 30


def test_a_busy_proxy_shares_calls_and_a_bad_text_fails_only_its_own_request(victim, monkeypatch):
    monkeypatch.setattr(upstream.Upstream, "_is_busy", lambda _: True)
    texts = ["bad " * length for length in range(1, 21)]
    texts[7] = "poison"
    sizes = []

    def tei(path, body, headers):
        if body is None:
            return 200, {"max_client_batch_size": 8}
        sizes.append(len(body["inputs"]))
        if ["poison"] in body["inputs"]:
            return 400, ""
        scores = [len(text) for text, *_ in body["inputs"]]
        return 200, [[{"label": "bad", "score": n}, {"label": "good", "score": 0}] for n in scores]

    with scripted(tei) as url, in_thread(victim, upstream=url) as proxy, ExitStack() as stack:
        clients = [socket.create_connection(("127.0.0.1", proxy.port), 30) for _ in texts]
        for client in clients:
            stack.enter_context(client)
        assert proxy.call("/health").status == 200
        sizes.clear()

        def send_all(*_):
            # This runs on the server's event loop, so all these arrive within one turn of it.
            for client, text in zip(clients, texts, strict=True):
                body = json.dumps({"inputs": text, "raw_scores": True}).encode()
                client.sendall(b"POST /predict HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(body))
                client.sendall(body)

        monkeypatch.setattr(proxy.routes.access, "check_keys_are_readable", send_all)
        proxy.call("/health")
        for client, text in zip(clients, texts, strict=True):
            reply = stack.enter_context(closing(HTTPResponse(client)))
            reply.begin()
            if text == "poison":
                assert reply.status == 400
            else:
                assert json.loads(reply.read())[0] == {"label": "bad", "score": len(text)}
    assert 1 < max(sizes) <= 8


def test_a_shared_call_that_times_out_is_not_repeated_for_each_request():
    calls = []

    async def too_slow(items):
        calls.append(list(items))
        raise UpstreamError("it took too long", "upstream_timeout")

    async def three_requests():
        shared = Coalescer(too_slow, 8, upstream._may_be_one_inputs_fault)
        return await asyncio.gather(*map(shared.submit, "abc"), return_exceptions=True)

    assert [error.kind for error in asyncio.run(three_requests())] == ["upstream_timeout"] * 3
    assert calls == [["a", "b", "c"]]
