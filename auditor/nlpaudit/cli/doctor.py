"""`audit doctor`."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import print_gated, say
from nlpaudit.model.doctor_result import Diagnosis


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
    if as_json:
        print_gated(report)
    else:
        _draw(report)
    return int(bool(report.findings))


def _draw(report: Diagnosis) -> None:
    say(report.system)
    say(f"CPU: {report.processor}")
    say(f"GPU: {report.gpu or 'none found'}")
    for name, version in report.versions.items():
        say(f"  {name} {version}")
    built = ", ".join(name.removesuffix("ExecutionProvider") for name in report.providers)
    say(f"ONNX Runtime was built for: {built}")
    for own in report.trials:
        figures = f"{own.queries_a_second or 0:7,.0f} a second, error {own.error or 0:.2%}"
        result = "FAILED" if own.error is None else figures
        say(f"  {own.device:9}{own.precision:12}{own.runtime:25}{result}")
        if own.on_the_cpu:
            say(f"    left on the CPU: {own.on_the_cpu}")
    for line in report.findings or ["No problem found."]:
        say(line)
