"""From what the user typed to a folder on disk."""

import re
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load import hub, layouts
from nlpaudit.progress import Progress

_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_HUB_ID = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@((?:\w[\w.-]*/)*\w[\w.-]*))?", re.ASCII)


def refuse_url(name: str) -> None:
    if _URL.match(name):
        raise InputError(
            f"{name} is a URL. This tool works on a model that you can load yourself, never on a "
            "running service: give a folder or a Hugging Face id."
        )


def locate(name: str, progress: Progress, weights: bool = True) -> Path:
    """The folder that `name` stands for, downloaded if it is a Hugging Face id or ID@REVISION."""
    refuse_url(name)
    path = Path(name).expanduser()
    if not name:
        raise InputError("The model's name is empty. Give a folder or a Hugging Face id.")
    if path.is_dir():
        return layouts.model_within(path)
    if path.is_file():
        raise layouts.not_a_folder(path)
    named = _HUB_ID.fullmatch(name)
    if not named or ("/" in named[1] and Path(named[1]).parent.is_dir()):
        raise InputError(f"There is no folder {name}. Check the path.")
    with progress.stage(f"Fetching {name}"):
        return hub.fetch(named[1], named[2], weights, progress)
