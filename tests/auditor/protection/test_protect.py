"""`audit protect`, and the semantic signature from the guard to a third party's check."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import (
    Guard,
    InputError,
    ModelSettings,
    Progress,
    ProtectSettings,
    Query,
    VerifySettings,
)
from nlpaudit.data.corpus import load_corpus
from nlpaudit.model.answers import Oracle
from nlpaudit.model.loader import load_model
from nlpaudit.protection.thefts import Thefts
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import Training
from nlpaudit.watermark import files
from nlpaudit.watermark.files import write_keys
from nlpaudit.watermark.signature import probes
from nlpaudit.watermark.signature.files import SEMANTIC, SIGNER
from nlpaudit_watermark.keys import Key
from serving import exporting_in_this_process, in_thread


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

    def serve(self, queries, account="customer", features=True, request=None):
        outputs, model = self.model.run(queries), self.model
        with Guard(model=model.fingerprint if features else None, hide_delay=False) as self.guard:
            return self.guard.protect(
                queries,
                [*map(model.token_ids, queries)],
                [output.answer for output in outputs],
                account=account,
                request=request,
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
    # Most of a small run goes on the detector, whose work grows with the log.
    short_log = Path("short-log.txt")
    short_log.write_text("\n".join(traffic.read_text().splitlines()[:400]))

    def run(*flags, model=graded, data=short_log):
        small = "--corpus", corpus, "--student", student, "--budget", 100, "--keys", 1
        return audit("protect", model, "--data", data, *small, *flags)

    return run


@pytest.fixture
def honest():
    return [*map(Query, tiny.customer_sentences(500, seed=3))]


def test_the_scans_thief_is_traced_and_every_command_gives_that_one_figure(report, service, audit):
    thefts = {(theft.thief, theft.queries): theft for theft in report.thefts}
    assert thefts["scan", 1000].outcome == "traced"
    assert {"labels", "in-domain", "in-domain+logistic", "in-domain+logistic+labels"} < {
        t for t, _ in thefts
    }
    needed = report.queries_to_trace["scores"]
    assert report.traced_from["scan"] == needed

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


def scores_of(answers):
    return np.array([answer.scores["good"] for answer in answers])


def test_no_honest_customer_has_a_label_changed_and_each_gets_one_answer(report, service, honest):
    assert [paid.changed.value for paid in report.customers] == [0, 0]
    assert 0 < report.customers[0].mean_shift <= 0.03
    shifts = abs(scores_of(service.serve(honest)) - scores_of(service.model(honest)))
    assert 0 < shifts.mean() < 0.035
    assert shifts.max() <= 0.05
    assert service.guard.counts["shift_millionths"] == pytest.approx(1e6 * sum(shifts), rel=1e-3)
    alone = [service.serve([query], "other", features=False)[0] for query in honest[:20]]
    assert scores_of(alone) == pytest.approx(scores_of(service.serve(honest[:20])), abs=1e-4)


@pytest.mark.parametrize(
    "written",
    [
        lambda words: " ".join(word[::-1] + "en" for word in words),
        lambda words: ", ".join(words),
        lambda words: f"{words[0]} = {words[1]}({' '.join(words[2:])})",
    ],
    ids=["another language", "keywords", "code"],
)
def test_honest_text_of_another_kind_is_no_nonsense(service, written):
    asked = [Query(written(query.text.split())) for query in service.nonsense[:300]]
    assert not service.changed(asked)
    assert "alerts" not in service.guard.counts


def test_only_an_alerted_accounts_nonsense_has_its_labels_changed(service, honest):
    assert not service.changed(service.nonsense[:3], account="thief")
    assert service.changed(service.nonsense[:400], account="thief")
    assert not service.changed(honest[:200], account="thief")
    assert not service.changed(service.nonsense[:400], account="anonymous")


@pytest.mark.usefixtures("one_thief")
def test_a_kept_threshold_is_never_crossed_and_a_second_run_keeps_it(service, honest, protect):
    true = scores_of(service.model(honest))
    middle = round(float(np.median(true[true > 0.5])), 2)
    assert ((scores_of(service.serve(honest)) > middle) != (true > middle)).any()
    assert protect("--keep-threshold", f"{middle},0.99", "--max-move", 0.02).code == 0
    assert f"more than 0.02 or crosses {middle}" in protect("--json").json["promise"]
    served = scores_of(service.serve(honest))
    assert ((served > middle) == (true > middle)).all()
    assert 0.015 < abs(served - true).max() <= 0.02


def test_shadow_mode_serves_true_answers_and_counts_what_would_be_served(service, honest, audit):
    audit("watermark", "on", "--shadow")
    assert service.serve(honest) == service.model(honest)
    assert not service.changed(service.nonsense[:300], account="thief")
    audit("watermark", "on")
    service.serve(honest)
    service.serve(service.nonsense[:300], "thief")
    accounts = {a["account"]: a for a in audit("watermark", "status", "--json").json["accounts"]}
    assert accounts["customer"]["shadow"] == accounts["customer"]["served"]
    assert accounts["thief"]["shadow"] == accounts["thief"]["served"]
    assert accounts["customer"]["shadow"]["largest_move"] > 0
    assert accounts["thief"]["shadow"]["changed_labels"] > 0
    assert "would have seen" in audit("watermark", "status").out


def test_lookup_gives_the_served_scores_or_says_that_it_cannot_know(service, honest, audit):
    [served], [true] = service.serve(honest[:1], request="r1"), service.model(honest[:1])
    found = audit("watermark", "lookup", honest[0].text, "--json").json
    assert found["altered"] is True
    assert found["true_scores"] == pytest.approx(true.scores, abs=1e-5)
    assert found["served_scores"] == pytest.approx(served.scores, abs=1e-5)
    assert audit("watermark", "lookup", "--request", "r1", "--json").json["altered"] is None
    audit("watermark", "off")
    found = audit("watermark", "lookup", honest[0].text, "--json").json
    assert (found["altered"], found["served_scores"]) == (None, found["true_scores"])


def test_a_change_of_limits_is_checked_and_outdates_the_measured_cost(report, audit):
    assert audit("watermark", "set", "--keep-threshold", 90).code == 2
    assert audit("watermark", "status", "--json").json["signature"]["cost"]
    assert audit("watermark", "set", "--max-move", 0.01).code == 0
    assert audit("watermark", "status", "--json").json["signature"]["cost"] is None


@pytest.mark.parametrize("is_protected", [False, True])
@pytest.mark.usefixtures("one_thief")
def test_an_interrupted_run_changes_nothing(is_protected, protect, request, monkeypatch):
    def stored():
        files = (path for path in Path(".audit").rglob("*") if path.is_file())
        scratch = "cache.sqlite", ".gitignore"
        return {path: path.read_bytes() for path in files if path.name not in scratch}

    def interrupt(*_):
        raise KeyboardInterrupt

    if is_protected:
        request.getfixturevalue("report")
    before = stored()
    with monkeypatch.context() as patch:
        patch.setattr(Thefts, "higher_limits", interrupt)
        assert protect("--max-move", 0.2, "--max-changed", 0.01).code != 0
    assert stored() == before
    assert protect("--shadow").code == 0
    assert json.loads(Path(".audit/watermark.json").read_text())["mode"] == "shadow"


@pytest.mark.usefixtures("one_thief")
def test_max_changed_switches_marks_on_and_off(service, honest, protect):
    assert "up to 2% of each account's" in protect("--max-changed", 0.02, "--json").json["promise"]
    assert 0 < len(service.changed(honest)) <= 10
    assert protect("--max-changed", 0).code == 0
    assert not service.changed(honest)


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

    audit("watermark", "forget", "--account", "newcomer")
    assert "newcomer" not in audit("watermark", "status", "--json").out
    texts = [query.text for query in service.nonsense[:120]]
    with in_thread(graded) as server:
        served = [ranked[0]["label"] for ranked in server.ask(texts).json]
        metrics = server.call("/metrics").text
    assert served == [answer.label for answer in service.model(service.nonsense[:120])]
    assert 'nlpaudit_changed_label_share{account="anonymous"} 0.0' in metrics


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


@pytest.mark.usefixtures("one_thief")
def test_a_second_run_and_a_retrained_model_lose_nothing(
    service, protect, audit, victim_again, traffic
):
    copy, asked = service.copy(), service.nonsense[:50]
    audit("watermark", "set", "--exempt", "staff")
    before, kept = service.serve(asked), ("watermark.key", "semantic-signature.json")
    stored = [Path(".audit", name).read_bytes() for name in kept]
    assert protect(data=traffic).code == 0
    assert service.serve(asked) == before

    detector = Path(".audit/detector.json").read_bytes()
    assert protect(model=victim_again).code == 0
    assert Path(".audit/detector.json").read_bytes() != detector
    Path(".audit/detector.json").unlink()
    audit("watermark", "off")
    result = protect("--no-detector", model=victim_again)
    assert "mode stays off" in result.err
    assert "keeps only the labels" in result.err
    assert [Path(".audit", name).read_bytes() for name in kept] == stored
    assert audit("watermark", "status", "--json").json["rules"]["exempt"] == ["staff"]
    assert nlpaudit.verify(copy).verdict == "found"


@pytest.mark.usefixtures("one_thief")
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


def test_init_sets_a_signature_up_without_a_detector(graded, reviews, corpus, student, audit):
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
    tiny.build(Path("other"), id2label={0: "spam", 1: "ham"})
    with exporting_in_this_process():
        assert "other labels" in audit("serve", "other").err


def test_init_writes_nothing_until_it_has_measured_the_cost(
    graded, reviews, corpus, student, audit, monkeypatch
):
    def interrupted(*_):
        raise InputError("The measurement was interrupted.")

    monkeypatch.setattr("nlpaudit.watermark.preparation.measure_cost", interrupted)
    flags = "--signature", 0.1, "--corpus", corpus, "--student", student, "--data", reviews
    assert "was interrupted" in audit("watermark", "init", graded, *flags).err
    written = {path.name for path in Workspace.at().root.glob("*")}
    assert not written & {files.KEYS, files.POLICY, files.LEDGER, SEMANTIC, SIGNER}


@pytest.mark.parametrize(
    ("problem", "undo"),
    [("multi_label_classification", lambda x: 1 / (1 + np.exp(-x))), ("regression", lambda x: x)],
)
@pytest.mark.usefixtures("one_thief")
def test_other_heads_are_signed_in_every_form_that_is_served(
    protect, graded, traffic, corpus, student, problem, undo
):
    seeded()
    config = Path(shutil.copytree(graded, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"problem_type": problem}))
    # So small a model needs the whole log for its signature, so the thief gets text of its own.
    Path("scraped.txt").write_text("\n".join(tiny.customer_sentences(100, seed=9)))
    flags = "--max-shift", 0.2, "--max-move", 1, "--thief-data", "scraped.txt"
    assert protect(*flags, model="model", data=traffic).code == 0
    service, texts = Service("model", corpus, student), tiny.sentences(20)
    true, unsigned = service.model([*map(Query, texts)]), service.model(service.nonsense)
    # So small a copy learns little of the signature, and how little depends on the CPU's rounding.
    assert nlpaudit.verify(service.copy()).signature.z > 2
    assert nlpaudit.verify(service.copy(unsigned)).p_value > 1e-3
    with in_thread("model") as server:
        itself = nlpaudit.VerifySettings(url=f"http://127.0.0.1:{server.port}", rate_limit=1e6)
        assert nlpaudit.verify(settings=itself).verdict == "found"
        signed, raw = (server.ask(texts, **how).json for how in ({}, {"function_to_apply": "none"}))
    scores, logits = (np.array([row[0]["score"] for row in view]) for view in (signed, raw))
    assert undo(logits) == pytest.approx(scores, abs=1e-4)
    assert scores != pytest.approx([answer.score for answer in true], abs=1e-3)


def test_a_qa_model_gets_marks_and_no_promise(protect, qa_victim):
    data = tiny.write_rows(Path("qa.jsonl"), tiny.qa_rows(40))
    result = protect("--json", model=qa_victim, data=data)
    report = result.json
    assert (report["signature"], report["rate"], report["queries_to_trace"]) == (False, 0.003, {})
    assert "No detector was trained" in result.err
    assert "marks make 0.3% of its answers wrong" in result.err


def test_bad_input_is_refused_before_anything_is_set_up(protect, audit, graded, qa_victim):
    Path("few.txt").write_text("\n".join(tiny.sentences(5)))
    for result, code, message in [
        (protect("--max-changed", 3), 2, "give 0.003"),
        (protect("--max-shift", "nan"), 2, "--max-shift"),
        (protect("--max-move", "nan"), 2, "--max-move"),
        (protect("--keep-threshold", "0.8,high"), 2, "--keep-threshold"),
        (protect("--keep-threshold", 90), 2, "give 0.9"),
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


@pytest.mark.usefixtures("one_thief")
def test_a_lost_spec_is_never_made_anew_and_a_lost_signer_is(service, protect):
    Path(".audit/signer.json").write_text("{")
    assert protect().code == 0
    assert nlpaudit.verify(service.copy()).verdict == "found"
    Path(".audit/semantic-signature.json").unlink()
    assert "restore that file alone" in protect().err


def test_every_command_counts_the_same_signed_queries_after_a_rotation(service, audit):
    copy = service.copy()
    before = nlpaudit.verify(copy).signature.signed
    audit("watermark", "rotate")
    status = audit("watermark", "status", "--json").json["signature"]
    assert before == nlpaudit.verify(copy).signature.signed == status["distinct_signed"] > 1000


def test_not_found_names_the_thieves_that_it_does_not_rule_out(report, service):
    service.copy()
    innocent = nlpaudit.verify(service.copy(service.model(service.nonsense)))
    assert report.escaping
    assert {theft.description for theft in report.escaping} <= {
        thief.partition(", with under")[0] for thief in innocent.not_ruled_out
    }


@pytest.mark.usefixtures("one_thief")
def test_a_signature_whose_policy_is_lost_is_kept_and_still_finds_its_copy(service, protect, audit):
    copy, spec = service.copy(), Path(".audit/semantic-signature.json").read_bytes()
    audit("watermark", "rotate")
    for name in ("watermark.json", "parts.json"):
        Path(".audit", name).unlink()
    assert "restore" in protect().err
    assert audit("watermark", "restore").code == protect().code == 0
    assert Path(".audit/semantic-signature.json").read_bytes() == spec
    assert nlpaudit.verify(copy).verdict == "found"
