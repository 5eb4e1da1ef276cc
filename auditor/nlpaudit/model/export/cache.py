"""This module prepares each model once, and keeps the result in the user's cache.

Preparing needs torch, which a server must not load, so a server prepares in a child process.
The child runs this module as a script.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model import libraries
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.prepared import Manifest, reduced_name
from nlpaudit.model.load.recipe import Recipe
from nlpaudit.progress import Progress
from nlpaudit.storage.files import cache_folder, digest, new_folder, validated

SCHEMA_VERSION = 7
"""This is part of each folder's name, so raising it makes every model be prepared again."""
_RECORD_FILE = "manifest.json"
_LIBRARIES = ("torch", "transformers", "tokenizers", "onnxruntime", "onnxruntime-gpu")
"""A new version of any of these can change an export, so their versions are in the name too."""


@dataclass(frozen=True)
class _FolderRecord:
    """This is the file that says what a finished folder of the cache holds."""

    schema_version: int
    sizes: dict[str, int]
    """This gives each file's size in bytes, by which a file that was cut short is noticed."""
    content: dict[str, Any]
    """These are the fields of the model's `Manifest`. A folder with a converted graph has none."""


@dataclass(frozen=True)
class _Step:
    """This is a call to a function of `preparation`, which fills the folder that it is given."""

    function_name: str
    """The function is given by name, because importing `preparation` loads torch."""
    arguments: tuple[object, ...]
    """These follow the folder in the call."""


def prepared_folder(
    folder: ModelFolder, threads: int | None, progress: Progress, in_child: bool
) -> tuple[Path, Manifest]:
    """Return the cache's folder for a model and its manifest, preparing the model on first use."""
    versions = [libraries.version(name) for name in _LIBRARIES]
    path = cache_folder("models") / digest([SCHEMA_VERSION, folder.fingerprint, versions])
    step = _Step("prepare", (folder, threads))
    _fill_once(path, "Preparing the model", step, progress, in_child)
    return path, validated(Manifest, _read_record(path).content)


def reduced_graph(
    home: Path, manifest: Manifest, graph: Path, recipe: Recipe, progress: Progress, in_child: bool
) -> Path:
    """Return a graph's conversion to a lower precision, converting it on first use.

    `home` is the model's folder in the cache, as `prepared_folder` returned it.
    """
    path = home.with_name(f"{home.name}-{graph.stem}-{recipe.graph_name}")
    step = _Step("prepare_reduced", (home, graph, recipe, manifest))
    _fill_once(path, f"Converting to {recipe.precision}", step, progress, in_child)
    return path / reduced_name(graph)


def _fill_once(path: Path, title: str, step: _Step, progress: Progress, in_child: bool) -> None:
    """Run the step to make the folder at `path`, unless that folder is complete already."""
    if _is_complete(path):
        return
    if not libraries.version("torch"):
        raise InputError(
            "Preparing a model needs torch, which the serving install leaves out. Run `audit "
            "export MODEL --out DIR` with the full install, and serve that folder."
        )
    run_step = _in_child if in_child else _here
    with FileLock(f"{path}.lock"):
        # Another process may have made the folder while this one waited for the lock.
        if _is_complete(path):
            return
        with progress.stage(f"{title} (first use only)"), new_folder(path) as draft:
            manifest = run_step(draft, step)
            sizes = {file.name: file.stat().st_size for file in draft.iterdir()}
            content = asdict(manifest) if manifest else {}
            record = _FolderRecord(SCHEMA_VERSION, sizes, content)
            (draft / _RECORD_FILE).write_text(json.dumps(asdict(record)))


def _read_record(folder: Path) -> _FolderRecord:
    return validated(_FolderRecord, json.loads((folder / _RECORD_FILE).read_bytes()))


def _is_complete(path: Path) -> bool:
    """Say whether the folder holds every file that its record lists, at the recorded size."""
    try:
        sizes = _read_record(path).sizes
        return all((path / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _here(draft: Path, step: _Step) -> Any:
    """Run a step in this process, and return its result."""
    from nlpaudit.model.export import preparation

    function = getattr(preparation, step.function_name)
    return function(draft, *step.arguments)


def _in_child(draft: Path, step: _Step) -> Any:
    """Run a step in a child process, and return its result or raise its error.

    This does not use `multiprocessing`, which would run the caller's main script again.
    """
    with tempfile.TemporaryDirectory() as scratch:
        message_file = Path(scratch, "call")
        message_file.write_bytes(pickle.dumps((draft, step)))
        # -P keeps the current folder, which may be a model's, off the import path.
        command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(message_file)]
        stderr = None if os.environ.get("AUDIT_DEBUG") else subprocess.DEVNULL
        child = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=stderr)
        if child.returncode:
            raise AuditError(
                f"Exporting the model failed (status {child.returncode}). If memory ran out, run "
                "`audit export` on a larger machine. Set AUDIT_DEBUG=1 for the traceback."
            )
        result = pickle.loads(message_file.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _run_as_child(message_file: Path) -> None:
    """Run the step that the parent wrote to the file, and replace it with the result or error."""
    draft, step = pickle.loads(message_file.read_bytes())
    try:
        result = _here(draft, step)
    except (AuditError, OSError) as error:
        result = error
    message_file.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _run_as_child(Path(sys.argv[1]))
