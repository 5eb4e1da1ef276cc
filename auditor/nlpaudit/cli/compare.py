"""`audit compare`."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import print_json
from nlpaudit.settings import ModelSettings
from nlpaudit.watermark.weights_result import CANNOT_TELL, DERIVED, IDENTICAL, NOT_DERIVED

EXIT_CODES = {IDENTICAL: 1, DERIVED: 1, NOT_DERIVED: 0, CANNOT_TELL: 4}


@click.command("compare")
@click.argument("model")
@click.argument("suspect")
@options.base_option
@click.option("--graph", metavar="FILE", help="Read this ONNX graph of the suspect's folder.")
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
    """Say whether a suspect's weights are yours, or were made from them.

    Exits 1 if so, 0 if not, and 4 if it cannot tell. It also tests every stamp that this workspace
    has put on MODEL.

    \b
    Example:  audit compare model/ suspect/ --base google-bert/bert-base-cased
    """
    from nlpaudit.cli import terminal
    from nlpaudit.watermark.weights.run import compare

    theirs, progress = ModelSettings(suspect, graph=graph), terminal.TerminalProgress()
    report = compare(model, theirs, base, workspace=workspace, progress=progress)
    if as_json:
        print_json(report.to_json())
    else:
        shares = {
            "Your neurons found": report.neurons_found,
            "Your change kept": report.change_kept,
            "Your run's own part of it": report.own_change_kept,
        }
        rows = [(name, f"{share:.0%}") for name, share in shares.items() if share is not None]
        rows += [("Stamp", f"{s.recipient}: p = {s.p_value:.2g}") for s in report.stamps[:5]]
        out = terminal.console()
        out.print(terminal.plain(report.headline, "bold"))
        out.print(terminal.facts([("Relation", report.relation), *rows]))
    return EXIT_CODES[report.relation]
