"""This module defines `audit compare`."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import show
from nlpaudit.settings import ModelSettings
from nlpaudit.watermark.verification.settings import VerifySettings
from nlpaudit.watermark.weights_result import CANNOT_TELL, DERIVED, IDENTICAL, NOT_DERIVED

EXIT_CODES = {IDENTICAL: 1, DERIVED: 1, NOT_DERIVED: 0, CANNOT_TELL: 4}


@click.command("compare")
@click.argument("model")
@click.argument("suspect")
@options.from_settings(VerifySettings, "base")
@click.option(
    "--graph", metavar="FILE", help="The ONNX file to read, if the suspect's folder holds several."
)
@options.workspace_option
@options.json_option
def command(
    model: str,
    suspect: str,
    base: str | None,
    graph: str | None,
    workspace_dir: str | None,
    as_json: bool,
) -> int:
    """Say whether a suspect's weights are yours, or were made from yours.

    MODEL is yours. The command exits with 1 if SUSPECT was made from it, 0 if it was not, and 4 if
    it cannot tell. It also names the recipient, if SUSPECT is a copy that `audit watermark stamp`
    wrote in this workspace.

    \b
    Example:  audit compare model/ suspect/ --base google-bert/bert-base-cased
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.weights.run import compare

    suspect_settings = ModelSettings(suspect, graph=graph)
    progress = TerminalProgress()
    report = compare(model, suspect_settings, base, workspace=workspace_dir, progress=progress)
    show(report, as_json)
    return EXIT_CODES[report.relation]
