"""This module defines `audit serve`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.serve.settings import Limits, ServeSettings
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace


@click.command("serve")
@click.argument("model", required=False)
@options.from_settings(ServeSettings)
@options.from_settings(Limits)
@options.from_settings(ModelSettings)
@options.workspace_option
def command(model: str | None, workspace_dir: str | None, **flags: Any) -> None:
    """Serve a model over HTTP, behind the workspace's detector and watermark.

    POST / speaks the Hugging Face Inference API, and POST /predict speaks
    text-embeddings-inference. An embedding model or a reranker also gets the OpenAI and Cohere
    routes. The page /docs describes every route. The log goes to standard error as JSON lines.

    \b
    Examples:
      audit serve model/
      audit serve model/ --upstream http://127.0.0.1:8000
      curl localhost:8080 -d '{"inputs": "A warm, funny film."}'
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.serve.server import serve

    limits = Limits(**options.take(flags, Limits))
    settings = ServeSettings(**options.take(flags, ServeSettings), limits=limits)
    workspace = Workspace.at(workspace_dir, settings.ledger)
    progress = TerminalProgress()
    model_settings = recall.remembered_model(model, flags, workspace, progress)
    serve(model_settings, settings, workspace, progress)
