"""What a release has stored must open in every later one. Never regenerate these fixtures."""

import gzip
import json
import re
import shutil
from contextlib import closing
from dataclasses import field, make_dataclass, replace
from pathlib import Path
from unittest import mock

import pytest
from starlette.datastructures import Headers

import nlpaudit
import serving
import simulation as sim
import tiny
from nlpaudit import Guard, ModelSettings, RobustnessSettings, robustness
from nlpaudit.model.load.prepared import read_exported
from nlpaudit.serve.access import Access, Caller
from nlpaudit.serve.allowances import Allowance
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import file_digest
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import manage
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.verification.case import open_case
from nlpaudit_watermark.evidence.commitment import Commitment
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.v1.word_votes import WordVoteSpec

FIXTURES = Path(__file__).parents[3] / "fixtures"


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
    with closing(SharedState(Workspace(guarded))) as state:
        access = Access(state, ServeSettings(), loopback=False)
        caller = access.caller(Headers({"authorization": "Bearer nla_test"}))
    assert caller == Caller("acme", Allowance(60))


def test_a_bundle_with_word_votes_gives_the_same_verdict(guarded, audit):
    Path("bundle.json").write_bytes(gzip.decompress((guarded / "bundle.json.gz").read_bytes()))
    claimed = json.loads(Path("bundle.json").read_text())["report"]
    result = audit("watermark", "check", "bundle.json", "--digest", claimed["commitment"], "--json")
    assert (result.code, result.json["signature"]["z"]) == (
        1,
        pytest.approx(claimed["signature"]["z"], rel=1e-4),
    )


def test_a_workspace_with_word_votes_serves_unsigned_and_says_to_run_protect(
    guarded, victim, audit, caplog
):
    # The sample's detector is for another model, which the server would refuse.
    for name in ("detector.json", "detector-policy.json"):
        (guarded / name).unlink()
    texts = tiny.sentences(20, seed=0)
    with serving.in_thread(victim, "undefended") as client:
        true_answers = client.ask(texts).json
    assert "word votes" not in caplog.text

    with serving.in_thread(victim) as client:
        assert client.ask(texts, key="nla_test").json == true_answers
    assert "word votes. Run `audit protect`" in caplog.text
    alerts = audit("watermark", "status", "--json").json["alerts"]
    assert "word votes. Run `audit protect`" in alerts[-1]


def test_a_workspace_with_word_votes_still_finds_its_copy(guarded, audit):
    bundle = json.loads(gzip.decompress((guarded / "bundle.json.gz").read_bytes()))
    claimed = bundle["report"]
    replies = [{"id": probe, "reply": reply} for probe, reply in bundle["replies"].items()]
    tiny.write_rows(Path("replies.jsonl"), replies)
    flags = "--answers-file", "replies.jsonl", "--commitment", claimed["commitment"], "--json"
    report = audit("watermark", "verify", *flags).json
    assert report["verdict"] == claimed["verdict"] == "found"
    assert report["signature"]["scheme"] == "word-votes"
    assert report["p_value"] == pytest.approx(claimed["p_value"], rel=0.01, abs=0)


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
    assert result.code in (0, 1), result.err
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


def with_a_new_field(kind):
    added = [("added", str, field(default="later", kw_only=True))]
    return make_dataclass("Later", added, bases=(kind,), frozen=True)


def test_a_new_field_changes_no_digest_and_nothing_that_is_stored():
    bundle = json.loads(gzip.decompress((FIXTURES / "v1/guarded/bundle.json.gz").read_bytes()))
    commitment = with_a_new_field(Commitment)(**bundle["commitment"])
    assert commitment.digest == bundle["report"]["commitment"]
    assert commitment.to_json() == bundle["commitment"]
    spec = with_a_new_field(WordVoteSpec)(**bundle["signature"]["design"])
    assert (spec.digest, spec.to_json()) == (commitment.signature, bundle["signature"]["design"])

    bundle = json.loads((FIXTURES / "v1/bundle.json").read_text())
    records = [with_a_new_field(Record)(**fields) for fields in bundle["records"]]
    assert [record.leaf for record in records] == bundle["commitment"]["leaves"]
    assert [record.to_json() for record in records] == bundle["records"]
    with closing(Ledger(Path("ledger.sqlite"))) as ledger:
        ledger.database.create()
        with ledger.writing() as entries:
            entries.put(records[0])
            assert [record.leaf for record in entries.records()] == [records[0].leaf]


