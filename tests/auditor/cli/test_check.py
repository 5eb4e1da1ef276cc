"""`audit check`, and the decision that opens the report."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit.report.base import read_report
from nlpaudit.report.protect import ESCAPES, TRACED, ProtectReport, Theft
from nlpaudit.report.rate import Rate
from nlpaudit.report.scan import ScanReport
from nlpaudit.storage.workspace import Workspace
from nlpaudit.workflows.reporting import ratings
from nlpaudit.workflows.reporting.run import gather


@pytest.fixture(scope="module")
def _checked(tmp_path_factory, victim, traffic, corpus, student):
    from nlpaudit.cli.main import run

    folder = tmp_path_factory.mktemp("checked")
    shutil.copytree(victim, folder / "model")
    (folder / "log.txt").write_text("\n".join(traffic.read_text().splitlines()[:500]))
    words = ["check", "./model/", "--data", "log.txt", "--corpus", str(corpus)]
    words += ["--student", str(student), "--budget", "200"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run(words) == 0
    return folder, words


@pytest.fixture
def check(_checked, audit):
    shutil.copytree(_checked[0], ".", dirs_exist_ok=True)
    return lambda *flags: audit(*_checked[1], *flags)


def rated():
    return {own.risk: own.rating for own in gather(Workspace.at()).decisions}


def test_an_undefended_model_is_called_so_and_stays_undefended(check):
    page = Path("audit-report.html").read_text()
    assert "You are not protected." in page
    assert "A trial one flags" in page
    assert all(name in page for name in ("AML.T0024.002", "LLM10:2025", "ML05:2023"))
    assert [*rated().values()][:3] == ["medium", "high", "high"]
    assert not [*Path(".audit").glob("detector*"), *Path(".audit").glob("watermark*")]


def test_a_gate_fails_on_a_risk_that_was_not_accepted(check):
    result = check("--fail-on", "high", "--accept", "copying,fooling", "--json")
    assert result.code == 1
    assert [text.split()[3] for text in result.json["findings"]] == ["spotting", "tracing"]


def test_it_overwrites_no_other_file_and_says_so_first(check):
    result = check("--out", "log.txt")
    assert (result.code, "1 of 3" in result.err) == (2, False)


def test_sarif_has_a_rule_and_a_place_for_each_result(check, audit):
    assert (
        audit("report", "--format", "sarif").code == audit("report", "--format", "sarif").code == 0
    )
    log = json.loads(Path("audit-report.sarif").read_text())
    [run] = log["runs"]
    tags = {rule["id"]: rule["properties"]["tags"] for rule in run["tool"]["driver"]["rules"]}
    levels = {result["ruleId"]: result["level"] for result in run["results"]}
    assert (log["version"], levels["tracing"]) == ("2.1.0", "error")
    assert "AML.T0024.002" in tags["copying"]
    assert levels.keys() <= tags.keys()
    places = [own["locations"][0]["physicalLocation"]["artifactLocation"] for own in run["results"]]
    assert {place["uri"] for place in places} == {"model/config.json"}


def test_one_model_has_one_name(check, audit):
    audit("robustness", Path("model").absolute(), "--data", "log.txt", "--limit", 5)
    page = nlpaudit.render_report(format="markdown")
    assert "not all for one model" not in page
    assert str(Path.cwd()) not in page


def test_a_model_retrained_in_place_makes_the_results_stale(check, audit):
    audit("robustness", "model", "--data", "log.txt", "--limit", 5)
    tiny.build(Path("model"), seed=5)
    assert (rated()["copying"], rated()["fooling"]) == ("stale", "stale")


def test_an_account_under_alert_is_in_the_report_and_not_in_sarif(check):
    sim.install_detector()
    with nlpaudit.Guard(model="victim") as guard:
        sim.screened(guard, range(30), sim.NONSENSE, "mallory")
    assert "mallory" in nlpaudit.render_report()
    sarif = nlpaudit.render_report(format="sarif")
    assert ("under alert" in sarif, "mallory" in sarif) == (True, False)


@pytest.mark.parametrize(
    ("attack", "needed", "thefts", "rating"),
    [
        ("wiki", 200, [], "low"),
        ("wiki", 200, [("in-domain", 800, ESCAPES)], "medium"),
        ("wiki", 200, [("best", 800, ESCAPES)], "high"),
        ("wiki", 1000, [("scan", 200, ESCAPES)], "high"),
        ("wiki", None, [("scan", 800, ESCAPES)], "high"),
        ("wiki", None, [], "not measured"),
        ("search", 100, [], "not measured"),
        ("search", 100, [("best", 200, ESCAPES), ("best", 800, TRACED)], "high"),
        ("search", 100, [("best", 200, TRACED), ("best", 800, TRACED)], "low"),
    ],
)
def test_tracing_is_rated_against_the_cheapest_theft(check, attack, needed, thefts, rating):
    cheapest = read_report(Workspace.at(), "scan", ScanReport).report.cheapest
    rest = {
        "description": "",
        "agreement": Rate.of([1]),
        "keys": 5,
        "traced": 0,
        "traced_from_labels": 0,
    }
    played = [Theft(thief=name, queries=n, outcome=end, **rest) for name, n, end in thefts]
    report = SimpleNamespace(headline="", queries_to_trace={"scores": needed}, thefts=played)
    report.escaping = ProtectReport.escaping.fget(report)
    report.largest_thefts = ProtectReport.largest_thefts.fget(report)
    assert ratings._by_thefts(report, replace(cheapest, attack=attack), "").rating == rating
