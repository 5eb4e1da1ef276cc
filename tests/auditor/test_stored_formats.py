"""What a release has stored must open in every later one. Never regenerate these fixtures."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from starlette.datastructures import Headers

import simulation as sim
from nlpaudit import Guard, ModelSettings, RobustnessSettings, robustness
from nlpaudit.serve.access import Access, Caller
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.workspace import Workspace

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def stored():
    folder = Path(shutil.copytree(FIXTURES / "v1", ".audit"))
    # Git keeps no file modes. The key in it is a test key.
    (folder / "watermark.key").chmod(0o600)
    return folder


def test_a_workspace_is_recalled(stored):
    model, data = Workspace(stored).recall_inputs()
    assert (model.source, model.task, data.text_column, data.label_map) == (
        "model",
        "pair",
        "body",
        {"0": "bad"},
    )


def test_a_ledger_its_keys_and_its_policy_give_the_same_marks(stored, audit):
    status = audit("watermark", "status", "--json").json
    assert (status["marks"], status["controls"], status["calls"], status["alerts"]) == (
        37,
        117,
        200,
        [],
    )
    assert status["rules"]["forbidden"] == [["bad", "good"]]
    recorded = sim.marks()
    assert sim.altered(sim.serve(range(190))) == recorded == sim.marks()


def test_a_bundle_gives_its_verdict(stored, audit):
    digest = "14e7928986a43f7a165dbf72be9b77fc0a69f16c79eab8069276e241618c3d5b"
    result = audit("watermark", "check", stored / "bundle.json", "--digest", digest, "--json")
    claimed = json.loads((stored / "bundle.json").read_text())["report"]
    assert result.code == 1
    assert result.json["p_value"] == pytest.approx(claimed["p_value"], rel=1e-6, abs=0)
    assert result.json.keys() >= claimed.keys()


@pytest.fixture
def guarded():
    """A workspace with a signature, a detector and API keys."""
    folder = Path(shutil.copytree(FIXTURES / "v1/guarded", ".audit"))
    (folder / "watermark.key").chmod(0o600)
    return folder


def test_a_detector_and_its_accounts_give_the_same_alerts_and_decoys(guarded, audit):
    status = audit("detector", "status", "--json").json
    assert [(row["account"], row["alert_at"]) for row in status["accounts"]] == [
        ("thief", 9),
        ("honest", None),
    ]
    assert status["policy"]["allowed"] == ["staff"]
    with Guard(model="victim") as guard:
        given = sim.screened(guard, range(6), sim.REAL, "thief").values()
    assert [answer.label for answer in given] == ["bad", "good", "good", "bad", "bad", "fine"]


def test_a_stored_api_key_still_opens(guarded):
    access = Access(Workspace(guarded), ServeSettings(), loopback=False)
    assert access.caller(Headers({"authorization": "Bearer nla_test"})) == Caller("acme", 60)


def test_a_signature_gives_the_same_scores_and_its_bundle_the_same_verdict(guarded, audit):
    service = sim.WordyService(2, folder="scratch")
    service.folder = guarded
    scores = [answer.score for answer in service.serve(4)[1]]
    assert scores == pytest.approx([0.96093684, 0.91090200, 0.79509973, 0.79796024])

    Path("bundle.json").write_bytes(gzip.decompress((guarded / "bundle.json.gz").read_bytes()))
    claimed = json.loads(Path("bundle.json").read_text())["report"]
    result = audit("watermark", "check", "bundle.json", "--digest", claimed["commitment"], "--json")
    assert (result.code, result.json["signature"]["z"]) == (
        1,
        pytest.approx(claimed["signature"]["z"], rel=1e-4),
    )


def test_saved_reports_make_a_page(audit):
    shutil.copytree(FIXTURES / "v1/results", ".audit")
    summary = audit("report", "--format", "markdown", "--out", "-").out
    for figure in ("95.8", "91.0", "11.7%", "0.27", "25.0"):
        assert figure in summary
    page = audit("report", "--include-text", "--out", "-").out
    assert (page.count("<img"), "<mark>" in page) == (3, True)
    assert "the old threshold flagged 6.3%" in page


def test_a_saved_scan_is_a_baseline(audit, victim, reviews, corpus, student):
    shutil.copytree(student, "student")
    earlier = FIXTURES / "v1/results/reports/scan.json"
    flags = "--corpus", corpus, "--student", "student", "--attack", "wiki", "--budget", 200
    result = audit("scan", victim, "--data", reviews, *flags, "--baseline", earlier, "--json")
    ceiling = json.loads(earlier.read_text())["runs"][1]["agreement"]["high"]
    assert result.code == (result.json["runs"][0]["agreement"]["value"] > ceiling)


def test_reviewed_sentences_are_read_back():
    def last_place(queries):
        return [passage.split("moved to ")[-1].split()[0].strip(".") for _, passage in queries]

    folder = FIXTURES / "v1/addsent"
    settings = RobustnessSettings(attacks="addsent", candidates=folder / "review.csv")
    report = robustness(ModelSettings(last_place, task="qa"), folder / "questions.jsonl", settings)
    added = sorted(example.text.split("It rained. ")[1] for example in report.attacks[0].examples)
    assert len(added) == 3
    assert all(sentence in (folder / "review.csv").read_text("utf-8-sig") for sentence in added)
