"""The score signature, from `init` to a third party's check."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Guard, Label, Query, VerifySettings
from nlpaudit.storage import watermark_files
from nlpaudit.storage.workspace import Workspace
from serving import in_thread
from simulation import WordyService


@pytest.mark.parametrize("classes", [2, 3])
def test_a_copy_is_found_from_its_scores_or_labels_under_other_names(classes):
    service = WordyService(classes)
    copy = service.copy()

    def renamed(texts):
        return [dict(zip("zyx", reversed(reply.values()), strict=False)) for reply in copy(texts)]

    report = nlpaudit.verify(renamed)
    assert (report.verdict, report.marks, report.accounts) == ("found", None, [])
    assert "names no account" in report.headline
    bare = nlpaudit.verify(renamed, VerifySettings(labels_only=True))
    assert report.p_value < bare.p_value < 1e-6
    assert nlpaudit.verify(service.model).verdict != "found"
    assert nlpaudit.verify(service.copy(labels_only=True)).p_value > 0.01


def test_no_innocent_model_is_accused_under_many_keys():
    p_values = []
    for seed in range(6):
        service = WordyService(2, folder=f"{seed}", seed=seed)
        for suspect in (service.independent, lambda texts: [{"a": 0.9, "b": 0.1}] * len(texts)):
            p_values.append(nlpaudit.verify(suspect, workspace=f"{seed}").p_value)
    assert min(p_values) > 0.05


def test_not_found_needs_enough_signed_answers():
    service = WordyService(2, strength=0.2)
    assert nlpaudit.verify(service.independent).verdict == "too_little_data"
    for _ in range(6):
        service.serve(1000)
    assert nlpaudit.verify(service.independent).verdict == "too_little_data"
    service.serve(6000)
    assert (
        nlpaudit.verify(lambda texts: [{"a": 1, "b": 0}] * len(texts)).verdict == "too_little_data"
    )
    report = nlpaudit.verify(service.independent)
    assert (report.verdict, "only the labels" in report.headline) == ("not_found", True)


def test_both_schemes_share_alpha_and_one_bundle(audit):
    service = WordyService(2, rate=0.02)
    copy = service.copy()
    digest = audit("watermark", "commit").out.strip()
    with pytest.raises(nlpaudit.InputError, match="rotate"):
        nlpaudit.verify(copy, VerifySettings(evidence="bundle.json"))
    audit("watermark", "rotate")
    report = nlpaudit.verify(copy, VerifySettings(evidence="bundle.json"))
    assert report.marks.victim_label.n > 30
    assert report.p_value == report.signature.p_value < 1e-6 < report.marks_p_value
    alone = nlpaudit.verify(copy, VerifySettings(scheme="signature"))
    assert (alone.p_value, alone.marks) == (report.p_value, None)

    shutil.rmtree(".audit")
    checked = audit("watermark", "check", "bundle.json", "--digest", digest, "--json")
    assert (checked.code, checked.json["p_value"]) == (
        1,
        pytest.approx(report.p_value, rel=1e-6, abs=0),
    )
    bundle = json.loads(Path("bundle.json").read_text())
    bundle["signature"]["design"]["words"].reverse()
    Path("forged.json").write_text(json.dumps(bundle))
    assert "does not hold up" in audit("watermark", "check", "forged.json", "--digest", digest).err


def test_marks_have_half_of_alpha_beside_a_signature():
    sim.start()
    suspect = sim.as_function(sim.copy_of(sim.serve(range(400))))
    before = nlpaudit.verify(suspect).p_value
    watermark_files.write_design(Workspace.at(), WordyService(3, folder="other").design)
    assert nlpaudit.verify(suspect, VerifySettings(scheme="marks")).p_value == pytest.approx(
        2 * before, rel=1e-6, abs=0
    )


def test_probes_hold_no_customer_text_and_replies_read_back(audit):
    copy = WordyService(2).copy()
    result = audit("watermark", "probes", "probes.jsonl")
    assert "customers" not in result.err
    probes = [json.loads(line) for line in Path("probes.jsonl").read_text().splitlines()]
    answered = random.Random(0).sample(probes, 1500)
    replies = zip(answered, copy([probe["text"] for probe in answered]), strict=True)
    tiny.write_rows(Path("replies.jsonl"), [{"id": p["id"], "scores": r} for p, r in replies])
    result = audit("watermark", "verify", "--answers-file", "replies.jsonl")
    assert (result.code, "500 of the signature's probes" in result.err) == (1, True)
    assert "Signature" in result.out


def test_exempt_accounts_and_the_kill_switch_get_true_scores(audit):
    service = WordyService(2)
    audit("watermark", "set", "--exempt", "staff")

    def is_true(account):
        texts, given = service.serve(50, account)
        return [answer.scores for answer in given] == service.model(texts)

    assert (is_true("customer"), is_true("staff")) == (False, True)
    audit("watermark", "off")
    assert is_true("customer")
    audit("watermark", "on")
    with Guard() as guard:
        other = [Label("x", {"x": 0.9, "y": 0.1})]
        assert guard.protect([Query("q")], [range(9)], other, account="a") == other
        assert guard.counts["unsigned"] == 1


def test_a_real_model_is_signed_in_the_server_at_the_planned_cost(victim, reviews, audit):
    texts = [line.split(",")[0] for line in reviews.read_text().splitlines()[1:]]
    with in_thread(victim) as server:
        true = server.ask(texts).json
        sim.start(rate=0.001, min_tokens=99)
        assert audit("watermark", "set", victim, "--signature", 0.04, "--data", reviews).code == 0
        signed = server.ask(texts).json
        raw = server.ask(texts, function_to_apply="softmax").json
    assert [ranked[0]["label"] for ranked in signed] == [ranked[0]["label"] for ranked in true]
    tops = [np.array([ranked[0]["score"] for ranked in view]) for view in (true, signed, raw)]
    assert tops[2] == pytest.approx(tops[1], abs=1e-5)
    status = audit("watermark", "status", "--json").json["signature"]
    plan = audit("watermark", "plan", victim, "--data", reviews, "--json").json["signature"]
    assert plan == status["cost"]
    assert 0.01 < plan["mean_shift"] < 0.08
    assert [plan["mean_shift"], status["mean_shift"]] == pytest.approx(
        [np.mean(tops[0] - tops[1])] * 2, abs=1e-4
    )
    assert plan["calibration_error_signed"] > plan["calibration_error"]
    assert "Calibration error" in audit("watermark", "status").out
    assert audit("watermark", "verify", victim).code == 4


def test_a_signature_is_refused_where_it_cannot_work(victim, qa_victim, corpus, audit):
    for flags, message in [
        ([qa_victim, "--signature", 0.04], "single-label classifier"),
        (["--signature", 0.04], "Name the MODEL"),
        ([victim, "--signature", 4], "up to 0.2"),
        ([victim, "--rate", 0], "above 0"),
    ]:
        assert message in audit("watermark", "init", *flags).err
    assert (
        audit(
            "watermark", "init", victim, "--rate", 0, "--signature", 0.04, "--corpus", corpus
        ).code
        == 0
    )
    assert audit("watermark", "plan").code == 0
    tiny.build(Path("other"), "roberta")
    assert "another vocabulary" in audit("serve", "other").err
