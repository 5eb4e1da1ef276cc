import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import nlpaudit
import shortcuts
import tiny
from nlpaudit.checking.report import gather
from nlpaudit.cli import tour
from nlpaudit.settings import TASKS
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.thief import Thief, Training
from nlpaudit.watermark.signature import probes
from nlpaudit_watermark.keys import Key

HOSTILE = "<script>document.title='x'</script><img src=//127.0.0.1:9/a>$\\x$|@owner\u202e"


@pytest.fixture(scope="module")
def toured(tmp_path_factory, graded, student, corpus, traffic):
    """The tour's own steps, on tiny models, and then a drill."""
    from nlpaudit.cli.main import run

    folder, data = tmp_path_factory.mktemp("tour") / "tour", tmp_path_factory.mktemp("builtin")
    texts = traffic.read_text().splitlines()[:400]
    (data / "reviews.csv").write_text("text\n" + "\n".join(texts))
    small = {"MODEL": str(graded), "CORPUS": str(corpus), "BUDGET": 1500}
    small |= {"SCAN": ("--student", student, "--budget", "100,200", "--method", "probe")}
    small |= {"PROTECT": ("--student", student, "--budget", 200, "--keys", 1, "--rate", 0.04)}
    small |= {"THIEF": Thief(source="random", training=Training("probe", str(student)))}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in small.items():
            patch.setattr(tour, name, value)
        patch.setattr(tour, "_reviews", lambda: data / "reviews.csv")
        patch.setattr(Key, "generate", lambda: Key(bytes(32)))
        patch.setattr(probes, "PROBES", 1000)
        shortcuts.play_one_thief(patch)
        patch.setattr(probes.secrets, "token_bytes", bytes)
        patch.setenv("AUDIT_LEDGER", "postgresql:///never-opened")
        assert run(["tour", str(folder)]) == 0
        assert os.environ["AUDIT_LEDGER"] == "postgresql:///never-opened"
        patch.delenv("AUDIT_LEDGER")
        settings = nlpaudit.DrillSettings(
            thieves="wiki", budget=200, epochs=1, limit=60, student=str(student), corpus=corpus
        )
        nlpaudit.drill(graded, traffic, settings, workspace=folder / ".audit")
    return folder


@pytest.fixture
def results(toured):
    shutil.copytree(toured, ".", dirs_exist_ok=True)
    latest = Path(".audit/reports").glob("*.json")
    return {path.stem: json.loads(path.read_text()) for path in latest}


def make_hostile(results):
    results["scan"]["victim"]["name"] = results["scan"]["runs"][0]["attack"] = HOSTILE
    for example in results["robustness"]["attacks"][0]["examples"]:
        example.update(outcome="fooled", text=f"secret {HOSTILE}", changes=[[0, 6]])
    for name in ("scan", "robustness"):
        Path(f".audit/reports/{name}.json").write_text(json.dumps(results[name]))


def test_the_tour_tests_its_thiefs_copy_against_the_ledger(results):
    verified = results["verify"]
    assert verified["suspect"]["name"] == results["robustness"]["via"] == "stolen-copy"
    assert verified["verdict"] == "found"
    assert {a["account"]: a["marks"] > 20 for a in verified["accounts"]}["thief"]
    assert verified["headline"][:20] in Path("audit-report.html").read_text()


def test_the_tour_leaves_a_folder_of_other_files_alone(audit):
    Path("mine").mkdir()
    Path("mine/reviews.csv").write_text("mine")
    assert audit("tour", "mine").code == 2
    assert Path("mine/reviews.csv").read_text() == "mine"


def test_the_report_holds_text_only_if_asked(audit, results, traffic):
    make_hostile(results)
    page = audit("report", "--out", "-").out
    assert "secret" not in page
    assert not any(text[:25] in page for text in traffic.read_text().splitlines())
    assert "<mark>secret</mark>" in audit("report", "--out", "-", "--include-text").out


@pytest.mark.integration
def test_the_page_in_a_browser(audit, results):
    program = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    playwright = pytest.importorskip("playwright.sync_api")
    make_hostile(results)
    audit("report", "--include-text")
    address, asked = Path("audit-report.html").absolute().as_uri(), []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        assert [url for url in asked if not url.startswith("data:")] == [address]
        assert page.locator("td", has_text="<script>document.title").count() == 1
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert page.locator("section").count() == 8
        for width in (380, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf())) <= 14


