import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import pytest

import tiny
from nlpaudit.cli import options
from nlpaudit.cli.config import config_option
from nlpaudit.cli.main import audit as group
from nlpaudit.flags import Settings, setting


def commands(command=group, path=()):
    if not isinstance(command, click.Group):
        return [path]
    return [p for name, inner in command.commands.items() for p in commands(inner, (*path, name))]


@pytest.mark.parametrize("path", commands(), ids=" ".join)
def test_every_help_has_an_example_and_fits_80_columns(audit, path):
    shown = audit(*path, "--help").out
    assert f"audit {' '.join(path)}" in shown.partition("Example")[2]
    assert max(map(len, shown.splitlines())) <= 80


def test_flags_override_a_table_which_overrides_the_top(audit, victim, reviews, corpus, student):
    Path("audit.toml").write_text(
        f"model = '{victim}'\ndata = '{reviews}'\ncorpus = 'builtin'\n"
        f"[scan]\ncorpus = '{corpus}'\nattack = ['wiki']\nbudget = [50, 100]\n"
        f"student = '{student}'\nrebalance = false\njson = true\nfail-above = 0\n"
        "[watermark.plan]\nbudget = 7\n"
    )
    result = audit("scan", "--budget", 80)
    assert result.code == 1
    assert [(run["attack"], run["budget"]) for run in result.json["runs"]] == [("wiki", 80)]
    assert (result.json["corpus"]["name"], result.json["settings"]["rebalance"]) == (
        corpus.name,
        False,
    )
    assert "audit.toml" in result.err
    assert audit("watermark", "plan", "--json").json["budget"] == 7
    assert audit("watermark", "plan", "--json", "--config", "none").json["budget"] != 7


def test_a_files_corpus_does_not_stand_in_the_way_of_recalibration(audit, detector, victim):
    Path("audit.toml").write_text("corpus = 'builtin'\n[train-detector]\nfeatures = 'logits'\n")
    Path("new.txt").write_text("\n".join(tiny.customer_sentences(600, seed=3)))
    command = "train-detector", victim, "--recalibrate", "--data", "new.txt"
    assert audit(*command).code == 0
    assert "fits nothing" in audit(*command, "--corpus", "builtin").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[scan]\nfail_above = 0.5", "Did you mean fail-above?"),
        ("[scna]\nlimit = 5", "Did you mean scan?"),
        ("limit = 5", "unknown key 'limit' at the top"),
        ("[watermark.verify]\nsend-customer-text = true", "each time"),
        ("[watermark.forget]\nolder-than = 30", "each time"),
        ("[watermark.plan]\njson = 'no'", "is a switch"),
        ("[watermark.plan]\nbudget = 2.5", "not a valid integer"),
        ("[watermark.plan]\nbudget = [1]", "cannot be"),
        ("[scan\n", "line 1"),
    ],
)
def test_a_mistake_in_the_settings_is_refused(audit, content, message):
    Path("own.toml").write_text(content, encoding="utf-8-sig")
    result = audit("watermark", "plan", "--config", "own.toml")
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("scan", "config"),
        ("report", "include-text"),
        ("protect", "shadow"),
        ("detector.clear", "all"),
        ("watermark.init", "shadow"),
        ("watermark.on", "shadow"),
        ("watermark.set", "clear"),
        ("watermark.forget", "account"),
        ("watermark.lookup", "account"),
        ("watermark.probes", "account"),
        ("watermark.verify", "account"),
    ],
)
def test_a_file_cannot_disclose_erase_or_switch_off(audit, table, key):
    Path("audit.toml").write_text(f"[{table}]\n{key} = true")
    result = audit("watermark", "plan")
    assert (result.code, f"Give --{key} each time" in result.err) == (2, True), result.err


def test_a_new_setting_says_itself_that_no_file_may_set_it(audit, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class SweepSettings(Settings):
        depth: int = setting("How deep to sweep.", 1)
        shred: bool = setting("Erase what is found.", False, command_line_only=True)

    @click.command("sweep", params=[config_option()])
    @options.from_settings(SweepSettings)
    def sweep(depth, shred):
        click.echo(f"{depth} {shred}")

    monkeypatch.setitem(group.commands, "sweep", sweep)
    Path("audit.toml").write_text("[sweep]\ndepth = 3")
    assert audit("sweep", "--shred").out == "3 True\n"
    Path("audit.toml").write_text("[sweep]\nshred = true")
    assert "Give --shred each time" in audit("sweep").err


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("audit watermark ver", "plain,verify"),
        ("audit scan --fail", "plain,--fail-above"),
        ("audit scan --preset th", "plain,thorough"),
        ("audit scan --data d", "file,d"),
        ("audit scan m", "file,m"),
    ],
)
def test_a_shell_gets_completions(audit, monkeypatch, words, offered):
    assert "_AUDIT_COMPLETE" in audit("completion", "bash").out
    monkeypatch.setenv("_AUDIT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", words)
    monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
    assert audit().out.split() == [offered]


def test_the_kill_switch_follows_the_environment_and_survives_a_typo(audit, monkeypatch):
    monkeypatch.setenv("AUDIT_WORKSPACE", "live")
    audit("watermark", "init")
    Path("audit.toml").write_text("workspace = 'trial'\n[scan]\nbugdet = 5")
    assert audit("watermark", "off").code == 0
    assert audit("watermark", "status", "--json", "--config", "none").json["mode"] == "off"


@pytest.mark.integration
def test_two_commands_at_once_leave_a_whole_workspace(audit, victim, reviews, corpus, student):
    scan = ["scan", victim, "--data", reviews, "--corpus", corpus, "--student", student]
    scan += ["--attack", "wiki", "--budget", "300", "--json"]
    start = [sys.executable, "-m", "nlpaudit", *map(str, scan)]
    cold = os.environ | {"AUDIT_CACHE": str(Path("cache").absolute())}
    both = [subprocess.Popen(start, stdout=subprocess.PIPE, env=cold) for _ in range(2)]
    outputs = [child.communicate()[0] for child in both]
    assert [child.returncode for child in both] == [0, 0]
    assert outputs[0] == outputs[1]
    assert audit("report").code == 0
    assert not list(Path().rglob(".draft-*"))


def test_a_flag_turns_off_a_switch_from_the_file(audit, victim):
    Path("audit.toml").write_text("[inspect]\njson = true\n")
    assert audit("inspect", victim).json["command"] == "inspect"
    assert "schema_version" not in audit("inspect", victim, "--no-json").out
