"""From a scan to a verdict on an embedder, a reranker, a tagger and zero-shot, over HTTP."""

import random
import shutil
from collections import namedtuple
from functools import cache

import numpy as np
import pytest

import nlpaudit
import shortcuts
import simulation as sim
import tiny
from nlpaudit import DataSettings, ProtectSettings, ScanSettings, VerifySettings
from nlpaudit.model.loader import load_model
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types.tags import STRATEGIES
from nlpaudit.watermark.files import write_keys
from nlpaudit.watermark.signature import probes
from nlpaudit_watermark.keys import Key
from serving import in_thread

ROUTES = {
    "embedding": ["/embed", "/v1/embeddings"],
    "rerank": ["/rerank", "/v2/rerank"],
    "tokens": ["/"],
    "zero-shot": [],
}
Protected = namedtuple("Protected", ["model", "data", "report", "workspace"])


def catalogue(task, folder):
    """Build a model for the task, and write its traffic."""
    rng, texts, model = random.Random(0), tiny.customer_sentences(500), folder / "model"
    rows, labels = [{"text": text} for text in texts], ()
    if task == "embedding":
        tiny.build_embedder(model)
    elif task == "rerank":
        tiny.build_reranker(model)
        rows = [{"query": q, "document": rng.choice(texts)} for q in texts[:150] for _ in range(4)]
    elif task == "tokens":
        tiny.build_tagger(model)
    else:
        names, labels = dict(enumerate(["contradiction", "entailment"])), ("film", "ship")
        tiny.build_any(model, "bert", id2label=names, **tiny.SMALL | {"hidden_size": 96})
    return model, DataSettings(tiny.write_rows(folder / "log.jsonl", rows), candidate_labels=labels)


@pytest.fixture(scope="module")
def protect_once(tmp_path_factory, corpus, student):
    """Give a function that protects a task's model on its first call, and keeps the result."""

    @cache
    def protect(task):
        folder = tmp_path_factory.mktemp(task)
        model, data = catalogue(task, folder)
        space = Workspace.at(folder / "workspace")
        write_keys(space, [Key(sim.secret(1))])
        # A tiny embedder has so few directions that a disguised copy shows under only some probes.
        Cache.of(space).put({probes.SEED: b"test 3" if task == "embedding" else b"test"})
        # Only the embedder's thieves must be traced, which takes more than the smallest budget.
        budget = 1000 if task == "embedding" else 100
        settings = ProtectSettings(
            corpus=corpus, student=str(student), budget=budget, keys=1, max_shift=0.1
        )
        with pytest.MonkeyPatch.context() as patch:
            # A ranking without scores says little, so a reranker needs more probes too.
            patch.setattr(probes, "PROBES", {"embedding": 600, "rerank": 800}.get(task, 300))
            if task != "embedding":
                shortcuts.play_one_thief(patch)
            report = nlpaudit.protect(model, data, settings, workspace=space.root)
        return Protected(model, data, report, space.root)

    return protect


@pytest.fixture
def protected(task, protect_once):
    """Copy the workspace that protects the model of the test's `task`."""
    result = protect_once(task)
    shutil.copytree(result.workspace, ".audit")
    return result


@pytest.mark.parametrize("task", ROUTES)
def test_a_scan_and_a_drill_run_and_make_a_report(task, protected, corpus, student, audit):
    settings = ScanSettings(
        corpus=corpus, students=str(student), attacks="wiki", budgets=200, limit=80
    )
    report = nlpaudit.scan(protected.model, protected.data, settings)
    assert report.victim.task == task
    assert report.runs[0].agreement.value > 0.1
    assert bool(report.public) == bool(report.runs[0].measures) == (task in ("embedding", "rerank"))
    flags = "--student", student, "--corpus", corpus, "--method", "probe", "--budget", 100
    flags += "--limit", 60
    drilled = audit("drill", *flags, "--thief", "wiki", "--defence", "configured", "--json").json
    assert [cell["verdict"] != "found" for cell in drilled["innocents"]] == [True] * 3
    assert report.headline[:10] in audit("report", "--format", "markdown", "--out", "-").out


@pytest.mark.parametrize("task", ROUTES)
def test_the_guarded_service_is_found_behind_each_api_and_the_model_itself_is_not(task, protected):
    model, _, report, _ = protected
    assert report.customers[0].mean_shift <= 0.1001
    assert nlpaudit.verify(model).p_value > 0.01
    with in_thread(model) as server:
        for route in ROUTES[task]:
            settings = VerifySettings(url=f"http://127.0.0.1:{server.port}{route}", rate_limit=1e6)
            assert nlpaudit.verify(settings=settings).verdict == "found", route
        if task == "rerank":
            by_order = VerifySettings(url=settings.url, rate_limit=1e6, labels_only=True)
            assert nlpaudit.verify(settings=by_order).p_value < 1e-3
        if task == "zero-shot":
            texts = tiny.sentences(20)
            signed = server.ask(texts, candidate_labels=["film"]).json
            pairs = [{"text": text, "text_pair": "This example is film."} for text in texts]
            as_pairs = [{r["label"]: r["score"] for r in own} for own in server.ask(pairs).json]
            entails = [own["entailment"] for own in as_pairs]
            assert [own[0]["score"] for own in signed] == pytest.approx(entails, abs=1e-4)
            assert server.routes.service.guard.counts["signed"] == 40


