"""From what the user typed to a folder on disk."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from nlpaudit.errors import AuditError, InputError, first_line
from nlpaudit.progress import Progress

_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_HUB_ID = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm"]
_WEIGHT_FILES = (["model*.safetensors"], ["pytorch_model*.bin"], ["*.onnx", "*.onnx?data"])


def refuse_url(name: str) -> None:
    if _URL.match(name):
        raise InputError(
            f"{name} is a URL. This tool works on a model that you can load yourself, never on a "
            "running service: give a folder or a Hugging Face id."
        )


def locate(name: str, progress: Progress, weights: bool = True) -> Path:
    """The folder that `name` stands for, downloaded if it is a Hugging Face id."""
    refuse_url(name)
    path = Path(name).expanduser()
    if not name:
        raise InputError("The model's name is empty. Give a folder or a Hugging Face id.")
    if path.is_dir():
        return path
    if path.is_file():
        graph = f" with --graph {path.name}" if path.suffix == ".onnx" else ""
        raise InputError(f"{name} is a file. Give the folder that holds it, {path.parent}{graph}.")
    if not _HUB_ID.fullmatch(name) or ("/" in name and path.parent.is_dir()):
        raise InputError(f"There is no folder {name}. Check the path.")
    with progress.stage(f"Fetching {name}"):
        return _download(name, _WEIGHT_FILES if weights else ([],))


def _download(name: str, choices: Sequence[list[str]]) -> Path:
    """Takes the first kind of weights that the repository has, and never its code."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        for patterns in choices:
            folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES + patterns))
            if any(any(folder.rglob(pattern)) for pattern in patterns):
                break
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"There is no folder {name}, and no model of that name could be fetched from the "
            "Hugging Face Hub. Check the path or the id, your network, and HF_TOKEN for a private "
            "model."
        ) from error
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise AuditError(
            f"Could not download {name} ({first_line(error)}). Try again, or give a folder."
        ) from error
    return folder
