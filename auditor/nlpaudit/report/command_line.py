"""This module writes the command line that repeats a saved result."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.flags import Flag, flags_of

_DEFAULT_CORPUS = "WikiText-103"
"""A report names the corpus that was used, and this one needs no flag."""


def command_line(start: Sequence[str], saved: Mapping[str, Any], settings_class: type) -> str:
    """Write the command that repeats a result, from the settings that its report saved."""
    flags = flags_of(settings_class)
    words = ["audit", *start]
    for name, value in saved.items():
        if name in flags and flags[name].affects_result:
            words += _flag_words(flags[name], value)
    return shlex.join(words)


def _flag_words(flag: Flag, value: Any) -> list[str]:
    """Give the words that set a flag to a value from JSON. A default needs none."""
    if isinstance(value, list):
        value = tuple(value)
    if value in (None, (), flag.default):
        return []
    spelling = flag.spellings[0]
    if flag.kind is bool:
        if not value:
            spelling = flag.spellings[1]
        return [spelling]
    if isinstance(value, tuple):
        return [spelling, ",".join(map(str, value))]
    if flag.value_name not in ("FILE", "DIR"):
        return [spelling, str(value)]

    # A report is passed around, so it names a file without its folder.
    path = value["path"] if isinstance(value, Mapping) else value
    file_name = Path(str(path)).name
    if file_name == _DEFAULT_CORPUS:
        return []
    return [spelling, file_name]
