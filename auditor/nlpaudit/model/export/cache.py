"""Prepares each model once. A server does so in a child process, so as to load no torch."""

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
from nlpaudit.progress import Progress
from nlpaudit.storage.files import cache_folder, digest, new_folder, typed

SCHEMA_VERSION = 6
_MANIFEST = "manifest.json"
_LIBRARIES = ("torch", "transformers", "tokenizers", "onnxruntime", "onnxruntime-gpu")


@dataclass(frozen=True)
class _FolderRecord:
    """This is the file that says what a finished folder of the cache holds."""

    schema_version: int
    sizes: dict[str, int]
    """This gives each file's size in bytes, by which a file that was cut short is noticed."""
    content: dict[str, Any]
    """These are the fields of the model's `Manifest`. A folder with a converted graph has none."""


def prepared_folder(
    folder: ModelFolder, threads: int | None, progress: Progress, in_child: bool
) -> tuple[Path, Manifest]:
    versions = [libraries.version(name) for name in _LIBRARIES]
    path = cache_folder("models") / digest([SCHEMA_VERSION, folder.fingerprint, versions])
    _make(path, "Preparing the model", progress, in_child, "prepare", folder, threads)
    return path, typed(Manifest, _read_record(path).content)


def reduced_graph(
    home: Path, manifest: Manifest, graph: Path, precision: str, progress: Progress, in_child: bool
) -> Path:
    path = home.with_name(f"{home.name}-{graph.stem}-{precision}")
    step = "prepare_reduced", home, graph, precision, manifest
    _make(path, f"Converting to {precision}", progress, in_child, *step)
    return path / reduced_name(graph)


def _make(path: Path, title: str, progress: Progress, in_child: bool, *step: Any) -> None:
    """`step` is the name of a function of `preparation` that fills a folder, and its arguments."""
    if _is_whole(path):
        return
    if not libraries.version("torch"):
        raise InputError(
            "Preparing a model needs torch, which the serving install leaves out. Run `audit "
            "export MODEL --out DIR` with the full install, and serve that folder."
        )
    with FileLock(f"{path}.lock"):
        if not _is_whole(path):
            with progress.stage(f"{title} (first use only)"), new_folder(path) as draft:
                made = (_in_child if in_child else _here)(draft, *step)
                sizes = {file.name: file.stat().st_size for file in draft.iterdir()}
                record = _FolderRecord(SCHEMA_VERSION, sizes, asdict(made) if made else {})
                (draft / _MANIFEST).write_text(json.dumps(asdict(record)))


def _read_record(folder: Path) -> _FolderRecord:
    return typed(_FolderRecord, json.loads((folder / _MANIFEST).read_bytes()))


def _is_whole(path: Path) -> bool:
    try:
        sizes = _read_record(path).sizes
        return all((path / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _here(draft: Path, name: str, *arguments: object) -> Any:
    from nlpaudit.model.export import preparation

    return getattr(preparation, name)(draft, *arguments)


def _in_child(*step: object) -> Any:
    """Not `multiprocessing`, which would run the caller's main script again."""
    with tempfile.TemporaryDirectory() as scratch:
        message = Path(scratch, "call")
        message.write_bytes(pickle.dumps(step))
        # -P keeps the current folder, which may be a model's, off the import path.
        command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(message)]
        noise = None if os.environ.get("AUDIT_DEBUG") else subprocess.DEVNULL
        if code := subprocess.run(command, stdout=subprocess.DEVNULL, stderr=noise).returncode:
            raise AuditError(
                f"Exporting the model failed (status {code}). If memory ran out, run "
                "`audit export` on a larger machine. Set AUDIT_DEBUG=1 for the traceback."
            )
        result = pickle.loads(message.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _answer(message: Path) -> None:
    try:
        result = _here(*pickle.loads(message.read_bytes()))
    except (AuditError, OSError) as error:
        result = error
    message.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
