"""Writes commands.md from each command's --help. `make docs` runs it, and a test compares."""

from collections import Counter
from pathlib import Path

import click

from nlpaudit.cli.main import audit

PAGE = Path(__file__).with_name("commands.md")
_SHARED_BY = 4


def _leaves(context):
    for name, command in sorted(getattr(context.command, "commands", {}).items()):
        own = click.Context(command, context, name, terminal_width=100)
        yield from _leaves(own) if isinstance(command, click.Group) else [own]


def _flags(context):
    return [row for flag in context.command.params if (row := flag.get_help_record(context))]


def _block(title, context, flags, shared=()):
    text = click.HelpFormatter(width=100)
    if context:
        context.command.format_usage(context, text)
        context.command.format_help_text(context, text)
    if flags:
        with text.section("Options"):
            text.write_dl(flags)
    if shared:
        with text.section("Shared options"):
            text.write_text(", ".join(row[0].split()[0] for row in shared))
    return f"## {title}\n\n```text\n{text.getvalue()}```\n"


def page():
    leaves = list(_leaves(click.Context(audit, info_name="audit")))
    uses = Counter(row for leaf in leaves for row in _flags(leaf))
    shared = sorted(row for row, count in uses.items() if count >= _SHARED_BY)
    parts = ["# Commands\n\n`make docs` writes this page from `--help`.\n"]
    for leaf in leaves:
        own, others = ([r for r in _flags(leaf) if (r in shared) is kind] for kind in (False, True))
        parts.append(_block(leaf.command_path, leaf, own, others))
    return "\n".join([*parts, _block("Shared options", None, shared)])


if __name__ == "__main__":
    PAGE.write_text(page())
