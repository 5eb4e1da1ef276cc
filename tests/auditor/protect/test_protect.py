"""`audit protect`, and the semantic signature from the guard to a third party's check."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Guard, ModelSettings, Progress, ProtectSettings, Query, VerifySettings
from nlpaudit.data.corpus import load_corpus
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.jobs import Compute
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.thieves import Training
from nlpaudit.model.loader import load_model
from nlpaudit.protection import probes
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.watermark_files import write_keys
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.keys import Key
from serving import in_thread


def seeded(folder=".audit"):
    space = Workspace.at(folder)
    write_keys(space, [Key(sim.secret(1))])
    Cache.of(space).put({probes.SEED: b"test"})


class Service:
    """A model behind the guard of the test's workspace."""

    def __init__(self, folder, corpus, student):
        self.model = load_model(ModelSettings(folder), None, Progress(), features=True).model
        sources = Sources(self.model.task, load_corpus(corpus, Progress()).corpus)
        self.nonsense = sources.queries("wiki", 1500, seed=7)
        cache = Cache.of(Workspace.at(Path(student).parent / "thief"))
        runner = Runner(Oracle(self.model, cache, Progress()), Compute())
        self.trainer = runner.trainer(Training("probe", str(student)))

    def serve(self, queries, account="customer", features=True):
        outputs, model = self.model.run(queries), self.model
        with Guard(model=model.fingerprint if features else None, hide_delay=False) as self.guard:
            return self.guard.protect(
                queries,
                [*map(model.token_ids, queries)],
                [output.answer for output in outputs],
                account=account,
                logits=[output.logits[0] for output in outputs],
                features=[output.features for output in outputs],
            )

    def changed(self, queries, **how):
        pairs = zip(self.model(queries), self.serve(queries, **how), strict=True)
        return [(true.label, given.label) for true, given in pairs if true.label != given.label]

    def copy(self, answers=None, **how):
        answers = answers or self.serve(self.nonsense, "thief", **how)
        copy = self.trainer.train(list(zip(self.nonsense, answers, strict=True)), 0, "")

        def predict(texts):
            return [answer.scores for answer in copy([*map(Query, texts)])]

        predict.problem_type = self.model.task.head.name
        return predict


@pytest.fixture(scope="module")
def _protected(tmp_path_factory, graded, traffic, corpus, student):
    folder = tmp_path_factory.mktemp("protected") / "workspace"
    seeded(folder)
    settings = ProtectSettings(
        corpus=corpus, student=str(student), base=str(student), budget=1000, keys=2
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probes, "PROBES", 1000)
        report = nlpaudit.protect(graded, traffic, settings, workspace=folder)
    return folder, report, Service(graded, corpus, student)


@pytest.fixture
def report(_protected):
    shutil.copytree(_protected[0], ".audit")
    return _protected[1]


@pytest.fixture
def service(_protected, report):
    return _protected[2]


@pytest.fixture
def protect(audit, graded, traffic, corpus, student):
    def run(*flags, model=graded, data=traffic):
        small = "--corpus", corpus, "--student", student, "--budget", 100, "--keys", 1
        return audit("protect", model, "--data", data, *small, *flags)

    return run


@pytest.fixture
def honest():
    return [*map(Query, tiny.customer_sentences(500, seed=3))]


