"""The manual is true: its commands run as written, on tiny models, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from itertools import pairwise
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
    r"^(serve|tour|check|doctor)|fastest|--ray|--preset thorough|t5/|distilbert/|MiniLM"
    r"|^keys join postgresql:"
)

# A pattern that each command must print, given the files of `manual_files`. An entry for a command
# with a flag, such as "keys quota --vet", goes before the entry for the command.
EXPECTED_OUTPUT = {
    "compare": r"Relation not_derived",
    "detect": r"Flagged \d\.\d% .* of 300 queries",
    "detector accept": r"Accepted",
    "detector block": r"1 account\(s\) blocked",
    "detector clear": r"Cleared",
    "detector set --scope": r"Saved: decoy, for every query of an account under alert",
    "detector set": r"Saved: log",
    "detector show": r"'acme'.* 1 distinct quer",
    "detector status": r"0 of 1 account\(s\) under alert",
    "detector throttle": r"1 account\(s\) throttled to 10 a minute",
    "drill": r"Verdict Result ─+ (scan|wiki) \d+\.\d%",
    "export": r"fingerprint [0-9a-f]{64}",
    "inspect": r"Labels bad, good .* Accuracy 100\.0% \S+ on 120 rows",
    "keys add": r"^nla_[\w-]{43} ",
    "keys join --dry-run": r"Nothing was changed.* the fleet has 0",
    "keys join": r"Joined \S+accounts as '(sentiment|answers)'",
    "keys leave": r"Left the fleet",
    "keys list": r"globex customer .* This model is 'answers'",
    "keys quota --dry-run": r"quota is \d+ queries.* Nothing was changed",
    "keys quota --vet": r"Saved",
    "keys quota": r"quota is \d+ queries.* Saved",
    "keys revoke": r"Revoked [1-9] key",
    "predict --normalize": r"add --flagged LABEL\. On 120 labelled rows: accuracy 100",
    "predict": r'^(\{"label": "(bad|good)"[^}]*\}\} ){120}On 120 labelled rows: accuracy 100',
    "privacy": r"cannot rule out a leak.* loss threshold scores",
    "protect": r"Of [1-9] thieves who get a working copy, the watermark traces \d",
    "report": r"Wrote (audit-report\.html|summary\.md)",
    "robustness --flagged": r"Flagged texts that pass .* fullwidth 10 \d+\.\d% \S+ 0\.0%",
    "robustness --export": r"Wrote \d+ adversarial examples",
    "robustness hardened/": r"leet 10 .* spacing 10 ",
    "robustness --attack": r"addsent 100\.0%",
    "robustness --via": r"crafted on copy/.* wordswap 100\.0%",
    "robustness": r"(wordswap|addonesent) 100\.0%",
    "scan --baseline": r"Corpus builtin",
    "scan --json": r'^\{ "schema_version": \d+, "command": "scan"',
    "scan --target": r"cheapest theft to reach 90% takes 200 queries",
    "scan": r"Scored on (120|300) rows .* wiki( \*)? 200 \$0\.19 \d+\.\d%",
    "train-detector": r"flags (9\d|100)\.\d% of WIKI",
    "watermark backup": r"Wrote audit-backup\.sqlite",
    "watermark check": r"Too little data.* Commitment [0-9a-f]{64}",
    "watermark commit": r"^[0-9a-f]{64} ",
    "watermark init": r"1 in 200 queries",
    "watermark off": r"Watermark off",
    "watermark on": r"Watermark on",
    "watermark plan": r"5\.00%, a thief who sends 20,000 queries takes about 1,000 marks",
    "watermark restore": r"The ledger holds \d+ record",
    "watermark rotate": r"key [0-9a-f]{12}, at a rate of 5\.000%",
    "watermark stamp": r"Wrote for-acme",
    "watermark status": r"shadow, with marks at 5\.000%",
    "watermark verify": r"Too little data.* weights are unrelated to yours",
}
FLAGS_THAT_NAME_AN_OUTPUT = ("--out", "--keep-copy", "--evidence", "--export-candidates")


def documented_commands():
    """List each distinct `audit` command of the manual, in the order of first appearance."""
    commands = []
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            for line in re.split(r"\n|&&", block):
                if line.strip().startswith("audit "):
                    words = shlex.split(line, comments=True)[1:]
                    commands.append(shlex.join(words).replace("'>'", ">"))
    return list(dict.fromkeys(commands))


def split_redirection(command):
    """Return a command's arguments, and the file after its `>`, which is empty if it has none."""
    arguments, _, output_file = command.partition(" > ")
    return shlex.split(arguments), output_file


