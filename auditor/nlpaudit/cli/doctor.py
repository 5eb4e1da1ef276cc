"""This module defines `audit doctor`."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import show


@click.command("doctor")
@options.json_option
def command(as_json: bool) -> int:
    """Check that this machine runs models correctly, and print the details for a bug report.

    It runs a small random model on each device and in each precision, and compares the results with
    fp32 on the CPU. It downloads nothing, and exits with 1 if something fails.

    \b
    Example:  audit doctor
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.commands.doctor import diagnose

    report = diagnose(TerminalProgress())
    show(report, as_json)
    return 1 if report.findings else 0
