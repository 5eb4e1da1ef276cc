"""`audit report`."""

from pathlib import Path

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import say
from nlpaudit.errors import InputError
from nlpaudit.settings import FORMATS

_SUFFIXES = {"html": (".html",), "markdown": (".md", ".markdown"), "sarif": (".sarif",)}
output_options = options.combine(
    click.option("--out", metavar="FILE", help="The report. Default: audit-report.html."),
    click.option("--format", type=click.Choice(FORMATS), help="Default: by the name of --out."),
)


def destination(out: str | None, format: str | None) -> tuple[Path, str]:
    suffix = Path((out or "").lower().replace(".sarif.json", ".sarif")).suffix
    if suffix in (".pdf", ".docx") or (suffix == ".json" and format != "sarif"):
        raise InputError(
            f"The report is HTML, Markdown or SARIF, not {suffix}. Give --out a name that ends in "
            ".html, .md or .sarif. A browser can print the page as a PDF."
        )
    format = format or next((name for name, own in _SUFFIXES.items() if suffix in own), "html")
    return Path(out or f"audit-report{_SUFFIXES[format][0]}").expanduser(), format


@click.command("report")
@output_options
@click.option("--include-text", is_flag=True, help="Show the text of adversarial examples.")
@options.workspace_option
def command(out: str | None, format: str | None, include_text: bool, workspace: str | None) -> None:
    """Write the workspace's results as one page, which opens with a decision.

    The HTML file needs no network, and holds no customer text unless you ask. The Markdown is a
    summary for a pull request, and SARIF is for code scanning. `--out -` prints it.

    \b
    Examples:
      audit report
      audit report --out summary.md
    """
    from nlpaudit.checking.report import render_report, write_report

    path, format = destination(out, format)
    content = render_report(workspace, format=format, include_text=include_text)
    if out == "-":
        click.echo(content.encode(), nl=False)
        return
    write_report(path, content)
    say(f"Wrote {path}.", err=True)
