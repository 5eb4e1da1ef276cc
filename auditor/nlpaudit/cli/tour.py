"""This module defines `audit tour`."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import say
from nlpaudit.errors import InputError
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import LEDGER_VARIABLE
from nlpaudit.thieves.thief import E5, scan_thief

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SCAN = ("--budget", "250,500,1000", "--attack", "in-domain,wiki", "--method", "probe")
PROTECT = ("--budget", "1000", "--keys", "3", "--student", E5)
CORPUS = "builtin"
BUDGET = 2000
"""The staged thief sends this many queries, which trades the copy's quality for a short tour."""
THIEF = scan_thief(long_queries=False)
_DATA = "reviews.csv"
_MARKER_FILE = ".nlpaudit-tour"
"""This file marks a folder as one that a tour made, and that another tour may write in."""
_HIDDEN_VARIABLES = (LEDGER_VARIABLE, "AUDIT_WATERMARK_KEY", "AUDIT_WORKSPACE", "AUDIT_CONFIG")
"""The tour unsets these, or its staged theft would reach a real ledger, key or workspace."""


@click.command("tour")
@click.argument("folder", default="audit-tour", type=click.Path(path_type=Path))
@options.runtime_options
@click.pass_context
def command(context: click.Context, folder: Path, device: str, threads: int | None) -> None:
    """Show every step of an audit on a public model.

    The tour scans the SST-2 DistilBERT, trains a detector, protects the model, stages a theft,
    traces the copy and writes the report. It works inside FOLDER, and takes under 10 minutes on 2
    cores.

    \b
    Example:  audit tour
    """
    runtime_flags = []
    if device != "auto":
        runtime_flags += ["--device", device]
    if threads:
        runtime_flags += ["--threads", str(threads)]

    def audit(*words: object, runs_a_model: bool = True) -> None:
        """Print a command as the user would type it, and run it."""
        line = [str(word) for word in words]
        if runs_a_model:
            line += runtime_flags
        say(f"$ audit {shlex.join(line)}")
        context.find_root().command.main(line, "audit", standalone_mode=False)

    with _inside_tour_folder(folder):
        say("This tour is scaled down to be quick. It has 240 example reviews as real")
        say("traffic, small budgets, the plain thieves and the small built-in corpus.")
        _step("1. How cheaply can the model be copied?")
        audit("scan", MODEL, "--data", _DATA, "--corpus", CORPUS, *SCAN)
        _step("2. Can a thief be spotted?")
        audit("train-detector", "--corpus", CORPUS, "--false-alarms", 0.02)
        _step("3. Protect it, and see which thefts would be traced")
        audit("protect", "--corpus", CORPUS, *PROTECT)
        _step(f"4. A customer sends the reviews, and a thief {BUDGET:,} nonsense queries")
        _steal(ModelSettings(MODEL, device=device, threads=threads))
        _step("5. Was that model taken from ours?")
        audit("watermark", "verify", "stolen-copy")
        _step("6. Does the stolen copy help to fool the model?")
        audit("robustness", "--via", "stolen-copy")
        _step("7. The report")
        audit("report", "--include-text", runs_a_model=False)
    say(f"Open {folder / 'audit-report.html'} in a browser.")


def _step(title: str) -> None:
    # click writes an escape code for bold=False too, and none only for None.
    bold = None if os.environ.get("NO_COLOR") else True
    click.secho(f"\n{title}", bold=bold)


def _steal(model: ModelSettings) -> None:
    """Send a customer's and a thief's queries through the guard, and save the thief's copy."""
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.protection.tour_theft import stage_theft

    copy = Path("stolen-copy").absolute()
    if copy.exists():
        say("The copy is there from an earlier tour.")
        return
    thief = replace(THIEF, budget=BUDGET)
    played = stage_theft(model, _DATA, thief, CORPUS, copy, TerminalProgress())
    if played.customer and played.customer.alert:
        say("The customer raised an alert.")
    else:
        say("The customer raised no alert.")
    alert_after = played.cells[0].alert_after
    if alert_after:
        say(f"The thief raised an alert at query {alert_after:,}.")
    else:
        say("The thief raised no alert.")
    say(f"It trained a copy on the answers. The copy has {played.quality}, and is in stolen-copy/.")


def _reviews() -> Path:
    from nlpaudit.data.builtin_text import builtin_folder

    return builtin_folder() / _DATA


@contextmanager
def _inside_tour_folder(folder: Path) -> Iterator[None]:
    """Work in a new folder or an earlier tour's, cut off from the user's real settings."""
    in_use = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    if in_use and not (folder / _MARKER_FILE).exists():
        raise InputError(f"{folder} holds other files than a tour's. Give a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER_FILE).touch()
    shutil.copyfile(_reviews(), folder / _DATA)
    hidden = {name: os.environ.pop(name) for name in _HIDDEN_VARIABLES if name in os.environ}
    try:
        with chdir(folder):
            yield
    finally:
        os.environ.update(hidden)
