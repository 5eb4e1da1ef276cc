"""`audit completion`."""

import click
from click.shell_completion import CompletionItem, get_completion_class

_PATHS = ("FILE", "DIR", "FOLDER", "MODEL", "MODEL,...", "SUSPECT", "LEDGERS")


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
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(context.find_root().command, {}, "audit", "_AUDIT_COMPLETE").source())


def complete_paths(command: click.Command) -> None:
    """These are no `click.Path`, since they also take a Hub id or a word such as "builtin"."""
    for parameter in command.params:
        shown = parameter.name.upper() if isinstance(parameter, click.Argument) else None
        if (shown or parameter.metavar) in _PATHS and parameter.type is click.STRING:
            parameter.type = _PathOrName()


class _PathOrName(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]
