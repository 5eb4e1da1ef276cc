"""What the report's sections share: their ratings and command lines."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlpaudit.report.decision import STALE

_FLAGS = {
    **{name: name[:-1] for name in ("attacks", "budgets", "students", "methods", "seeds")},
    **{"thieves": "thief", "defences": "defence", "goals": "goal", "accounts": "account"},
}
_CHANGE_NO_RESULT = ("jobs", "ray", "export", "export_candidates")
_FILES = ("corpus", "thief_data", "candidates", "baseline", "keep_copy")


def command_line(
    start: Sequence[str], settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> str:
    """With a flag for each setting that is set, unless `defaults` has it at that value."""
    words = ["audit", *start]
    for name, value in settings.items():
        flag, off = _FLAGS.get(name, name).replace("_", "-"), value is False
        if name in _CHANGE_NO_RESULT or value in (None, []) or (off and name not in defaults):
            continue
        if value == defaults.get(name):
            continue
        if isinstance(value, bool):
            words.append(f"--no-{flag}" if off else f"--{flag}")
        elif name in _FILES:
            file = Path(value["path"] if isinstance(value, Mapping) else str(value)).name
            words += [] if file == "WikiText-103" else [f"--{flag}", file]
        else:
            parts = value if isinstance(value, list) else [value]
            words += [f"--{flag}", ",".join(map(str, parts))]
    return shlex.join(words)


@dataclass(frozen=True)
class Rated:
    rating: str
    answer: str
    action: str


def stale(reason: str, command: str) -> Rated:
    return Rated(STALE, f"The last result is out of date. {reason}", f"Run `{command}` again.")
