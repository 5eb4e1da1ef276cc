"""This module turns the name that a user gave for a model into a folder on disk."""

import re
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load import hub, layouts
from nlpaudit.progress import Progress

_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_PART = r"\w[\w.-]*"
_HUB_ID = re.compile(
    rf"(?P<repository>(?:{_PART}/)?{_PART})(?:@(?P<revision>(?:{_PART}/)*{_PART}))?", re.ASCII
)
"""This matches NAME or OWNER/NAME, with or without @REVISION after it."""


def refuse_url(name: str) -> None:
    """Raise an error if the model is given as a URL, as this tool never audits a live service."""
    if _URL.match(name):
        raise InputError(
            f"{name} is a URL. This tool works on a model that you can load yourself, never on a "
            "running service: give a folder or a Hugging Face id."
        )


def locate(name: str, progress: Progress, weights: bool = True) -> Path:
    """Return the folder that `name` stands for, downloading it if it is a Hugging Face id.

    An id can be ID@REVISION. Without `weights`, only a tokenizer's files are downloaded.
    """
    refuse_url(name)
    if not name:
        raise InputError("The model's name is empty. Give a folder or a Hugging Face id.")
    path = Path(name).expanduser()
    if path.is_dir():
        return layouts.model_within(path)
    if path.is_file():
        raise layouts.not_a_folder(path)
    hub_id = _HUB_ID.fullmatch(name)
    if not hub_id or _starts_with_local_folder(hub_id["repository"]):
        raise InputError(f"There is no folder {name}. Check the path.")
    with progress.stage(f"Fetching {name}"):
        return hub.fetch(hub_id["repository"], hub_id["revision"], weights, progress)


def _starts_with_local_folder(repository: str) -> bool:
    """Say whether OWNER in OWNER/NAME is a folder here, which makes it a mistyped path."""
    return "/" in repository and Path(repository).parent.is_dir()
