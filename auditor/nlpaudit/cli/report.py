"""`audit report`."""

from pathlib import Path

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import say
from nlpaudit.errors import InputError
from nlpaudit.settings import FORMATS


@click.command("report")
@click.option("--out", metavar="FILE", help="Default: audit-report.html. '-' prints it.")
@click.option("--format", type=click.Choice(FORMATS), help="Default: by the name of --out.")
@click.option("--include-text", is_flag=True, help="Show the text of adversarial examples.")
@options.workspace_option
def command(out: str | None, format: str | None, include_text: bool, workspace: str | None) -> None:
    """Write the workspace's results as one page.

    The HTML file needs no network, and holds no customer text unless you ask. The Markdown is a
    summary for a pull request.

    \b
    Examples:
      audit report
      audit report --out summary.md
    """
    from nlpaudit.workflows.reporting.run import render_report, write_report

    suffix = Path(out or "").suffix.lower()
    if suffix in (".pdf", ".docx", ".json"):
        raise InputError(
            f"The report is HTML or Markdown, not {suffix}. Give --out a name that ends in .html "
            "or .md. A browser can print the page as a PDF."
        )
    format = format or ("markdown" if suffix in (".md", ".markdown") else "html")
    content = render_report(workspace, format=format, include_text=include_text)
    if out == "-":
        click.echo(content.encode(), nl=False)
        return
    path = Path(out or f"audit-report.{'html' if format == 'html' else 'md'}").expanduser()
    write_report(path, content)
    say(f"Wrote {path}.", err=True)
