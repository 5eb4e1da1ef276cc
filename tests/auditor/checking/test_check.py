"""`audit check`, and the decision that opens the report."""

import html
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import nlpaudit
import simulation as sim
import tiny
from nlpaudit.checking.report import gather
from nlpaudit.detector.restrictions import change_restrictions
from nlpaudit.report.rate import Rate
from nlpaudit.storage.workspace import Workspace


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
    assert "A trial one, on words alone, flags" in page
    assert all(name in page for name in ("AML.T0024.002", "LLM10:2025", "ML05:2023"))
    assert [*rated().values()][:3] == ["high", "high", "high"]
    assert not [*Path(".audit").glob("detector*"), *Path(".audit").glob("watermark*")]


def test_a_gate_fails_on_a_risk_that_was_not_accepted(check):
    result = check("--fail-on", "high", "--accept", "copying,fooling", "--json")
    assert result.code == 1
    assert [text.split()[3] for text in result.json["findings"]] == ["spotting", "tracing"]
    assert {row["risk"]: row["rating"] for row in result.json["decisions"]} == rated()


def test_a_gate_waits_for_leaking_only_if_it_is_given_the_files(check, reviews):
    gate = ["--fail-on", "high", "--accept", "copying,spotting,tracing,fooling"]
    assert (check(*gate).code, rated()["leaking"]) == (0, "not measured")
    rows = [{"text": text, "label": tiny.mood(text)} for text in tiny.sentences(70, seed=100)]
    files = ["--members", tiny.write_rows(Path("train.jsonl"), rows), "--non-members", reviews]
    result = check(*gate, *files)
    assert (result.code, "no current result for leaking" in result.err) == (4, True)
    commands = [str(section.command) for section in gather(Workspace.at()).sections]
    assert "audit privacy model --members train.jsonl --non-members reviews.csv" in " ".join(
        commands
    )


def requirements():
    [table] = gather(Workspace.at()).sections[-1].blocks
    return {row["Requirement"].split()[0]: row for row in table.rows}


def test_a_requirement_is_met_only_by_a_current_result(check):
    rows = requirements()
    assert [number for number, row in rows.items() if row["Status"] == "met"] == ["11.1.3"]
    assert rows["11.1.3"]["Command"].startswith("audit robustness model --data log.txt")
    assert rows["11.1.3"]["Date"] == Workspace.at().saved_report("robustness")["saved_at"][:10]
    assert {rows[number]["Status"] for number in ("11.3.1", "11.3.3", "11.3.4")} == {"not met"}
    assert {rows[number]["Status"] for number in ("11.2.2", "11.2.5")} == {"not measured"}
    assert "11.2.5" in nlpaudit.render_report(format="markdown")

    change_restrictions(Workspace.at(), lambda old: replace(old, monthly_quota=100_000))
    assert requirements()["11.2.2"]["Status"] == "not met"
    Workspace.at().remember_inputs(nlpaudit.ModelSettings("model"), None)
    tiny.build(Path("model"), seed=5)
    assert "met" not in [row["Status"] for row in requirements().values()]


@pytest.mark.parametrize(
    ("fooled", "rows", "status"), [(0, 100, "met"), (0, 30, "not measured"), (5, 100, "not met")]
)
def test_normalising_is_met_only_if_the_disguises_clearly_fail(check, fooled, rows, status):
    report = Workspace.at().saved_report("robustness")
    success = vars(Rate.of([1] * fooled + [0] * (rows - fooled)))
    report["attacks"] = [
        report["attacks"][0] | {"attack": name, "success": success}
        for name in ("lookalike", "invisible", "fullwidth")
    ]
    Workspace.at().save_report("robustness", report)
    assert requirements()["2.1.1"]["Status"] == status
    assert requirements()["2.1.2"]["Status"] != "met"
    assert "Base64, were not tried" in requirements()["2.1.2"]["Evidence"]


def test_a_trial_detector_is_not_cited_as_evidence(check):
    rows = requirements()
    for number in ("11.3.1", "11.3.4"):
        assert (rows[number]["Status"], rows[number]["Command"]) == ("not met", "-")


def test_a_detector_that_only_logs_is_no_response(check, detector, audit):
    statuses = [requirements()[number]["Status"] for number in ("11.3.1", "11.3.4")]
    assert statuses == ["met", "not measured"]
    audit("detector", "set", "--on-flag", "reject")
    assert requirements()["11.3.4"]["Status"] == "met"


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


def test_python_gets_the_same_check_from_a_list_and_writes_no_page(check, corpus, student):
    from_the_command = rated()
    Path("audit-report.html").unlink()
    settings = nlpaudit.CheckSettings(corpus=corpus, students=str(student), budgets=200)
    report = nlpaudit.check("model", Path("log.txt").read_text().splitlines(), settings)
    assert {decision.risk: decision.rating for decision in report.decisions} == from_the_command
    assert report.decisions[0].answer in html.unescape(report._repr_html_())
    assert not Path("audit-report.html").exists()


def test_a_predict_function_is_disguised_first_and_no_result_is_stale(traffic, corpus, student):
    def predict(texts):
        return [{"bad": 0.9 - 0.8 * tiny.mood(t), "good": 0.1 + 0.8 * tiny.mood(t)} for t in texts]

    settings = nlpaudit.CheckSettings(
        corpus=corpus, students=str(student), budgets=200, flagged="good"
    )
    report = nlpaudit.check(predict, traffic.read_text().splitlines()[:300], settings)
    ratings = {decision.risk: decision.rating for decision in report.decisions}
    assert (ratings["fooling"], "stale" in ratings.values()) == ("high", False)
    saved = json.loads(Path(".audit/reports/robustness.json").read_text())
    assert [result["success"]["n"] for result in saved["attacks"]] == [30] * 6
