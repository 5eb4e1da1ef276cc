"""What a release has stored must open in every later one. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import pytest

import simulation as sim
from nlpaudit.workspace import Workspace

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
