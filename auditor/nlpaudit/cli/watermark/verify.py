"""`audit watermark verify` and `check`."""

from pathlib import Path
from typing import Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import show
from nlpaudit.settings import ModelSettings
from nlpaudit.watermark.result import FOUND, NOT_FOUND, TOO_LITTLE_DATA, Verification

EXIT_CODES = {NOT_FOUND: 0, FOUND: 1, TOO_LITTLE_DATA: 4}


@click.command()
@click.argument("suspect", required=False)
@click.option("--url", help="The suspect's endpoint. Its token: $AUDIT_SUSPECT_TOKEN.")
@click.option("--url-model", metavar="NAME", help="The model to ask an OpenAI or Cohere API for.")
@click.option("--send-customer-text", is_flag=True, help="Consent to send the probes to --url.")
@click.option("--rate-limit", type=float, help="Requests a second to --url. Default: 2.")
@click.option("--timeout", type=float, help="Seconds for each request. Default: 30.")
@click.option("--answers-file", metavar="FILE", help="Replies to `audit watermark probes`.")
@options.account_option
@click.option("--alpha", type=float, help="Chance of a false accusation. Default: 1e-6.")
@click.option("--labels-only/--no-labels-only", help="Ignore the suspect's scores.")
@click.option("--evidence", metavar="FILE", help="Write a bundle that a third party can check.")
@options.commitment_option
@options.scheme_option
@options.whole_history_option
@options.base_option
@click.option("--tokenizer", metavar="MODEL", help="For a folder that has no tokenizer.")
@click.option("--graph", metavar="FILE", help="Run this ONNX graph of the folder.")
@options.runtime_options
@options.workspace_option
@options.ledger_option
@options.json_option
def verify(suspect: str | None, workspace: str | None, as_json: bool, **flags: Any) -> int:
    """Test whether a suspect model learnt your marks or your score signature.

    Exits 1 if it did, 0 if none were found, and 4 if there is too little data to tell.

    \b
    Examples:
      audit watermark verify suspect/
      audit watermark verify suspect/ --evidence bundle.json
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.verification import run as verification

    model = (
        None if suspect is None else ModelSettings(suspect, **options.take(flags, ModelSettings))
    )
    settings = verification.VerifySettings(**options.take(flags, verification.VerifySettings))
    return _show(
        verification.verify(model, settings, workspace=workspace, progress=TerminalProgress()),
        as_json,
    )


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--digest", required=True, help="The digest that the owner published beforehand.")
@click.option("--suspect", metavar="FOLDER", help="Ask the suspect again, trusting no reply.")
@options.json_option
def check(bundle: Path, digest: str, suspect: str | None, as_json: bool) -> int:
    """Recompute the verdict of an evidence bundle. Needs no workspace.

    \b
    Example:  audit watermark check bundle.json --digest 5d41402a...
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.verification.evidence import check_evidence

    model = ModelSettings(suspect) if suspect else None
    return _show(check_evidence(bundle, digest, model, TerminalProgress()), as_json)


def _show(report: Verification, as_json: bool) -> int:
    show(report, as_json)
    return EXIT_CODES[report.verdict]
