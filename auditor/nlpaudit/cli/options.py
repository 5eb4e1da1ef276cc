"""This module makes click options from the settings classes, and holds the shared options."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, TypeVar

import click

from nlpaudit.cli.config import CommandLineOnly, was_typed
from nlpaudit.errors import InputError
from nlpaudit.flags import Flag, flags_of
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]
"""These are the values that click has parsed, by the names of their parameters."""


class Number(click.FloatRange):
    """This range of numbers refuses NaN, which click's own range lets through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def combine(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Join several option decorators into one. `--help` lists them in this order."""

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
    if not names:
        names = tuple(flags)
    chosen = [flags[name] for name in names if name not in without]
    return combine(*map(_option, chosen))


def _option(flag: Flag) -> Callable[[F], F]:
    """Make the option that parses a flag. It is the settings class that checks the range."""
    spelling = "/".join(flag.spellings)
    details: dict[str, Any] = {"help": flag.help}
    if flag.command_line_only:
        details["cls"] = CommandLineOnly
    if flag.kind is bool:
        return click.option(
            spelling,
            flag.name,
            is_flag=True,
            default=flag.default,
            show_default=flag.default is True,
            **details,
        )

    kind: Any = flag.kind if flag.kind in (int, float) else str
    details["metavar"] = flag.value_name
    if flag.default not in (None, (), {}):
        details["default"] = flag.default
        details["show_default"] = _shown_default(flag)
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


def _shown_default(flag: Flag) -> bool | str:
    """Round a default that has many digits for `--help`. True shows any other as it is."""
    if flag.kind is float:
        rounded = f"{flag.default:.3g}"
        if float(rounded) != flag.default:
            return f"about {rounded}"
    return True


def listed(flag: str, name: str, kind: Any = str, **details: Any) -> Callable[[F], F]:
    """Make an option that takes items between commas, and may be given several times."""

    def split(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
        pieces = ",".join(values).split(",")
        items = [piece.strip() for piece in pieces if piece.strip()]
        if values and not items:
            raise click.BadParameter("it is empty.")
        convert = click.types.convert_type(kind)
        return tuple(convert(item, option, context) for item in items)

    return click.option(flag, name, type=str, multiple=True, callback=split, **details)


def _split_pairs(_context: click.Context, _option: click.Parameter, value: str | None) -> Any:
    """Parse --label-map, as in 0=bad,1=good."""
    if not value:
        return {}
    label_map = {}
    for pair in value.split(","):
        file_label, _, model_label = pair.partition("=")
        if not (file_label.strip() and model_label.strip()):
            raise click.BadParameter("write it as FILE_LABEL=MODEL_LABEL, such as 0=bad,1=good.")
        label_map[file_label] = model_label
    return label_map


runtime_options = from_settings(ModelSettings, "device", "threads")
model_options = from_settings(ModelSettings, without=("precision", "tensorrt"))
precision_option = from_settings(ModelSettings, "precision")
column_options = from_settings(DataSettings)
text_column_options = from_settings(DataSettings, without=("label_column", "label_map"))
ledger_option = from_settings(ServeSettings, "ledger")
workspace_option = click.option(
    "--workspace",
    "workspace_dir",
    metavar="DIR",
    help="The folder that keeps results, keys and rules. Without it, that is "
    "AUDIT_WORKSPACE or .audit.",
)
json_option = click.option("--json/--no-json", "as_json", help="Print the result as JSON.")


def data_option(help: str) -> Callable[[F], F]:
    return click.option("--data", metavar="FILE", help=help)


def in_workspace(command: Callable[..., Any]) -> Any:
    """Add --workspace and --ledger, and give the command the `workspace` that they name."""

    @wraps(command)
    def with_workspace(workspace_dir: str | None, ledger: str | None, **flags: Any) -> Any:
        return command(workspace=Workspace.at(workspace_dir, ledger), **flags)

    return workspace_option(ledger_option(with_workspace))


def require_existing(workspace: Workspace) -> None:
    """Refuse to save a rule for servers in a new folder, which no server would be reading."""
    if not workspace.root.is_dir():
        raise InputError(f"There is no workspace {workspace.root}. Give the server's --workspace.")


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
