"""The word-vote signature, which old copies carry, up to a third party's check."""

import json
import random
import shutil
from pathlib import Path

import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Guard, Label, Query, VerifySettings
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


def test_no_rule_of_thumb_makes_a_signature_say_not_found():
    service = WordyService(2, strength=0.2)
    service.serve(6000)
    report = nlpaudit.verify(service.independent)
    assert (report.verdict, "not measured" in report.headline) == ("too_little_data", True)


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
    WordyService(3, folder="other")
    shutil.copy("other/signature.json", ".audit")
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


def test_word_votes_sign_no_more_and_the_owner_is_told(audit, caplog):
    WordyService(2)
    true = [Label("bad", {"bad": 0.9, "fine": 0.1})] * 20
    rows = [range(n, n + 10) for n in range(20)]
    with Guard() as guard:
        assert "Run `audit protect`" in caplog.text
        assert guard.protect([Query("q")] * 20, rows, true, account="a") == true
        assert guard.stopped() == "there is no watermark"
    assert "audit protect" in audit("watermark", "status", "--json").json["alerts"][0]
