"""This module defines `audit completion`."""

import click
from click.shell_completion import CompletionItem, get_completion_class

_PATH_METAVARS = ("FILE", "DIR", "FOLDER", "MODEL", "MODEL,...", "SUSPECT", "LEDGERS")


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that lets a shell complete the commands and flags of `audit`.

    \b
    Examples:
      eval "$(audit completion bash)"
      audit completion fish | source
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    completion = completion_class(context.find_root().command, {}, "audit", "_AUDIT_COMPLETE")
    click.echo(completion.source())


def complete_paths(command: click.Command) -> None:
    """Make a shell offer file names for each of a command's parameters that takes a path.

    They cannot be of the type `click.Path`, since they also take a Hugging Face id or a word such
    as "builtin".
    """
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            metavar: str | None = parameter.name.upper()
        else:
            metavar = parameter.metavar
        if metavar in _PATH_METAVARS and parameter.type is click.STRING:
            parameter.type = _PathOrName()


class _PathOrName(click.types.StringParamType):
    """This type accepts any text, and a shell completes it as a file name."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]