def test_the_scans_thief_is_traced_and_every_command_gives_that_one_figure(report, service, audit):
    thefts = {(theft.thief, theft.queries): theft for theft in report.thefts}
    assert thefts["scan", 1000].outcome == "traced"
    assert {"labels", "fluent", "in-domain", "read-out", "regress-out"} < {t for t, _ in thefts}
    needed = report.queries_to_trace["scores"]
    assert f"{needed:,} queries" in report.headline

    assert (
        nlpaudit.verify(service.copy(service.model(service.nonsense))).verdict == "too_little_data"
    )
    assert nlpaudit.verify(service.copy()).verdict == "found"
    innocent = nlpaudit.verify(service.copy(service.model(service.nonsense)))
    assert (innocent.verdict, innocent.signature.queries_needed) == ("not_found", needed)
    assert (
        audit("watermark", "plan", "--data", "none", "--json").json["signed_answers_needed"]
        == needed
    )
    assert report.headline[-60:] in audit("report", "--format", "markdown", "--out", "-").out

    audit("watermark", "set", "--signature", 0.001, "--data", "none")
    assert (
        audit("watermark", "plan", "--data", "none", "--json").json["signed_answers_needed"] is None
    )
    assert "not measured" in audit("report", "--format", "markdown", "--out", "-").out


def test_customers_pay_no_more_than_the_limits_and_get_one_answer(report, service, honest):
    like_data, newcomer = report.customers
    assert like_data.changed.value <= 0.003 < newcomer.changed.value
    assert 0 < like_data.mean_shift <= 0.03
    true, given = service.model(honest), service.serve(honest)
    shifts = [abs(a.scores["good"] - b.scores["good"]) for a, b in zip(true, given, strict=True)]
    assert 0 < np.mean(shifts) < 0.035
    assert service.guard.counts["shift_millionths"] == pytest.approx(1e6 * sum(shifts), rel=1e-3)
    asked = service.nonsense[:20]
    together, alone = service.serve(asked), [service.serve([q], "other")[0] for q in asked]
    assert [a.label for a in together] == [a.label for a in alone]
    assert [a.score for a in together] == pytest.approx([a.score for a in alone], abs=1e-3)


def test_rules_exemptions_and_the_kill_switch_cover_it(service, audit):
    asked = service.nonsense[:400]
    assert set(service.changed(asked)) == {("good", "bad"), ("bad", "good")}
    audit("watermark", "set", "--forbid", "bad:good", "--exempt", "staff")
    assert set(service.changed(asked)) == {("good", "bad")}
    assert service.serve(asked, "staff") == service.model(asked)
    Path("popular.txt").write_text("\n".join(query.text for query in asked))
    audit("watermark", "set", "--protect", "popular.txt")
    assert not service.changed(asked)
    assert service.serve(asked) != service.model(asked)
    audit("watermark", "off")
    assert service.serve(asked) == service.model(asked)


def test_a_mark_keeps_its_wrong_label_under_the_signature(service, audit):
    audit("watermark", "rotate", "--rate", 0.2)
    asked = service.nonsense[:300]
    given = dict(zip(asked, service.serve(asked), strict=True))
    marks = [record for record in sim.records() if record.marked]
    assert len(marks) > 20
    assert all(given[Query(*record.texts)].label == record.wrong for record in marks)


def test_status_and_metrics_show_who_pays(service, honest, audit, graded, caplog):
    changed = len(service.changed(service.nonsense[:400], account="newcomer"))
    service.serve(honest, "regular")
    status = audit("watermark", "status", "--json").json
    shares = {row["account"]: row["changed_share"] for row in status["accounts"]}
    assert shares["newcomer"] == changed / 400 > 0.02 > shares["regular"]
    assert sum("'newcomer' has had" in alert for alert in status["alerts"]) == 1
    assert "'regular'" not in str(status["alerts"])
    assert "labels given to the account 'newcomer'" in caplog.text
    assert "keeps no record" in audit("watermark", "lookup", "anything").out

    audit("watermark", "forget", "--account", "newcomer")
    assert "newcomer" not in audit("watermark", "status", "--json").out
    texts = [query.text for query in service.nonsense[:120]]
    with in_thread(graded) as server:
        served = [ranked[0]["label"] for ranked in server.ask(texts).json]
        metrics = server.call("/metrics").text
    assert served == [answer.label for answer in service.serve(service.nonsense[:120])]
    assert 'nlpaudit_changed_label_share{account="anonymous"}' in metrics
    assert "nlpaudit_accounts_changed_often 1.0" in metrics


