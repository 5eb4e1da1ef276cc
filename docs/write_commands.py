"""This script writes commands.md from each command's --help.

`make docs` runs it, and a test checks that the page is up to date.
"""

import textwrap
from collections import Counter
from pathlib import Path

import click

from nlpaudit.cli.main import audit

PAGE = Path(__file__).with_name("commands.md")
_WIDTH = 100
_SHARED_BY = 4
"""An option that this many commands have is explained once, at the end of the page."""
_INTRODUCTION = """# Commands

`make docs` writes this page from `--help`. The options that many commands have are explained once,
under [Shared options](#shared-options).

MODEL is a folder, a Hugging Face id, or `FILE.py:FUNCTION`. Where it stands in brackets you may
leave it out, and the command uses the workspace's last model.
"""


def page():
    """Return the text of commands.md."""
    root = click.Context(audit, info_name="audit", terminal_width=_WIDTH)
    contexts = list(_with_subcommands(root))
    uses = Counter(option for context in contexts for option in _options(context))
    shared = sorted(option for option, count in uses.items() if count >= _SHARED_BY)

    sections = [_INTRODUCTION]
    sections += [_command_section(context, shared) for context in contexts]
    formatter = click.HelpFormatter(width=_WIDTH)
    with formatter.section("Options"):
        formatter.write_dl(shared)
    sections.append(_section("Shared options", formatter))
    return "\n".join(sections)


def _with_subcommands(context):
    """Yield a command's context, and then those of all the commands under it, by name."""
    yield context
    if isinstance(context.command, click.Group):
        for name, command in sorted(context.command.commands.items()):
            yield from _with_subcommands(click.Context(command, context, name))


def _options(context):
    """List a command's options, each as its spelling and its help text."""
    return [
        parameter.get_help_record(context)
        for parameter in context.command.params
        if isinstance(parameter, click.Option)
    ]


def _command_section(context, shared):
    """Write a command's help, in which each shared option is only named."""
    formatter = click.HelpFormatter(width=_WIDTH)
    context.command.format_usage(context, formatter)
    context.command.format_help_text(context, formatter)

    explained = []
    shared_flags = []
    for option in _options(context):
        if option in shared:
            spelling, _ = option
            shared_flags.append(spelling.split()[0])
        else:
            explained.append(option)
    if explained:
        with formatter.section("Options"):
            formatter.write_dl(explained)
    if shared_flags:
        with formatter.section("Shared options"):
            # click's own wrapping would break a flag at one of its hyphens.
            for line in textwrap.wrap(", ".join(shared_flags), _WIDTH - 2, break_on_hyphens=False):
                formatter.write(f"  {line}\n")
    return _section(context.command_path, formatter)


def _section(title, formatter):
    return f"## {title}\n\n```text\n{formatter.getvalue()}```\n"


if __name__ == "__main__":
    PAGE.write_text(page())