def test_a_new_bundle_is_checked_against_an_old_commitment(stored, audit):
    settings = nlpaudit.VerifySettings(commitment="latest", evidence="new.json")
    report = nlpaudit.verify(sim.as_function(sim.copy_of(sim.serve(range(190)))), settings)
    new = json.loads(Path("new.json").read_text())
    old = json.loads((stored / "bundle.json").read_text())
    published = old["report"]["commitment"]
    checked = audit("watermark", "check", "new.json", "--digest", published, "--json")
    assert checked.json["verdict"] == report.verdict == "found"
    assert checked.json["p_value"] == pytest.approx(report.p_value, rel=1e-6, abs=0)
    assert new["schema_version"] == 3
    assert new["commitment"]["schema_version"] == 1
    assert new["records"][0].keys() == old["records"][0].keys()
    assert new["commitment"].keys() == {*old["commitment"], "signature"}


def test_a_ledger_gives_the_verdicts_that_the_release_gave(stored):
    suspects = {"a copy": sim.copy_of(sim.serve(range(190))), **sim.INNOCENTS}
    for name, then in json.loads((stored / "verdicts.json").read_text()).items():
        now = nlpaudit.verify(sim.as_function(suspects[name]))
        assert now.verdict == then["verdict"]
        assert now.p_value == pytest.approx(then["p_value"], rel=1e-6, abs=0)


def test_a_postgresql_ledger_replays_its_marks_and_keeps_its_alerts(postgres_server, audit):
    import psycopg

    sim.start(rate=0.2)
    sim.install_detector()
    shutil.copy(FIXTURES / "v1/postgres/ledger.json", ".audit")
    with mock.patch.object(Workspace, "share"):
        assert Workspace.at().ledger_url == "postgresql://audit@db.example/marks"
    url = postgres_server.new_database()
    with psycopg.connect(url) as connection:
        connection.execute((FIXTURES / "v1/postgres/ledger.sql").read_text())
    Workspace.at(ledger=url).remember_ledger()
    status = audit("watermark", "status", "--json").json
    assert (status["marks"], status["controls"], status["calls"]) == (2, 7, 12)
    assert open_case(Workspace.at(), (), "latest").commitment.digest.startswith("9acc99fb8a4f")
    assert audit("detector", "status", "--json").json["accounts"][0]["alert_at"] == 9
    assert sim.altered(sim.serve(range(12))) == sim.marks() == {6, 7}


def test_an_exports_description_is_read():
    """The sample has no weights, so stand-ins take the files' places and digests."""
    folder = Path(shutil.copytree(FIXTURES / "v1/export", "export"))
    saved = json.loads((folder / "nlpaudit-model.json").read_text())
    with pytest.raises(nlpaudit.InputError, match="missing or changed"):
        read_exported(folder)
    for name in saved["files"]:
        (folder / name).write_text(name)
        saved["files"][name] = file_digest(folder / name)
    (folder / "nlpaudit-model.json").write_text(json.dumps(saved))
    model = read_exported(folder)
    assert (model.fingerprint, model.precision) == (saved["fingerprint"], "fp32")
    assert (model.graph.name, list(model.head.labels)) == (saved["graph"], ["bad", "good"])


def test_a_kept_copys_folder_is_known_as_ours(victim, corpus, student):
    shutil.copytree(FIXTURES / "v1/copy", "copy")
    small = {"corpus": corpus, "students": str(student), "attacks": "wiki", "budgets": 50}
    nlpaudit.scan(victim, None, nlpaudit.ScanSettings(keep_copy="copy", **small))
    assert json.loads(Path("copy/nlpaudit-copy.json").read_text())["budget"] == 50


def test_exported_examples_are_data(victim):
    assert len(nlpaudit.predict(victim, FIXTURES / "v1/attacked.jsonl")) == 3


def test_a_cache_keeps_its_entries():
    path = Path(shutil.copy(FIXTURES / "v1/cache/cache.sqlite", "."))
    assert Cache(path).get(["a key", "another"]) == {"a key": b"a value"}


def test_a_signatures_measured_cost_is_recalled(guarded, audit):
    shutil.copytree(FIXTURES / "v1/guarded-reports", guarded / "reports")
    manage.change(Workspace.at(), lambda policy: replace(policy, strength=0.04))
    [saved] = (guarded / "reports").iterdir()
    cost = audit("watermark", "status", "--json").json["signature"]["cost"]
    assert cost.items() >= json.loads(saved.read_text())["cost"].items()


def test_a_written_report_is_replaced_and_its_answers_stay(audit):
    shutil.copytree(FIXTURES / "v1/results", ".audit")
    then = Path(shutil.copy(FIXTURES / "v1/audit-report.md", ".")).read_text().splitlines()
    assert audit("report", "--format", "markdown").code == 0
    now = Path("audit-report.md").read_text()
    figures = re.findall(
        r"[\d.]+% \([\d.-]+\)", "\n".join(then[then.index("### What to do next") :])
    )
    cautions = [line for line in then if line.startswith("> ")]
    assert (len(figures), len(cautions)) == (20, 3)
    assert all(part in now for part in (*figures, *cautions))