def test_no_customer_text_is_stored_or_sent(service, honest, traffic, audit):
    service.serve(honest)
    assert "customers" not in audit("watermark", "probes", "probes.jsonl").err
    files = [Path("probes.jsonl"), *(p for p in Path(".audit").rglob("*") if p.is_file())]
    stored = b"".join(path.read_bytes() for path in files)
    texts = [*traffic.read_text().splitlines()[:100], *(query.text for query in honest[:100])]
    assert not [text for text in texts if text.encode() in stored]


def test_a_bundle_is_checked_after_a_rotation_and_a_forged_one_refused(service, audit):
    copy, before = service.copy(), service.serve(service.nonsense[:50])
    digest = audit("watermark", "commit").out.strip()
    with pytest.raises(nlpaudit.InputError, match="rotate"):
        nlpaudit.verify(copy, VerifySettings(evidence="bundle.json"))
    audit("watermark", "rotate")
    assert service.serve(service.nonsense[:50]) != before
    found = nlpaudit.verify(copy, VerifySettings(evidence="bundle.json"))
    assert found.p_value == nlpaudit.verify(copy).p_value < 1e-6
    shutil.rmtree(".audit")
    checked = audit("watermark", "check", "bundle.json", "--digest", digest, "--json")
    assert (checked.code, checked.json["p_value"]) == (1, pytest.approx(found.p_value, abs=0))
    bundle = json.loads(Path("bundle.json").read_text())
    bundle["semantic_signature"]["design"]["probes"].reverse()
    Path("forged.json").write_text(json.dumps(bundle))
    assert "does not hold up" in audit("watermark", "check", "forged.json", "--digest", digest).err


def test_a_second_run_and_a_retrained_model_lose_nothing(service, protect, audit, victim_again):
    copy, asked = service.copy(), service.nonsense[:50]
    audit("watermark", "set", "--exempt", "staff")
    before, kept = service.serve(asked), ("watermark.key", "semantic-signature.json")
    stored = [Path(".audit", name).read_bytes() for name in kept]
    assert protect().code == 0
    assert service.serve(asked) == before
    assert protect("--max-changed", 0).code == protect().code == 0
    assert not service.changed(service.nonsense)

    detector = Path(".audit/detector.json").read_bytes()
    assert protect(model=victim_again).code == 0
    assert Path(".audit/detector.json").read_bytes() != detector
    Path(".audit/detector.json").unlink()
    audit("watermark", "off")
    result = protect("--no-detector", model=victim_again)
    assert "mode stays off" in result.err
    assert "keeps only the labels escapes" in result.err
    assert "works from token ids" in result.err
    assert [Path(".audit", name).read_bytes() for name in kept] == stored
    assert audit("watermark", "status", "--json").json["rules"]["exempt"] == ["staff"]
    assert nlpaudit.verify(copy).verdict == "found"


def test_an_upgrade_keeps_the_old_signatures_verdict_and_commitment(protect, audit):
    seeded()
    old = sim.WordyService(2)
    copy, digest = old.copy(), audit("watermark", "commit").out.strip()

    def suspect(texts):
        return copy([text if text.startswith("w") else "w1" for text in texts])

    before = nlpaudit.verify(suspect).p_value
    assert protect("--no-detector").code == 0
    after = nlpaudit.verify(suspect)
    assert (after.p_value, after.signature.scheme) == (before, "word-votes")
    assert nlpaudit.verify(suspect, VerifySettings(commitment=digest)).p_value == before < 1e-6
    assert audit("watermark", "commit").out.strip() != digest


