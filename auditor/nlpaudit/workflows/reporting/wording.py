"""Saved figures and settings, as a reader sees them."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from nlpaudit.report.document.parts import Section
from nlpaudit.report.rate import Rate

Saved = Mapping[str, Any]

_FLAGS = {
    **{name: name[:-1] for name in ("attacks", "budgets", "students", "methods", "seeds")},
    **{"thieves": "thief", "defences": "defence", "goals": "goal", "accounts": "account"},
}
_CHANGE_NO_RESULT = ("jobs", "ray", "export", "export_candidates")
_FILES = ("corpus", "thief_data", "candidates", "baseline", "keep_copy")
# Other notices are routine, or can quote the data.
_CAUTION = re.compile(
    r"^The (student|suspect|tokenizer does not know|model (is at chance|gives nearly every row))"
    r"|^There are only|^Length alone|^Only \d+% of|^The rows have no labels|^The text at hand"
    r"|^More real queries|calibration queries support|could not be fetched"
)


def rate(saved: Saved | None) -> str:
    return str(Rate(**saved)) if saved else "-"


def p_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}"


def date(saved: Saved) -> str | None:
    return str(saved.get("saved_at", ""))[:10] or None


def skipped(saved: Saved) -> list[str]:
    return [f"Not measured: {skip['what']}. {skip['reason']}" for skip in saved["skips"]]


def cautions(saved: Saved) -> list[str]:
    return [notice for notice in saved["notices"] if _CAUTION.search(notice)]


def not_measured(question: str, command: str) -> Section:
    step = f"{question} To find out, run: {command}"
    return Section(question=question, answer="Not measured.", next_steps=[step])


def command_line(start: list[str], settings: Saved, settings_type: Any) -> str:
    """With a flag for each setting that differs from its default."""
    words, defaults = ["audit", *start], settings_type()
    for name in (field.name for field in fields(settings_type)):
        value, flag = settings.get(name), _FLAGS.get(name, name).replace("_", "-")
        value = tuple(value) if isinstance(value, list) else value
        if value is None or value == getattr(defaults, name) or name in _CHANGE_NO_RESULT:
            continue
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif name in _FILES:
            file = Path(value["path"] if isinstance(value, Mapping) else str(value)).name
            words += [] if file == "WikiText-103" else [f"--{flag}", file]
        else:
            parts = value if isinstance(value, tuple) else [value]
            words += [f"--{flag}", ",".join(map(str, parts))]
    return shlex.join(words)
