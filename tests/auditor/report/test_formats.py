"""One view, shown on the terminal, the page, Markdown and a notebook."""

import html
import re
import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
from markdown_it import MarkdownIt

import nlpaudit
from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.cli.text import draw
from nlpaudit.detector.result import DetectorReport
from nlpaudit.protection.drill.result import DrillReport
from nlpaudit.report.base import Report, read_report
from nlpaudit.report.blocks import Bullets, Facts, Headline, Paragraph, Sample, Table
from nlpaudit.report.html import notebook_html
from nlpaudit.scanning.result import ScanReport
from nlpaudit.storage.workspace import Workspace

HOSTILE = "<script>[bold]:smile:\x1b[2J\u202e"
SPELLED_OUT = "<script>[bold]:smile:\\x1b[2J\\u202e"


@pytest.fixture(autouse=True)
def _results(_own_folder, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/v1/results", ".audit")
    monkeypatch.setenv("COLUMNS", "200")


def saved(name, kind):
    return read_report(Workspace.at(), name, kind).report


def terminal_table(output, title):
    """Read the table under a title back from what the terminal drew."""
    drawn = output.partition(f"{title}\n")[2].partition("\n\n")[0]
    header, _rule, *rows = drawn.splitlines()
    return [re.split(r" {2,}", line.strip()) for line in (header, *rows)]


def html_table(page, title):
    table = html.unescape(page).partition(title)[2].partition("</table>")[0]
    rows = re.findall(r"<tr>(.*?)</tr>", table, re.DOTALL)
    return [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("scan", ScanReport),
        ("drill", DrillReport),
        ("train-detector", DetectorReport),
        ("robustness", RobustnessReport),
    ],
)
def test_every_format_shows_the_same_table(name, kind, capsys):
    report = saved(name, kind)
    table = next(block for block in report.view() if isinstance(block, Table))
    draw(report.view())
    on_terminal = terminal_table(capsys.readouterr().out, table.title)
    assert len(on_terminal) == len(table.rows) + 1
    assert any("%" in cell for cell in on_terminal[1])

    markdown = nlpaudit.render_report(format="markdown")
    summary = MarkdownIt("commonmark").enable("table").render(markdown)
    assert html_table(nlpaudit.render_report(), table.title) == on_terminal
    assert html_table(summary, table.title) == on_terminal
    assert html_table(report._repr_html_(), table.title) == on_terminal


@pytest.mark.parametrize(
    "block",
    [
        Headline(HOSTILE),
        Paragraph(HOSTILE),
        Facts([(HOSTILE, HOSTILE)], HOSTILE),
        Table(HOSTILE, [{HOSTILE: HOSTILE}]),
        Bullets(HOSTILE, [HOSTILE]),
        Sample(HOSTILE, [("text", True)], {HOSTILE: HOSTILE}, facts_without_text=[HOSTILE]),
    ],
    ids=lambda block: type(block).__name__,
)
def test_text_stays_text_in_every_block(block, capsys):
    draw([block])
    drawn = capsys.readouterr().out
    assert drawn.count(SPELLED_OUT) == drawn.count("<script>") > 0
    formatted = notebook_html([block])
    assert formatted.count(html.escape(SPELLED_OUT)) == drawn.count(SPELLED_OUT)
    assert "<script>" not in formatted


def test_a_wide_table_wraps_its_words_and_keeps_each_figure_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    drill = saved("drill", DrillReport)
    cell = replace(drill.cells[0], thief="fluent+labels+drop-hard", verdict="not_found")
    draw(replace(drill, cells=[replace(cell, outcome="wins")]).view())
    drawn = capsys.readouterr().out
    assert str(cell.agreement) in drawn
    assert "THIEF WINS" in drawn
    assert max(map(len, drawn.splitlines())) <= 80


def test_only_the_terminal_quotes_the_data(capsys):
    query = {"score": 1.0, "flagged": True, "place": "line 3", "query": ["secret"]}
    detector = replace(saved("train-detector", DetectorReport), most_flagged=[query])
    robustness = saved("robustness", RobustnessReport)
    examples = robustness.attacks[0].examples
    examples[0] = replace(examples[0], outcome="fooled", text="secret words", changes=[(7, 12)])
    for report in (detector, robustness):
        Workspace.at().save_report(report.command, report.to_json())
        draw(report.view())
        assert "secret" in capsys.readouterr().out
        assert "secret" not in report._repr_html_()
    assert "secret" not in nlpaudit.render_report()


def test_every_kind_of_result_names_a_view_that_exists():
    package = Path(nlpaudit.__file__).parent
    for path in package.rglob("*result.py"):
        import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    kinds = [kind for kind in Report.__subclasses__() if kind.__module__.endswith("result")]
    assert ScanReport in kinds
    for kind in kinds:
        assert callable(resolve_name(kind.view_function))
