"""This module defines `audit watermark verify` and `check`."""

from pathlib import Path
from typing import Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import show
from nlpaudit.settings import ModelSettings
from nlpaudit.watermark.result import FOUND, NOT_FOUND, TOO_LITTLE_DATA
from nlpaudit.watermark.verification.settings import VerifySettings

EXIT_CODES = {NOT_FOUND: 0, FOUND: 1, TOO_LITTLE_DATA: 4}


@click.command()
@click.argument("suspect", required=False)
@options.from_settings(VerifySettings)
@options.from_settings(
    ModelSettings, "tokenizer", "graph", "label_words", "chat_template", "device", "threads"
)
@options.workspace_option
@options.json_option
def verify(suspect: str | None, workspace_dir: str | None, as_json: bool, **flags: Any) -> int:
    """Test whether a suspect model learnt your marks or your signature.

    Give the suspect as a model, with --url, or with --answers-file. The command exits with 1 if it
    finds a watermark, 0 if it finds none, and 4 if there is too little data to tell.

    \b
    Examples:
      audit watermark verify suspect/
      audit watermark verify suspect/ --evidence bundle.json
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.verification import run as verification

    model = None
    if suspect is not None:
        model = ModelSettings(suspect, **options.take(flags, ModelSettings))
    settings = VerifySettings(**options.take(flags, VerifySettings))
    progress = TerminalProgress()
    report = verification.verify(model, settings, workspace=workspace_dir, progress=progress)
    show(report, as_json)
    return EXIT_CODES[report.verdict]


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--digest", required=True, help="The digest that the owner published beforehand.")
@click.option(
    "--suspect",
    metavar="FOLDER",
    help="Query the suspect's model in this folder, instead of trusting the bundle's replies.",
)
@options.json_option
def check(bundle: Path, digest: str, suspect: str | None, as_json: bool) -> int:
    """Recompute the verdict of a bundle from `audit watermark verify --evidence`.

    This needs no workspace, so a third party can run it.

    \b
    Example:  audit watermark check bundle.json --digest 5d41402a...
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.verification.evidence import check_evidence

    model = ModelSettings(suspect) if suspect else None
    report = check_evidence(bundle, digest, model, TerminalProgress())
    show(report, as_json)
    return EXIT_CODES[report.verdict]