def test_a_guard_without_features_signs_from_token_ids(graded, reviews, corpus, student, audit):
    seeded()
    flags = "--rate", 0, "--signature", 0.1, "--corpus", corpus, "--student", student
    assert audit("watermark", "init", graded, *flags, "--data", reviews).code == 0
    service = Service(graded, corpus, student)
    assert not service.changed(service.nonsense, features=False)
    assert nlpaudit.verify(service.copy(features=False)).verdict == "found"
    status = audit("watermark", "status", "--json").json["signature"]
    plan = audit("watermark", "plan", graded, "--data", reviews, "--json").json["signature"]
    assert plan == status["cost"]
    assert 0 < plan["mean_shift"] <= 0.1
    assert plan["calibration_error_signed"] != plan["calibration_error"]
    tiny.build(Path("other"), "roberta")
    assert "another vocabulary" in audit("serve", "other").err


@pytest.mark.parametrize(
    ("problem", "undo"),
    [("multi_label_classification", lambda x: 1 / (1 + np.exp(-x))), ("regression", lambda x: x)],
)
def test_other_heads_are_signed_in_every_form_that_is_served(
    protect, graded, corpus, student, problem, undo
):
    seeded()
    config = Path(shutil.copytree(graded, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"problem_type": problem}))
    assert protect("--max-shift", 0.1, model="model").code == 0
    service, texts = Service("model", corpus, student), tiny.sentences(20)
    true, unsigned = service.model([*map(Query, texts)]), service.model(service.nonsense)
    assert (
        nlpaudit.verify(service.copy()).p_value
        < 1e-3
        < nlpaudit.verify(service.copy(unsigned)).p_value
    )
    with in_thread("model") as server:
        signed, raw = (server.ask(texts, **how).json for how in ({}, {"function_to_apply": "none"}))
    scores, logits = (np.array([row[0]["score"] for row in view]) for view in (signed, raw))
    assert undo(logits) == pytest.approx(scores, abs=1e-4)
    assert scores != pytest.approx([answer.score for answer in true], abs=1e-3)


def test_a_last_layer_is_used_only_if_it_is_the_right_models(service):
    given = service.serve(service.nonsense[:200])
    assert "weakly_signed" not in service.guard.counts
    assert given != service.serve(service.nonsense[:200], features=False)
    assert service.guard.counts["weakly_signed"] == 200


def test_a_qa_model_gets_marks_and_no_promise(protect, qa_victim):
    data = tiny.write_rows(Path("qa.jsonl"), tiny.qa_rows(40))
    result = protect("--json", model=qa_victim, data=data)
    report = result.json
    assert (report["signature"], report["rate"], report["queries_to_trace"]) == (False, 0.003, {})
    assert "There is no detector" in result.err


def test_bad_input_is_refused_before_anything_is_set_up(protect, audit, graded, qa_victim):
    Path("few.txt").write_text("\n".join(tiny.sentences(5)))
    for result, code, message in [
        (protect("--max-changed", 3), 2, "give 0.003"),
        (protect("--max-shift", "nan"), 2, "--max-shift"),
        (protect(data="few.txt"), 4, "few hundred"),
        (protect("--student", "missing/"), 2, "no folder"),
        (audit("protect", graded), 2, "--data"),
        (audit("watermark", "init", qa_victim, "--signature", 0.04), 2, "leave out --signature"),
        (audit("watermark", "init", "--signature", 0.04), 2, "Name the MODEL"),
        (audit("watermark", "init", graded, "--signature", 4), 2, "up to 0.2"),
        (audit("watermark", "init", graded, "--rate", 0), 2, "above 0"),
    ]:
        assert (result.code, message in result.err) == (code, True), result.err
    assert not Path(".audit/watermark.json").exists()


def test_a_lost_spec_is_never_made_anew_and_a_lost_signer_is(service, protect):
    before = service.serve(service.nonsense[:20])
    Path(".audit/signer.json").write_text("{")
    assert protect().code == 2
    assert protect("--max-changed", 0.003, "--max-shift", 0.03).code == 0
    assert service.serve(service.nonsense[:20]) == before
    Path(".audit/semantic-signature.json").unlink()
    assert "restore that file alone" in protect().err
