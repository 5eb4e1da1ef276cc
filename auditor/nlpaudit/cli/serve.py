"""`audit serve`."""

from dataclasses import replace
from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.serve.settings import ROOT_DIALECTS, UPSTREAM_DIALECTS, Limits, ServeSettings
from nlpaudit.settings import ACTIONS
from nlpaudit.storage.workspace import Workspace


@click.command("serve")
@click.argument("model", required=False)
@click.option("--host", help="Default: 127.0.0.1. Any other needs `audit keys add` first.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8080. 0 takes a free one.")
@click.option("--on-flag", type=click.Choice(ACTIONS), help="Default: the detector's policy.")
@click.option(
    "--root-dialect",
    type=click.Choice(ROOT_DIALECTS),
    help="What POST / speaks. Default: hugging-face. tei makes it the same as /predict.",
)
@options.ledger_option
@click.option("--account-header", metavar="NAME", help="Trust a gateway to name accounts in it.")
@click.option("--rate-limit", type=click.IntRange(1), help="Queries a minute for each account.")
@options.quota_options
@click.option(
    "--require-defences/--no-require-defences", help="Never answer without both defences."
)
@click.option("--upstream", metavar="URL", help="Guard your own server, and do not run the model.")
@click.option(
    "--upstream-dialect", type=click.Choice(UPSTREAM_DIALECTS), help="Default: found out."
)
@click.option("--upstream-model", metavar="NAME", help="Its name there. Default: the first listed.")
@click.option(
    "--upstream-timeout", type=float, metavar="SECONDS", help="For a request. Default: 30."
)
@click.option("--max-body-bytes", type=int, help="Default: 1000000.")
@click.option("--max-batch", type=int, help="Inputs in a request. Default: 128.")
@click.option("--max-text-chars", type=int, help="Default: 100000.")
@click.option("--max-windows", type=int, help="For one question's context. Default: 16.")
@click.option("--max-requests", type=int, help="In progress at once. Default: 256.")
@click.option("--max-queue-tokens", type=int, help="Default: 8192, and 262144 on a GPU.")
@options.model_options
@options.precision_option
@click.option("--tensorrt/--no-tensorrt", help="Run on TensorRT, or fail.")
@options.workspace_option
def command(model: str | None, workspace: str | None, **flags: Any) -> None:
    """Serve a model over HTTP, behind the workspace's detector and watermark.

    POST / speaks the Hugging Face Inference API, and POST /predict text-embeddings-inference.
    Embedding models and rerankers also speak OpenAI and Cohere. /docs describes them all. The log
    is JSON lines on standard error.

    \b
    Examples:
      audit serve model/
      audit serve model/ --upstream http://127.0.0.1:8000
      curl localhost:8080 -d '{"inputs": "A warm, funny film."}'
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.serve.server import serve

    limits = Limits(**options.take(flags, Limits))
    settings = replace(ServeSettings(**options.take(flags, ServeSettings)), limits=limits)
    space, progress = Workspace.at(workspace, settings.ledger), TerminalProgress()
    subject, _ = recall.remembered_inputs(model, "none", flags, space, progress)
    serve(subject, settings, space, progress)
