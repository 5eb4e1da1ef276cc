"""This module defines `audit report`."""

from pathlib import Path

import click

from nlpaudit.checking.settings import CheckSettings
from nlpaudit.cli import config, options
from nlpaudit.cli.text import say
from nlpaudit.errors import InputError

_SUFFIXES = {"html": (".html",), "markdown": (".md", ".markdown"), "sarif": (".sarif",)}


def destination(out: str | None, format: str) -> tuple[Path, str]:
    """Give the report's path and format, from the flags --out and --format."""
    file_name = (out or "").lower().replace(".sarif.json", ".sarif")
    suffix = Path(file_name).suffix
    if suffix in (".pdf", ".docx") or (suffix == ".json" and format != "sarif"):
        raise InputError(
            f"The report is HTML, Markdown or SARIF, not {suffix}. Give --out a name that ends in "
            ".html, .md or .sarif. A browser can print the page as a PDF."
        )
    if not config.was_given("format"):
        for name, suffixes in _SUFFIXES.items():
            if suffix in suffixes:
                format = name
    if not out:
        out = f"audit-report{_SUFFIXES[format][0]}"
    return Path(out).expanduser(), format


@click.command("report")
@options.from_settings(CheckSettings, "out", "format")
@click.option(
    "--include-text",
    cls=config.CommandLineOnly,
    is_flag=True,
    help="Show the text of the adversarial examples, which is made from your data.",
)
@options.workspace_option
def command(out: str | None, format: str, include_text: bool, workspace_dir: str | None) -> None:
    """Write the workspace's results as one page, which starts with the ratings.

    The HTML file needs no network, and holds no customer text unless you give --include-text. The
    Markdown form is a summary for a pull request, and SARIF is for code scanning. `--out -` prints
    the report.

    \b
    Examples:
      audit report
      audit report --out summary.md
    """
    from nlpaudit.checking.report import render_report, write_report

    path, format = destination(out, format)
    content = render_report(workspace_dir, format=format, include_text=include_text)
    if out == "-":
        click.echo(content.encode(), nl=False)
        return
    write_report(path, content)
    say(f"Wrote {path}.", err=True)
