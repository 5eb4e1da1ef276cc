"""`audit doctor`."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import show


@click.command("doctor")
@options.json_option
def command(as_json: bool) -> int:
    """Check this machine, and print a block to paste into a bug report.

    It runs a small random model on each device and precision, against fp32 on the CPU. It needs
    no download, and exits 1 if something fails.

    \b
    Example:  audit doctor
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.doctor import diagnose

    report = diagnose(TerminalProgress())
    show(report, as_json)
    return int(bool(report.findings))
