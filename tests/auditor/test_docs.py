"""Runs the manual's commands, page by page, on tiny models."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import pytest

import nlpaudit
import tiny
from nlpaudit.cli.main import audit as group

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# These listen, download or take hours, and have tests of their own. Here they are only parsed.
PARSED_ONLY = re.compile(
    r"^(serve|tour|check|doctor)|fastest|--ray|--preset thorough|t5/|distilbert/"
)


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = (part.strip() for block in blocks for part in re.split(r"\n|&&", block))
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("audit ")]


def parse(words):
    command, context = group, click.Context(group, info_name="audit")
    while isinstance(command, click.Group):
        name, command, words = command.resolve_command(context, words)
    command.make_context(name, words, context)


@pytest.fixture
def desk(victim, victim_again, qa_victim, student, corpus, reviews, traffic, detector):
    """The files that the manual names, and settings that keep its commands small."""
    for name, folder in {"model": victim, "suspect": victim_again, "qa-model": qa_victim}.items():
        shutil.copytree(folder, name)
    for name in ("dev.csv", "real-queries.csv"):
        shutil.copy(reviews, name)
    for name in ("log", "last-week", "last-month"):
        rows = tiny.customer_sentences(300, seed=len(name))
        tiny.write_rows(Path(f"{name}.jsonl"), [{"text": text} for text in rows])
    asked = [row | {"question": "What did Ann cross?"} for row in tiny.qa_rows(3)]
    tiny.write_rows(Path("squad.json"), asked)
    Path("audit.toml").write_text(
        f"corpus = '{corpus}'\n[scan]\nstudent = '{student}'\nbudget = 200\nattack = 'wiki'\n"
        f"[drill]\nstudent = '{student}'\nbudget = 100\nepochs = 1\nthief = 'wiki'\nlimit = 40\n"
        f"defence = 'marks'\n[robustness]\nlanguage-model = 'none'\nlimit = 10\n"
        f"[protect]\nstudent = '{student}'\nbudget = 100\nkeys = 1\n"
    )
    nlpaudit.scan(
        "model", "dev.csv", nlpaudit.ScanSettings(corpus=corpus, students=str(student), budgets=50)
    )


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_a_pages_commands_run_as_written(page, desk, audit, corpus, student):
    digest = None
    audit("watermark", "init", "--rate", 0.05)
    with nlpaudit.Guard(text_only=True) as guard:
        answer = nlpaudit.Label("good", {"bad": 0.1, "good": 0.9})
        guard.protect([nlpaudit.Query("A fine film.")], None, [answer], account="acme")
    for words in commands(page):
        words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
        if PARSED_ONLY.search(" ".join(words)):
            parse(words)
            continue
        if words[:2] == ["watermark", "init"]:
            for name in ("watermark.json", "parts.json"):
                Path(".audit", name).unlink(missing_ok=True)
        if "--signature" in words and "model/" in words:
            words += ["--student", student, *["--corpus", corpus] * ("init" in words)]
        result = audit(*(digest if word == "DIGEST" else word for word in words))
        assert result.code in (0, 1, 4), (words, result.err)
        digest = result.out.strip() if words[:2] == ["watermark", "commit"] else digest
        if target:
            Path(target).write_text(result.out)


def test_the_page_of_commands_is_what_make_docs_writes():
    written = runpy.run_path(str(ROOT / "docs/write_commands.py"))["page"]()
    assert (ROOT / "docs/commands.md").read_text() == written
    assert all(f"## audit {name}" in written for name in group.commands)


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    assert all(f"`{name}" in reference for name in nlpaudit.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        other = page.parent / target if target else page
        assert other.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
