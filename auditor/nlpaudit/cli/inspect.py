"""This module defines `audit inspect`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import show
from nlpaudit.settings import ModelSettings


@click.command("inspect")
@click.argument("model")
@options.data_option("Also try the model on a sample of these rows.")
@options.model_options
@options.precision_option
@options.column_options
@options.workspace_option
@options.json_option
def command(model: str, data: str | None, as_json: bool, **flags: Any) -> None:
    """Check that a model loads correctly, and show what it is.

    MODEL is a folder, a Hugging Face id, or FILE.py:FUNCTION.

    \b
    Example:  audit inspect model/ --data dev.csv
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.commands.inspect import inspect

    model_settings = ModelSettings(model, **options.take(flags, ModelSettings))
    data_settings = options.data_settings(data, flags)
    report = inspect(model_settings, data_settings, progress=TerminalProgress())
    # Later commands can then leave out MODEL and --data.
    recall.remember(flags["workspace_dir"], model_settings, data_settings)
    show(report, as_json)
