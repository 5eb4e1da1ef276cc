"""This module reads audit.toml, whose values become the defaults of a command's flags.

A key is a flag's name without its dashes. It stands in the command's table, such as [scan] or
[watermark.plan], or at the top of the file if it is one of `_SHARED_KEYS`. A flag on the command
line overrides a table, and a table overrides the top.
"""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nlpaudit.cli.text import say
from nlpaudit.errors import InputError, first_line
from nlpaudit.storage.workspace import LEDGER_VARIABLE

_DEFAULT_FILE = "audit.toml"
_SHARED_KEYS = (
    *("model", "data", "corpus", "task", "workspace", "ledger", "device", "threads"),
    *("text-column", "pair-column", "label-column", "label-map"),
)
"""These keys may stand at the top of the file, and then apply to every command that has them."""
_IGNORED_SHARED_KEYS = {
    # These commands would take the keys as a request to check a model or to fit a signature.
    "watermark": ("model", "data", "corpus"),
    # FILE follows MODEL here, so MODEL cannot be left out.
    "predict": ("model",),
}
_OVERRIDING_VARIABLES = {"workspace": "AUDIT_WORKSPACE", "ledger": LEDGER_VARIABLE}
"""While one of these environment variables is set, the file's key is ignored."""
_KILL_SWITCH = ["watermark", "off"]
_MAX_BYTES = 2**20
"""A larger file is surely data or a model that was given to --config by mistake."""


class CommandLineOnly(click.Option):
    """An option of this class cannot be set in audit.toml.

    Use it for a flag that discloses, erases or switches off, which a forgotten file must never do.
    """


def config_option() -> click.Option:
    """Make --config, which is handled first so that it can set the other flags' defaults."""
    return CommandLineOnly(
        ["--config"],
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=_set_defaults,
        help="Read settings from this TOML file, or from no file with 'none'. Without it, the "
        f"file is AUDIT_CONFIG, or {_DEFAULT_FILE} if there is one.",
    )


def was_typed(name: str) -> bool:
    """Tell whether a flag was on the command line.

    Only then is it refused where it has no use: the file's value may be meant for another call.
    """
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def was_given(name: str) -> bool:
    """Tell whether a flag was on the command line or in the file."""
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _set_defaults(context: click.Context, _option: click.Parameter, flag: str | None) -> None:
    """Read the file, and make its values the defaults of the command that is about to run."""
    file = _choose_file(flag)
    # click parses resiliently while it completes a line for a shell.
    if file is None or context.resilient_parsing:
        return
    settings = _read(Path(file).expanduser())
    command_path = context.command_path.split()[1:]
    try:
        # The whole file is checked, so that a mistake shows whichever command runs first.
        _check_keys(settings, context.find_root().command, [], file)
    except InputError as error:
        if command_path != _KILL_SWITCH:
            raise
        say(f"{error} The kill switch goes ahead.", err=True)

    parameters = _settable_parameters(context.command)
    defaults = {}
    used_keys = []
    for key, value in _values_for(command_path, settings).items():
        if key in parameters and not _is_overridden(key):
            parameter = parameters[key]
            defaults[parameter.name] = _as_typed(parameter, key, value, file)
            used_keys.append(key)
    context.default_map = defaults
    if used_keys:
        say(f"Using from {file}, unless a flag says otherwise: {', '.join(used_keys)}.", err=True)


def _choose_file(flag: str | None) -> str | None:
    file = flag or os.environ.get("AUDIT_CONFIG")
    if file == "none":
        return None
    if file:
        return file
    return _DEFAULT_FILE if Path(_DEFAULT_FILE).exists() else None


def _values_for(command_path: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    """Join the shared keys at the top of the file with those in the command's table."""
    ignored = _IGNORED_SHARED_KEYS.get(command_path[0], ())
    shared = {
        key: value for key, value in settings.items() if key in _SHARED_KEYS and key not in ignored
    }
    table = settings
    for name in command_path:
        table = table.get(name, {})
    return shared | table


def _is_overridden(key: str) -> bool:
    return key in _OVERRIDING_VARIABLES and bool(os.getenv(_OVERRIDING_VARIABLES[key]))


def _read(path: Path) -> dict[str, Any]:
    from nlpaudit.data.files import open_bytes
    from nlpaudit.data.formats import as_text

    with open_bytes(path) as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit for settings. Check the path.")
    try:
        return tomllib.loads(as_text(content, path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {first_line(error)}. Correct the file."
        ) from error


def _parameters_by_key(command: click.Command) -> dict[str, click.Parameter]:
    """Give a command's flags, and its MODEL argument, under the keys that a file would use."""
    return {
        parameter.opts[0].lstrip("-"): parameter
        for parameter in command.params
        if isinstance(parameter, click.Option) or parameter.name == "model"
    }


def _settable_parameters(command: click.Command) -> dict[str, click.Parameter]:
    return {
        key: parameter
        for key, parameter in _parameters_by_key(command).items()
        if not isinstance(parameter, CommandLineOnly)
    }


def _check_keys(
    table: Mapping[str, Any], command: click.Command, command_path: list[str], file: str
) -> None:
    """Check that each key of a table, and of the tables in it, is one that its command may take."""
    subcommands = command.commands if isinstance(command, click.Group) else {}
    if command_path:
        allowed_keys = list(_settable_parameters(command))
        place = f"under [{'.'.join(command_path)}]"
    else:
        allowed_keys = list(_SHARED_KEYS)
        place = "at the top"

    for key, value in table.items():
        if key in subcommands and isinstance(value, dict):
            _check_keys(value, subcommands[key], [*command_path, key], file)
        elif isinstance(_parameters_by_key(command).get(key), CommandLineOnly):
            raise InputError(f"{file}: {key} cannot be set in a file. Give --{key} each time.")
        elif key not in allowed_keys:
            fix = _suggestion(key, [*allowed_keys, *subcommands])
            raise InputError(f"{file} has the unknown key {key!r} {place}. {fix}")


def _suggestion(key: str, choices: list[str]) -> str:
    closest = difflib.get_close_matches(key, choices, n=1)
    if closest:
        return f"Did you mean {closest[0]}?"
    return f"Use one of: {', '.join(choices)}."


def _as_typed(parameter: click.Parameter, key: str, value: Any, file: str) -> Any:
    """Write a value as it would have been typed, so that it goes through the flag's checks."""
    if key == "label-map" and isinstance(value, dict):
        return ",".join(f"{file_label}={model_label}" for file_label, model_label in value.items())
    if isinstance(parameter, click.Option) and parameter.is_flag:
        if not isinstance(value, bool):
            raise InputError(f"{file}: {key} is a switch. Write true or false, without quotes.")
        return value

    items = [value]
    if parameter.multiple and isinstance(value, list):
        items = value
    if any(isinstance(item, list | dict | bool) for item in items):
        raise InputError(f"{file}: {key} cannot be {value!r}. Give it a text or a number.")
    if parameter.multiple:
        return [str(item) for item in items]
    return str(value)