def test_the_markdown_keeps_text_as_text(audit, results):
    make_hostile(results)
    assert audit("report", "--out", "summary.md").code == 0
    summary = Path("summary.md").read_text()
    page = MarkdownIt("commonmark").enable("table").render(summary)
    assert results["drill"]["headline"][:20] in page
    assert not re.search("<script|<img|@owner|\u202e|secret", page)
    assert page.count("<td>&lt;script&gt;") == 1
    assert "<code>audit protect</code>" in page


def test_the_budget_for_tracing_is_the_plans(audit, results):
    budget = int(re.search(r"from about ([\d,]+)", nlpaudit.render_report())[1].replace(",", ""))
    plan = audit("watermark", "plan", "--rate", 0.04, "--budget", budget, "--json").json
    assert plan["chance_of_verdict"] == pytest.approx(0.8, abs=0.01)


def test_a_writers_report_advises_no_command_that_refuses_it(results):
    Path("other/reports").mkdir(parents=True)
    saved = results["robustness"] | {"task": "seq2seq"}
    Path("other/reports/robustness.json").write_text(json.dumps(saved))
    summary = nlpaudit.render_report("other", format="markdown")
    assert ("Can it be fooled?" in summary, "audit scan" in summary) == (True, False)


@pytest.mark.parametrize("task", TASKS)
def test_fooling_has_no_test_only_where_no_attack_fits_the_task(results, task):
    Path("other/reports").mkdir(parents=True)
    results["scan"]["victim"]["task"] = task
    Path("other/reports/scan.json").write_text(json.dumps(results["scan"]))
    *_, fooling, leaking = gather(Workspace.at("other")).decisions
    assert leaking.rating == ("no test" if task in ("rerank", "zero-shot") else "not measured")
    can_be_attacked = task in ("sentence", "pair", "yes-no", "qa", "tokens")
    assert fooling.rating == ("not measured" if can_be_attacked else "no test")


def test_a_leak_that_verify_and_compare_both_found_is_announced_once(audit, results, graded):
    shutil.copytree(graded, "leak")
    assert audit("watermark", "verify", "leak", "--json").json["weights"]["relation"] == "identical"
    assert audit("compare", graded, "leak").code == 1
    for format in ("html", "markdown", "sarif"):
        assert nlpaudit.render_report(format=format).count("The weights of leak are yours") == 1


def test_html_is_not_passed_off_as_a_pdf(audit, results):
    assert (audit("report", "--out", "a.pdf").code, Path("a.pdf").exists()) == (2, False)


def test_the_printed_commands_give_the_same_results(audit, results, corpus):
    shutil.copy(corpus, corpus.name)
    page = nlpaudit.render_report()
    (line,) = re.findall(r"<pre>audit (scan .*)</pre>", re.sub("</?span>", "", page))
    again = audit(*shlex.split(line), "--json", "--workspace", "other").json
    assert again["runs"] == results["scan"]["runs"]


def test_results_for_two_models_are_not_passed_off_as_one(audit, results, victim_again):
    assert "not all for one model" not in nlpaudit.render_report()
    data = tiny.write_rows(Path("rows.jsonl"), [{"text": text} for text in tiny.sentences(5)])
    audit("robustness", victim_again, "--data", data)
    assert "not all for one model" in nlpaudit.render_report()


def test_a_warning_that_voids_a_figure_reaches_the_reader(results):
    results["scan"]["notices"] = ["The model is at chance level here.", "Row 3 says: secret"]
    results["scan"]["cautions"] = results["scan"]["notices"][:1]
    Path(".audit/reports/scan.json").write_text(json.dumps(results["scan"]))
    for page in (nlpaudit.render_report(format=format) for format in ("html", "markdown")):
        assert "at chance level" in page
        assert "secret" not in page


def test_only_an_earlier_report_is_replaced(audit, results):
    assert audit("report", "--out", "reviews.csv").code == 2
    assert Path("reviews.csv").read_text().startswith("text")


def test_an_empty_workspace_says_what_to_run(audit):
    result = audit("report")
    assert (result.code, "audit scan" in result.err) == (4, True)
