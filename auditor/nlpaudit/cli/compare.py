"""`audit compare`."""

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
    "--graph", metavar="FILE", help="Read this ONNX graph, out of those in the suspect's folder."
)
@options.workspace_option
@options.json_option
def command(
    model: str,
    suspect: str,
    base: str | None,
    graph: str | None,
    workspace: str | None,
    as_json: bool,
) -> int:
    """Say whether a suspect's weights are yours, or were made from yours.

    It exits with 1 if they were, 0 if they were not, and 4 if it cannot tell. It also looks for
    every stamp that `audit watermark stamp` has put on MODEL in this workspace.

    \b
    Example:  audit compare model/ suspect/ --base google-bert/bert-base-cased
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.weights.run import compare

    theirs, progress = ModelSettings(suspect, graph=graph), TerminalProgress()
    report = compare(model, theirs, base, workspace=workspace, progress=progress)
    show(report, as_json)
    return EXIT_CODES[report.relation]
