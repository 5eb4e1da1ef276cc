"""How the report reads what a workspace holds: versions, cautions, damage and command lines."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import click
import pytest

import nlpaudit
import simulation as sim
from nlpaudit import InputError
from nlpaudit.cli.main import audit as root
from nlpaudit.detector.files import read_detector_policy
from nlpaudit.report.base import Report, as_json, read_report
from nlpaudit.report.command_line import command_line
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import read_policy


@pytest.fixture(autouse=True)
def _results(_own_folder):
    shutil.copytree(Path(__file__).parents[3] / "fixtures/v1/results", ".audit")


def edit(name, change):
    path = Path(".audit", name)
    saved = json.loads(path.read_text())
    change(saved)
    path.write_text(json.dumps(saved))


def summary():
    return nlpaudit.render_report(format="markdown")


def test_a_report_has_its_own_version():
    @dataclass(frozen=True, kw_only=True)
    class Later(Report):
        schema_version: int = 2

    space, report = Workspace.at(), Later(command="later", notices=["half a pair: \ud800"])
    space.save_report("later", report.to_json())
    assert read_report(space, "later", Later).report == report
    with pytest.raises(InputError, match="Upgrade"):
        read_report(space, "later", Report)


def test_the_first_releases_notices_become_cautions():
    edit("reports/drill.json", lambda saved: saved["notices"].append("Row 3 says: secret"))
    page = summary()
    assert "> Marks run at a raised rate of 20.00%" in page
    assert "> Length alone tells wiki queries" in page
    assert "secret" not in page


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_a_notice_shows_by_its_level_and_not_its_words(format):
    notices = ["Any wording at all.", "The student said: secret"]
    edit("reports/scan.json", lambda saved: saved.update(notices=notices, cautions=notices[:1]))
    page = nlpaudit.render_report(format=format)
    assert (notices[0] in page, "secret" in page) == (True, False)


def test_a_drill_at_a_raised_rate_is_not_called_yours():
    edit("reports/drill.json", lambda saved: saved["defences"][0].update(configured=True))
    assert "(yours)" not in summary()
    edit("reports/drill.json", lambda saved: saved["defences"][0].update(yours=True))
    assert "(yours)" in summary()


def test_a_thief_with_a_budget_of_its_own_shows_it():
    assert "Queries sent: 100 by wiki." in nlpaudit.render_report()
    edit("reports/drill.json", lambda saved: saved["cells"][0].update(budget=2000))
    assert "Queries sent: 2,000 by wiki." in nlpaudit.render_report()


@pytest.mark.parametrize(
    "change",
    [
        lambda saved: saved["runs"][0].update(agreement="secret"),
        lambda saved: saved["runs"][0].update(answer_shares={"secret": "secret"}),
        lambda saved: saved.pop("victim"),
    ],
)
def test_a_damaged_report_is_refused_and_not_quoted(change, audit):
    edit("reports/scan.json", change)
    result = audit("report")
    assert (result.code, "scan.json is damaged" in result.err) == (2, True)
    assert "secret" not in result.err


def test_a_report_without_its_models_name_is_refused(audit):
    edit("reports/drill.json", lambda saved: saved.update(model={}))
    result = audit("report")
    assert (result.code, "drill.json is damaged" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("watermark.json", lambda saved: saved["rules"].pop("forbidden")),
        ("watermark.json", lambda saved: saved["rules"].update(exempt="secret")),
        ("watermark.json", lambda saved: saved["keys"][0].update(rate="secret")),
        ("watermark.json", lambda saved: saved["keys"][0].update(rate=0.9)),
        ("detector-policy.json", lambda saved: saved.pop("key")),
        ("detector-policy.json", lambda saved: saved.update(key="secret")),
        ("detector-policy.json", lambda saved: saved.update(allowed="secret")),
    ],
)
def test_a_damaged_policy_is_refused_and_not_quoted(name, change):
    space = sim.start()
    sim.install_detector()
    edit(name, change)
    with pytest.raises(InputError, match="is damaged") as refusal:
        (read_policy if name == "watermark.json" else read_detector_policy)(space)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "settings",
    [
        nlpaudit.ScanSettings,
        nlpaudit.DrillSettings,
        nlpaudit.DetectorSettings,
        nlpaudit.RobustnessSettings,
    ],
)
def test_a_flag_is_left_out_at_its_default(settings):
    assert command_line(["run"], as_json(settings()), settings) == "audit run"


def test_a_printed_command_names_no_folder_and_no_cluster():
    settings = nlpaudit.ScanSettings(
        seeds=[0, 1],
        rebalance=False,
        held_out=0,
        thief_data=nlpaudit.DataSettings("private/scraped text.csv"),
        ray="127.0.0.1:6379",
    )
    assert command_line(["scan"], as_json(settings), nlpaudit.ScanSettings) == (
        "audit scan --seed 0,1 --no-rebalance --held-out 0 --thief-data 'scraped text.csv'"
    )


def test_every_printed_command_parses():
    page = re.sub("</?span>", "", nlpaudit.render_report())
    lines = re.findall(r"<pre>audit (.*)</pre>", page)
    assert len(lines) == 5
    for words in map(shlex.split, lines):
        command, context = root, click.Context(root, info_name="audit")
        while isinstance(command, click.Group):
            name, command, words = command.resolve_command(context, words)
        command.make_context(name, words, context)