@pytest.mark.parametrize("task", ["embedding"])
def test_a_disguised_embedding_copy_is_traced_and_old_vectors_stay_usable(
    protected, audit, corpus, student
):
    model, data, report, _ = protected
    # So small a student's copies are too poor to count as working, and verify still finds them.
    found = {theft.thief: theft.traced for theft in report.thefts}
    assert [found[name] for name in ("scan", "rotate+halve", "drop-top")] == [1, 1, 1]
    audit("watermark", "set", "--signature", 0.03, "--data", "none")
    versions, texts = [], tiny.sentences(20)
    for change in (["off"], ["on"], ["rotate"]):
        audit("watermark", *change)
        with in_thread(model) as server:
            versions.append(np.array(server.call("/embed", {"inputs": texts}).json))
    plain, first, second = versions
    assert (plain * first).sum(axis=1) == pytest.approx(1 - 2 * 0.03**2, abs=1e-5)
    assert 0.99 < (first * second).sum(axis=1).min() < 0.9999

    kept = ScanSettings(
        corpus=corpus, students=str(student), attacks="wiki", budgets=300, keep_copy="copy"
    )
    agreement = nlpaudit.scan(model, data, kept).best.agreement.value
    task = load_model(nlpaudit.ModelSettings("copy"), None, nlpaudit.Progress()).model.task
    again = task.comparison.per_query(*(nlpaudit.predict(own, data) for own in (model, "copy")))
    assert np.mean(again) == pytest.approx(agreement, abs=0.02)
    digest = audit("watermark", "commit").out.strip()
    audit("watermark", "rotate")
    claimed = nlpaudit.verify("copy", VerifySettings(evidence="bundle.json"))
    checked = audit("watermark", "check", "bundle.json", "--digest", digest, "--json").json
    assert checked["p_value"] == pytest.approx(claimed.p_value, rel=1e-3)
    assert claimed.verdict != "found"


@pytest.mark.parametrize("task", ["tokens"])
def test_no_entity_changes_under_any_way_of_grouping(protected, audit):
    texts = [text.replace("the", "thy") for text in tiny.sentences(120, seed=4)]

    def entities():
        with in_thread(protected.model) as server:
            replies = [server.ask(texts, aggregation_strategy=own).json for own in STRATEGIES]
        found = [entity for reply in replies for own in reply for entity in own]
        return np.array([entity.pop("score") for entity in found]), found

    audit("watermark", "off")
    true_scores, true = entities()
    middle = round(float(np.median(true_scores)), 3)
    audit("watermark", "on")
    scores, signed = entities()
    assert signed == true
    assert 0 < abs(scores - true_scores).max() <= 0.05
    audit("watermark", "set", "--keep-threshold", middle)
    assert ((entities()[0] > middle) == (true_scores > middle)).all()


@pytest.mark.parametrize("task", ["rerank"])
def test_the_best_document_stays_first_however_a_list_is_split(protected):
    model = load_model(nlpaudit.ModelSettings(protected.model), None, nlpaudit.Progress()).model
    documents = tiny.customer_sentences(12, seed=5)
    with nlpaudit.Guard() as guard:
        for question in tiny.sentences(30):
            queries = [nlpaudit.Query(question, document) for document in documents]
            true = model(queries)
            served = [
                answer
                for part in (slice(5), slice(5, None))
                for answer in guard.protect(queries[part], None, true[part], account="a")
            ]
            was, now = (np.array([answer.score for answer in own]) for own in (true, served))
            assert was.argmax() == now.argmax()
            assert 0 < abs(was - now).max() <= 0.05


@pytest.mark.parametrize("task", ["zero-shot"])
def test_the_best_candidate_stays_best(protected, audit):
    def ask():
        with in_thread(protected.model) as server:
            return server.ask(tiny.sentences(40), candidate_labels=["film", "ship", "river"]).json

    signed = ask()
    audit("watermark", "off")
    true = ask()
    assert [own[0]["label"] for own in signed] == [own[0]["label"] for own in true]
    assert max(abs(a[0]["score"] - b[0]["score"]) for a, b in zip(signed, true, strict=True)) > 0
