"""Workspaces and bundles with the semantic signature. Never regenerate these fixtures."""

import json
import tarfile
from pathlib import Path

import pytest

import tiny
from nlpaudit import Embedding, Guard, Label, Query
from nlpaudit.model.likeness import references
from nlpaudit.model.load.prepared import read_exported
from nlpaudit.storage.files import file_digest
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.weights.stamps import read_stamps
from nlpaudit_watermark.weights import stamp

FIXTURES = Path(__file__).parents[3] / "fixtures/v2"


def unpack(task):
    with tarfile.open(FIXTURES / f"{task}.tar.xz") as archive:
        archive.extractall(filter="data")
    return json.loads(Path("bundle.json").read_text())


@pytest.mark.parametrize("task", ["sentence", "embedding", "rerank", "tokens"])
def test_a_bundle_gives_its_verdict(task, audit):
    claimed = unpack(task)["report"]
    result = audit("watermark", "check", "bundle.json", "--digest", claimed["commitment"], "--json")
    assert result.code == 1
    assert result.json["signature"]["z"] == pytest.approx(claimed["signature"]["z"], rel=1e-3)


def served_again(task, kind):
    """Give the stored rows, and what the guard makes of their true answers today."""
    unpack(task)
    rows = json.loads(Path("served.json").read_text())
    queries, true = [Query(r["text"]) for r in rows], [kind.from_json(r["true"]) for r in rows]
    with Guard(text_only=True) as guard:
        assert (guard.stopped(), guard.restriction("thief").rate_limit) == (None, 7)
        return rows, guard.protect(queries, None, true, account="other")


def test_a_workspace_signs_embeddings_as_it_did(audit):
    for row, answer in zip(*served_again("embedding", Embedding), strict=True):
        assert list(answer.embedding) == pytest.approx(row["given"]["embedding"], abs=1e-4)
        assert row["true"]["embedding"] != pytest.approx(row["given"]["embedding"], abs=1e-4)
    assert "audit protect" in audit("report", "--format", "markdown", "--out", "-").out


def test_a_workspace_goes_on_signing_scores_within_todays_limits():
    rows, answers = served_again("sentence", Label)
    then = [abs(row["given"]["scores"]["good"] - row["true"]["scores"]["good"]) for row in rows]
    now = [abs(a.score - row["true"]["score"]) for row, a in zip(rows, answers, strict=True)]
    assert sum(now) < 1.2 * sum(then)
    for row, answer in zip(rows, answers, strict=True):
        assert answer.label == row["true"]["label"]
        assert answer.scores != row["true"]["scores"]
        assert answer.scores == pytest.approx(row["true"]["scores"], abs=0.05)


def test_an_earlier_copy_is_found_before_and_after_protect(audit, graded, traffic, corpus, student):
    bundle = unpack("sentence")
    digest, claimed = bundle["report"]["commitment"], bundle["report"]["p_value"]
    replies = [{"id": name, "reply": reply} for name, reply in bundle["replies"].items()]
    tiny.write_rows(Path("replies.jsonl"), replies)

    def p_value(*flags):
        asked = "--answers-file", "replies.jsonl", "--json", *flags
        return audit("watermark", "verify", *asked).json["p_value"]

    assert p_value() == pytest.approx(claimed, rel=0.01, abs=0)
    small = "--corpus", corpus, "--student", student, "--budget", 100, "--keys", 1
    assert audit("protect", graded, "--data", traffic, *small).code == 0
    assert json.loads(Path(".audit/semantic-signature.json").read_text())["earlier"]
    assert p_value("--commitment", digest) == pytest.approx(claimed, rel=0.01, abs=0)
    assert p_value() == pytest.approx(2 * claimed, rel=0.01, abs=0)


def test_quotas_accounts_reference_answers_and_stamps_are_read(audit):
    unpack("sentence")
    space = Workspace.at()
    assert '"daily_quota": 500' in audit("keys", "list", "--json").out
    assert "unlike" in audit("detector", "show", "thief", "--json").json["account"]["watch"]
    assert [*references(space)] == [audit("detector", "status", "--json").json["model"]]
    stamps = read_stamps(space)
    signs = stamp.signs(stamps.key, stamps.releases[0].recipient, "layer", (2, 8))
    assert "".join(map(str, signs.clip(0).ravel())) == "1100001001111110"


def test_an_embedding_exports_description_is_read():
    """The sample has no weights, so stand-ins take the files' places and digests."""
    unpack("embedding")
    path = Path("export/nlpaudit-model.json")
    saved = json.loads(path.read_text())
    for name in saved["files"]:
        path.with_name(name).write_text(name)
        saved["files"][name] = file_digest(path.with_name(name))
    path.write_text(json.dumps(saved))
    assert (saved["schema_version"], read_exported(path.parent).head.dimensions) == (3, 96)
