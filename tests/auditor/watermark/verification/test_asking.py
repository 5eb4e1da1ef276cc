"""How many requests a suspect's endpoint gets: batches, their limit, and stopping early."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import simulation as sim
from nlpaudit import Progress, Query, VerifySettings, verify
from nlpaudit.progress import Notices
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.watermark.verification import sender
from nlpaudit.watermark.verification.case import open_case
from nlpaudit.watermark.verification.endpoint import ask_endpoint
from nlpaudit.watermark.verification.stopping import EarlyStopping
from nlpaudit_watermark.evidence.alpha_budget import EARLY_LOOK_SHARE, EARLY_LOOKS, AlphaBudget
from serving import scripted

PROBES = {f"id {number}": Query(f"text {number}") for number in range(100)}


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(sender.time, "sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def ranked(text):
    score = sim.number_of(text) / 1000
    return [{"label": "good", "score": score}, {"label": "bad", "score": 1 - score}]


def vector(text):
    return [sim.number_of(text), 1]


def interview(answer, kind=LABEL):
    """Give the replies by text, each request's count of texts, and the cautions."""
    sizes = []

    def server(_path, body, _headers):
        inputs = body["inputs"]
        sizes.append(1 if isinstance(inputs, str) else len(inputs))
        return answer(inputs)

    notices = Notices(None)
    with scripted(server) as url:
        case = SimpleNamespace(kind=kind, probes=PROBES)
        replies = ask_endpoint(sender.Endpoint(url), case, notices).replies
    return {PROBES[name].text: reply for name, reply in replies.items()}, sizes, notices.cautions


def hugging_face(inputs, limit=100):
    if isinstance(inputs, str):
        return 200, ranked(inputs)
    if len(inputs) > limit:
        return 413, {"error": "too many"}
    return 200, [ranked(text) for text in inputs]


def text_embeddings_inference(inputs):
    if isinstance(inputs, str):
        return 200, ranked(inputs)
    if isinstance(inputs[0], str):
        return 422, b"Failed to deserialize the JSON body"
    return 200, [ranked(text) for [text] in inputs]


def best_labels_of_a_batch(inputs):
    if isinstance(inputs, str):
        return 200, ranked(inputs)
    return 200, [ranked("0")[1] for _ in inputs]


@pytest.mark.parametrize(
    ("answer", "expected_sizes"),
    [
        (hugging_face, [1, 1, 1, 3, 4, 8, 16, 32, 32, 5]),
        (text_embeddings_inference, [1, 1, 1, 3, 3, 4, 8, 16, 32, 32, 5]),
        (lambda inputs: hugging_face(inputs, 10), [1, 1, 1, 3, 4, 8, 16, *[8] * 10, 5]),
        (best_labels_of_a_batch, [1, 1, 1, 3, 3, *[1] * 97]),
    ],
)
def test_a_classifier_gets_batches_only_if_it_answers_them_in_full(answer, expected_sizes):
    replies, sizes, cautions = interview(answer)
    assert replies == {query.text: ranked(query.text) for query in PROBES.values()}
    assert (sizes, cautions) == (expected_sizes, [])


@pytest.mark.parametrize("bad_text", ["text 0", "text 60"])
def test_one_refused_probe_costs_neither_its_batch_nor_the_batch_size(bad_text):
    def answer(inputs):
        return (400, {"error": "no"}) if bad_text in inputs else (200, [*map(vector, inputs)])

    replies, sizes, cautions = interview(answer, EMBEDDING)
    assert replies == {q.text: vector(q.text) for q in PROBES.values() if q.text != bad_text}
    assert len(sizes) < 22
    assert "failed 1 probe(s) (HTTP 400: no)." in cautions[0]


def test_a_batch_that_is_cut_short_is_sent_again_in_smaller_ones():
    replies, sizes, _ = interview(lambda inputs: (200, [*map(vector, inputs[:10])]), EMBEDDING)
    assert replies == {query.text: vector(query.text) for query in PROBES.values()}
    assert sizes == [16, *[8] * 12, 4]


def test_all_the_shares_of_alpha_and_the_early_looks_sum_to_under_one():
    """The sums over endless keys, accounts and erasures are taken at their limits."""
    first_place = 1 - 1 / math.log2(3)
    total = 0.0
    for second_statistic in (False, True):
        budget = AlphaBudget({"a": 1}, beside_signature=True, second_statistic=second_statistic)
        all_keys = math.exp(budget.signature(1)) / first_place
        all_accounts = math.exp(budget.account("a")) / first_place
        erasure = math.exp(replace(budget, erased=[1]).whole() - budget.whole()) / first_place
        total += all_keys * (1 + len(EARLY_LOOKS) * EARLY_LOOK_SHARE)
        total += all_accounts + math.exp(budget.whole() + erasure)
    assert 0.999 < total < 1


def serving(model, heard):
    def server(_path, body, _headers):
        inputs = body["inputs"]
        texts = [inputs] if isinstance(inputs, str) else inputs
        heard.update(texts)
        return 200, model(texts)[0] if isinstance(inputs, str) else model(texts)

    return scripted(server)


def test_asking_stops_early_only_for_a_copy_and_never_for_a_bundle(audit):
    service = sim.WordyService(2, rate=0.02)
    copy = service.copy()
    digest = audit("watermark", "commit").out.strip()
    audit("watermark", "rotate")
    case = open_case(Workspace.at(".audit"), (), None)
    every_text = {query.text for query in case.probes.values()}

    def ask(model, **flags):
        heard = set()
        with serving(model, heard) as url:
            settings = VerifySettings(url=url, send_customer_text=True, **flags)
            return verify(settings=settings), heard

    whole, heard = ask(copy, evidence="bundle.json")
    assert heard == every_text
    assert audit("watermark", "check", "bundle.json", "--digest", digest).code == 1

    early, heard = ask(copy)
    assert (early.verdict, early.cautions) == ("found", [])
    assert len(heard) == early.signature.probes + len(case.tested)
    assert early.signature.probes < 0.6 * whole.signature.probes
    assert (early.marks_p_value, early.accounts) == (whole.marks_p_value, whole.accounts)

    innocent, heard = ask(service.independent)
    assert heard == every_text
    assert innocent.p_value == pytest.approx(verify(service.independent).p_value)


def test_an_early_look_pays_for_itself_and_reads_only_its_own_probes():
    service = sim.WordyService(2)
    copy = service.copy()
    case = open_case(Workspace.at(".audit"), (), None)
    answers = copy([query.text for query in case.probes.values()])
    replies = dict(zip(case.probes, answers, strict=True))
    stopping = EarlyStopping(case, 1e-100, labels_only=False)
    stages = list(stopping.stages({}))
    assert sorted(np.concatenate(stages)) == case.probe_ids

    [look] = stopping.signatures_at(EARLY_LOOKS[1])
    seen = {name: replies[name] for name in stages[0] + stages[1]}
    uncorrected = case.signatures[0].test(seen, 1e-6, False, Progress()).p_value
    corrected = look.test(replies, 1e-6, False, Progress()).p_value
    assert corrected == pytest.approx(500 * uncorrected, rel=1e-9, abs=0)
