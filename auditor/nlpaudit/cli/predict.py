"""This module defines `audit predict`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import print_json
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.types.tags import STRATEGIES


@click.command("predict")
@click.argument("model")
@click.argument("file")
@click.option(
    "--aggregation-strategy",
    type=click.Choice(STRATEGIES),
    help="How a token classifier's tokens are grouped into entities, as in the transformers "
    "pipeline. The default is simple.",
)
@options.model_options
@options.precision_option
@options.from_settings(ServeSettings, "normalize", "flagged")
@options.column_options
@options.workspace_option
def command(model: str, file: str, normalize: bool, flagged: tuple[str, ...], **flags: Any) -> None:
    """Print the model's answers, as one JSON line for each row.

    FILE is CSV, TSV, JSON, JSON Lines, Parquet, Arrow, SQuAD JSON or plain lines of text. If a row
    of a log holds a batch, each of its queries gets a line. If FILE has labels, the accuracy goes
    to standard error.

    \b
    Example:  audit predict model/ dev.tsv > answers.jsonl
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.commands.predict import predict
    from nlpaudit.tasks.heads import kind_of

    settings = ModelSettings(model, **options.take(flags, ModelSettings))
    data = DataSettings(file, **options.take(flags, DataSettings))
    answers = predict(
        settings, data, normalize=normalize, flagged=flagged, progress=TerminalProgress()
    )
    recall.remember(flags["workspace_dir"], settings, None)
    strategy = flags["aggregation_strategy"]
    first_answer = next(answer for answer in answers if answer)
    columns = kind_of(first_answer).to_print(first_answer, strategy)
    # A row with no text keeps its line, so that line N is always row N.
    blank_line = dict.fromkeys(columns) | {"skipped": "no text"}
    lines = []
    for answer in answers:
        if answer:
            lines.append(kind_of(answer).to_print(answer, strategy))
        else:
            lines.append(blank_line)
    for line in lines:
        print_json(line, indent=None)
