"""Settings from a TOML file. They become the flags' defaults, so a flag overrides them."""

import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nlpaudit.cli.text import say
from nlpaudit.errors import InputError, first_line
from nlpaudit.storage.workspace import LEDGER_VARIABLE

DEFAULT = "audit.toml"
SHARED = (
    *("model", "data", "corpus", "task", "workspace", "ledger", "device", "threads"),
    *("text-column", "pair-column", "label-column", "label-map"),
)
"""Keys that may stand above the tables, for every command that has them."""
# These disclose, erase or switch off, so a forgotten file must not set them.
_DECIDED_EACH_TIME = (
    *("config", "help", "send-customer-text", "include-text"),
    *("all", "clear", "account", "older-than", "shadow"),
)
_VARIABLES = {"workspace": "AUDIT_WORKSPACE", "ledger": LEDGER_VARIABLE}
# The one would take them as a request to do more, and the other has FILE after its MODEL.
_NOT_SHARED = {"watermark": ("model", "data", "corpus"), "predict": ("model",)}
_MAX_BYTES = 2**20


def config_option() -> click.Option:
    return click.Option(
        ["--config"],
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=_apply,
        help="Read settings from this TOML file, or from no file with 'none'. Without it, "
        f"{DEFAULT} is read if there is one.",
    )


def was_typed(name: str) -> bool:
    """Tell whether a flag was on the command line.

    Only then is it refused where it has no use: the file's value may be meant for another call.
    """
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def was_given(name: str) -> bool:
    """Tell whether a flag was on the command line or in the file."""
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _apply(context: click.Context, _option: click.Parameter, given: str | None) -> None:
    name = given or os.environ.get("AUDIT_CONFIG") or (DEFAULT if Path(DEFAULT).exists() else None)
    if name is None or name == "none" or context.resilient_parsing:
        return
    settings = _read(Path(name).expanduser())
    path = context.command_path.split()[1:]
    try:
        _check(settings, context.find_root().command, [], name)
    except InputError as error:
        if path != ["watermark", "off"]:
            raise
        say(f"{error} The kill switch goes ahead.", err=True)
    barred = _NOT_SHARED.get(path[0], ())
    values = {key: value for key, value in settings.items() if key in SHARED and key not in barred}
    for part in path:
        settings = settings.get(part, {})
    known = {
        k: p for k, p in _keys(context.command).items() if not os.getenv(_VARIABLES.get(k, ""))
    }
    used = {key: value for key, value in (values | settings).items() if key in known}
    context.default_map = {known[k].name: _typed(known[k], k, v, name) for k, v in used.items()}
    if used:
        say(f"Using from {name}, unless a flag says otherwise: {', '.join(used)}.", err=True)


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
        raise InputError(f"{path} is not valid TOML: {first_line(error)}. Mend that.") from error


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    """A flag's name without its dashes, and the model."""
    usable = (p for p in command.params if isinstance(p, click.Option) or p.name == "model")
    named = {parameter.opts[0].lstrip("-"): parameter for parameter in usable}
    return {key: parameter for key, parameter in named.items() if key not in _DECIDED_EACH_TIME}


def _check(table: Mapping[str, Any], command: click.Command, path: list[str], file: str) -> None:
    """The whole file, so that a mistake shows whichever command runs first."""
    inner = command.commands if isinstance(command, click.Group) else {}
    plain: Collection[str] = _keys(command) if path else SHARED
    for key, value in table.items():
        if key in inner and isinstance(value, dict):
            _check(value, inner[key], [*path, key], file)
        elif key in _DECIDED_EACH_TIME:
            raise InputError(f"{file}: {key} cannot be set in a file. Give --{key} each time.")
        elif key not in plain:
            where = f"under [{'.'.join(path)}]" if path else "at the top"
            near = difflib.get_close_matches(key, known := [*plain, *inner], 1)
            fix = f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(known)}."
            raise InputError(f"{file} has the unknown key {key!r} {where}. {fix}")


def _typed(parameter: click.Parameter, key: str, value: Any, file: str) -> Any:
    """As it would have been typed, so that it meets the flag's own checks."""
    if key == "label-map" and isinstance(value, dict):
        return ",".join(f"{theirs}={ours}" for theirs, ours in value.items())
    if getattr(parameter, "is_flag", False):
        if not isinstance(value, bool):
            raise InputError(f"{file}: {key} is a switch. Write true or false, without quotes.")
        return value
    items = value if isinstance(value, list) and parameter.multiple else [value]
    if any(isinstance(item, list | dict | bool) for item in items):
        raise InputError(f"{file}: {key} cannot be {value!r}. Give it a text or a number.")
    return [*map(str, items)] if parameter.multiple else str(value)