def expected_output(arguments):
    """Return the first pattern of EXPECTED_OUTPUT whose command and flag are in the arguments."""
    for entry, pattern in EXPECTED_OUTPUT.items():
        entry_words = entry.split()
        if entry_words[0] == arguments[0] and set(entry_words) <= set(arguments):
            return pattern
    pytest.fail(f"Say in EXPECTED_OUTPUT what `audit {shlex.join(arguments)}` must print.")


def expected_exit_codes(arguments):
    if arguments[:2] in (["watermark", "verify"], ["watermark", "check"]):
        return {4}  # One query has been served, which is too few for a verdict.
    if arguments[0] == "privacy":
        return {4}  # These files are too small to rule out a leak.
    if "--fail-above" in arguments or "--baseline" in arguments:
        return {0, 1, 4}  # A gate may pass, fail or be unable to tell.
    return {0}


@pytest.fixture
def manual_files(victim, victim_again, qa_victim, student, corpus, reviews):
    """Write the files that the manual names, and settings that keep its commands small."""
    shutil.copytree(victim, "model")
    shutil.copytree(victim_again, "suspect")
    shutil.copytree(qa_victim, "qa-model")
    shutil.copytree(victim, "hardened")
    Path("sentiment").mkdir()
    Path("answers").mkdir()
    shutil.copy(reviews, "dev.csv")
    shutil.copy(reviews, "train.csv")
    shutil.copy(reviews, "real-queries.csv")
    for name, seed in (("train", 20), ("held-out", 21)):
        rows = [f"{text},{tiny.mood(text)}\n" for text in tiny.sentences(70, seed)]
        Path(f"{name}.csv").write_text("text,label\n" + "".join(rows))
    for name in ("log", "last-week", "last-month"):
        texts = tiny.customer_sentences(300, seed=len(name))
        tiny.write_rows(Path(f"{name}.jsonl"), [{"text": text} for text in texts])
    questions = [
        {"question": "What did Ann cross?", "context": row["context"]} for row in tiny.qa_rows(3)
    ]
    tiny.write_rows(Path("squad.json"), questions)
    Path("audit.toml").write_text(f"""
        corpus = '{corpus}'

        [scan]
        student = '{student}'
        budget = 200
        attack = 'wiki'

        [drill]
        student = '{student}'
        budget = 100
        epochs = 1
        thief = 'wiki'
        limit = 40
        defence = 'marks'

        [robustness]
        language-model = 'none'
        limit = 10

        [privacy]
        student = '{student}'

        [protect]
        student = '{student}'
        budget = 100
        keys = 1
    """)


@pytest.fixture
def one_customer(audit, detector):
    """Give the workspace a detector, a watermark, and one query from the account acme."""
    audit("watermark", "init", "--rate", 0.05)
    answer = nlpaudit.Label("good", {"bad": 0.1, "good": 0.9})
    with nlpaudit.Guard(text_only=True) as guard:
        guard.protect([nlpaudit.Query("A fine film.")], None, [answer], account="acme")


def test_every_command_parses():
    for command_line in documented_commands():
        arguments, _ = split_redirection(command_line)
        context = click.Context(group, info_name="audit")
        command = group
        while isinstance(command, click.Group):
            name, command, arguments = command.resolve_command(context, arguments)
        assert not command.make_context(name, arguments, context).args, command_line


def test_the_commands_run_in_order_in_one_workspace(manual_files, one_customer, audit):
    digest = ""
    for command in documented_commands():
        if PARSED_ONLY.search(command):
            continue
        arguments, output_file = split_redirection(command.replace("DIGEST", digest))
        if command.startswith("watermark init"):
            arguments += ["--workspace", "without-a-watermark"]

        result = audit(*arguments)

        printed = " ".join(f"{result.out} {result.err}".split())
        assert result.code in expected_exit_codes(arguments), (command, printed)
        assert re.search(expected_output(arguments), printed), (command, printed)
        for flag, value in pairwise(arguments):
            if flag in FLAGS_THAT_NAME_AN_OUTPUT:
                assert Path(value).exists(), command

        if output_file:
            Path(output_file).write_text(result.out)
        if command == "watermark commit":
            digest = result.out.strip()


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
