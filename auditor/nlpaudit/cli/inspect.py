"""`audit inspect`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import print_json
from nlpaudit.model.inspection_result import Inspection
from nlpaudit.settings import ModelSettings


@click.command("inspect")
@click.argument("model")
@click.option("--data", metavar="FILE", help="Also try the model on a sample of these rows.")
@options.model_options
@options.precision_option
@options.column_options
@options.workspace_option
@options.json_option
def command(model: str, data: str | None, as_json: bool, **flags: Any) -> None:
    """Check that a model loads right, and show what it is.

    MODEL is a folder, a Hugging Face id, or FILE.py:FUNCTION.

    \b
    Example:  audit inspect model/ --data dev.csv
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.inspection import inspect

    settings = ModelSettings(model, **options.take(flags, ModelSettings))
    source = options.data_settings(data, flags)
    report = inspect(settings, source, progress=TerminalProgress())
    recall.remember(flags["workspace"], settings, source)
    if as_json:
        print_json(report.to_json())
    else:
        _draw(report)


def _draw(report: Inspection) -> None:
    from nlpaudit.cli import terminal

    out = terminal.console()
    rows = [
        ("Model", report.model),
        ("Revision", report.revision),
        ("Architecture", report.architecture),
        ("Task", report.task + (', may say "no answer"' if report.no_answer else "")),
        ("Head", report.head.replace("_", " ")),
        ("Labels", ", ".join(report.labels)),
        ("Longest input", report.max_tokens and f"{report.max_tokens} tokens"),
        ("Runs on", report.runtime + (", attention fused" if report.fused_attention else "")),
        ("Gives", "logits and last-layer features" if report.features else "scores only"),
        ("Fingerprint", report.fingerprint[:16]),
        (
            report.metric.capitalize(),
            report.accuracy and f"{report.accuracy} on {report.accuracy.n} rows",
        ),
    ]
    out.print(terminal.facts((name, value) for name, value in rows if value))
    out.print()
    samples = [(" | ".join(sample.query), sample.summary) for sample in report.samples]
    out.print(terminal.table("", ["Sample query", "Answer"], samples))
    terminal.section(out, "Problems", report.problems, "bold red")
    if not report.problems:
        out.print("\nNo problems found.")
