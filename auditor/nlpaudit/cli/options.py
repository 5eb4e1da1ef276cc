"""Makes click options from the settings classes, and holds the options that commands share."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, TypeVar

import click

from nlpaudit.cli.config import was_typed
from nlpaudit.errors import InputError
from nlpaudit.flags import Flag, flags_of
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]


class Number(click.FloatRange):
    """A range of numbers that refuses NaN, which click's own range lets through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def combine(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def from_settings(
    settings_class: type, *names: str, without: tuple[str, ...] = ()
) -> Callable[[F], F]:
    """Give a command the flags of a settings class: those named, or else all but `without`."""
    flags = flags_of(settings_class)
    chosen = [flags[name] for name in names or flags if name not in without]
    return combine(*map(_option, chosen))


def _option(flag: Flag) -> Callable[[F], F]:
    """Make the option that parses a flag. It is the settings class that checks the range."""
    spelling = "/".join(flag.spellings)
    if flag.kind is bool:
        return click.option(
            spelling,
            flag.name,
            is_flag=True,
            default=flag.default,
            show_default=flag.default is True,
            help=flag.help,
        )

    kind: Any = flag.kind if flag.kind in (int, float) else str
    details: dict[str, Any] = {"metavar": flag.value_name, "help": flag.help}
    if flag.default not in (None, (), {}):
        details["default"] = flag.default
        details["show_default"] = True
    if flag.kind is float and flag.default and flag.default != float(f"{flag.default:.3g}"):
        details["show_default"] = f"about {flag.default:.3g}"
    if isinstance(flag.allowed, tuple):
        if not flag.is_list:
            kind = click.Choice(flag.allowed)
        # click lists the choices itself, unless the value has a name.
        if flag.value_name:
            details["help"] += f" Choose from: {', '.join(flag.allowed)}."
    if isinstance(flag.default, dict):
        details["callback"] = _split_pairs

    if flag.is_list and flag.commas:
        return listed(spelling, flag.name, kind, **details)
    return click.option(spelling, flag.name, type=kind, multiple=flag.is_list, **details)


def listed(flag: str, name: str, kind: Any = str, **details: Any) -> Callable[[F], F]:
    """Make an option that takes items between commas, and may be given several times."""

    def split(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
        items = [item.strip() for value in values for item in value.split(",") if item.strip()]
        if values and not items:
            raise click.BadParameter("it is empty.")
        return tuple(click.types.convert_type(kind)(item, option, context) for item in items)

    return click.option(flag, name, type=str, multiple=True, callback=split, **details)


def _split_pairs(_context: click.Context, _option: click.Parameter, value: str | None) -> Any:
    pairs = [item.partition("=") for item in value.split(",")] if value else []
    if not all(source.strip() and target.strip() for source, _, target in pairs):
        raise click.BadParameter("write it as FILE_LABEL=MODEL_LABEL, such as 0=bad,1=good.")
    return {source: target for source, _, target in pairs}


runtime_options = from_settings(ModelSettings, "device", "threads")
model_options = from_settings(ModelSettings, without=("precision", "tensorrt"))
precision_option = from_settings(ModelSettings, "precision")
column_options = from_settings(DataSettings)
text_column_options = from_settings(DataSettings, without=("label_column", "label_map"))
ledger_option = from_settings(ServeSettings, "ledger")
workspace_option = click.option(
    "--workspace",
    metavar="DIR",
    help="The folder that keeps results, keys and rules. Without it, that is "
    "AUDIT_WORKSPACE or .audit.",
)
json_option = click.option("--json/--no-json", "as_json", help="Print the result as JSON.")


def data_option(help: str) -> Callable[[F], F]:
    return click.option("--data", metavar="FILE", help=help)


def in_workspace(command: Callable[..., Any]) -> Any:
    """Add --workspace and --ledger, and give the command the `space` that they name."""

    @wraps(command)
    def opened(workspace: str | None, ledger: str | None, **flags: Any) -> Any:
        return command(space=Workspace.at(workspace, ledger), **flags)

    return workspace_option(ledger_option(opened))


def take(flags: Flags, settings_class: Any) -> Flags:
    """Remove the flags that are fields of a dataclass, and return those that have a value."""
    taken = {}
    for field in fields(settings_class):
        value = flags.pop(field.name, None)
        if value not in (None, (), {}):
            taken[field.name] = value
    return taken


def data_settings(path: str | None, flags: Flags) -> DataSettings | None:
    """Join --data and the column flags, and refuse a column flag that was typed with no file."""
    columns = take(flags, DataSettings)
    if path == "":
        raise InputError("The data file's name is empty. Give a path.")
    if path is not None:
        return DataSettings(path, **columns)
    for name in sorted(columns):
        if was_typed(name):
            flag = flags_of(DataSettings)[name].spellings[0]
            raise InputError(f"{flag} needs a file. Add --data FILE.")
    return None
