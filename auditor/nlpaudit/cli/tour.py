"""`audit tour`."""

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
CORPUS, BUDGET, THIEF = "builtin", 2000, scan_thief(long_queries=False)
_DATA, _NOTE = "reviews.csv", ".nlpaudit-tour"
# With these, the staged theft would reach a real ledger, key or workspace.
_OWNERS = (LEDGER_VARIABLE, "AUDIT_WATERMARK_KEY", "AUDIT_WORKSPACE", "AUDIT_CONFIG")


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
    runtime = ["--device", device] * (device != "auto") + ["--threads", str(threads)] * bool(
        threads
    )

    def audit(*words: object, on_model: bool = True) -> None:
        line = [*map(str, words), *(runtime if on_model else [])]
        say(f"$ audit {shlex.join(line)}")
        context.find_root().command.main(line, "audit", standalone_mode=False)

    with _own_folder(folder):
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
        audit("report", "--include-text", on_model=False)
    say(f"Open {folder / 'audit-report.html'} in a browser.")


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=not os.environ.get("NO_COLOR") or None)


def _steal(model: ModelSettings) -> None:
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.protection.tour_theft import stage_theft

    copy = Path("stolen-copy").absolute()
    if copy.exists():
        say("The copy is there from an earlier tour.")
        return
    thief = replace(THIEF, budget=BUDGET)
    played = stage_theft(model, _DATA, thief, CORPUS, copy, TerminalProgress())
    say(f"The customer raised {'an' if played.customer and played.customer.alert else 'no'} alert.")
    query = played.cells[0].alert_after
    say(f"The thief raised {f'an alert at query {query:,}' if query else 'no alert'}.")
    say(f"It fitted a public encoder to the answers, and has {played.quality}: stolen-copy/")


def _reviews() -> Path:
    from nlpaudit.data.builtin_text import builtin_folder

    return builtin_folder() / _DATA


@contextmanager
def _own_folder(folder: Path) -> Iterator[None]:
    in_use = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    if in_use and not (folder / _NOTE).exists():
        raise InputError(f"{folder} holds other files than a tour's. Give a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _NOTE).touch()
    shutil.copyfile(_reviews(), folder / _DATA)
    hidden = {name: os.environ.pop(name) for name in _OWNERS if name in os.environ}
    try:
        with chdir(folder):
            yield
    finally:
        os.environ.update(hidden)
