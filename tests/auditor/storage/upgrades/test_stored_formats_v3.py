"""Workspaces and bundles with limits on scores and fresh draws. Never regenerate these fixtures."""

import json
import tarfile
from pathlib import Path

import pytest

from nlpaudit import Embedding, Guard, Label, Query
from nlpaudit.detector.files import read_detector
from nlpaudit.storage.workspace import Workspace

FIXTURES = Path(__file__).parents[3] / "fixtures/v3"


def unpack(task):
    with tarfile.open(FIXTURES / f"{task}.tar.xz") as archive:
        archive.extractall(filter="data")


def test_a_bundle_gives_its_verdict_and_its_draws_are_checked(audit):
    unpack("sentence")
    claimed = json.loads(Path("bundle.json").read_text())["report"]
    result = audit("watermark", "check", "bundle.json", "--digest", claimed["commitment"], "--json")
    assert (result.code, result.json["cautions"]) == (1, [])
    assert result.json["signature"]["z"] == pytest.approx(claimed["signature"]["z"], rel=1e-3)
    assert result.json["marks"] == claimed["marks"]


@pytest.mark.parametrize(
    ("task", "kind", "field"),
    [("sentence", Label, "scores"), ("embedding", Embedding, "embedding")],
)
def test_a_workspace_signs_as_it_did(task, kind, field):
    unpack(task)
    rows = json.loads(Path("served.json").read_text())
    queries = [Query(row["text"]) for row in rows]
    true = [kind.from_json(row["true"]) for row in rows]
    with Guard(text_only=True) as guard:
        given = guard.protect(queries, None, true, account="other")
    assert given != true
    for row, answer in zip(rows, given, strict=True):
        assert answer.to_json()[field] == pytest.approx(row["given"][field], abs=1e-5)


def test_limits_costs_and_the_detectors_words_are_read(audit):
    unpack("sentence")
    status = audit("watermark", "status", "--json").json
    assert (status["max_changed"], status["max_move"]) == (0.02, 0.04)
    assert status["keep_thresholds"] == [0.9]
    accounts = {account["account"]: account for account in status["accounts"]}
    assert accounts["shadowed"]["shadow"]["answers"] == 30
    assert accounts["thief"]["served"]["answers"] == 1500
    assert read_detector(Workspace.at()).detector.lexicon.word_ids


def test_a_backup_a_quota_and_the_copies_are_read(audit):
    unpack("defences")
    assert audit("watermark", "restore", "backup.sqlite", "--workspace", "restored").code == 0
    for workspace in (".audit", "restored"):
        with Guard(workspace) as guard:
            assert guard.restriction("mallory").blocked
            assert [guard.monthly_quota(name) for name in ("acme", "new")] == [None, 250]
        assert audit("watermark", "status", "--workspace", workspace, "--json").json["marks"] > 0
    assert "250 queries a month" in audit("keys", "quota", "--dry-run").out
    Path(".audit/api-keys.json").unlink()
    assert "has lost api-keys.json" in audit("keys", "list").err
