"""The cached, checked form of a model: tokenizer, graph and limits. Opens without torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from nlpaudit.model import libraries
from nlpaudit.model.folder import ModelFolder
from nlpaudit.model.preparers import Preparer
from nlpaudit.progress import Progress
from nlpaudit.storage.files import cache_folder, digest, new_folder
from nlpaudit.tasks.encoding import Tokenizer

SCHEMA_VERSION = 4
GRAPH = "model.onnx"
ANSWERS_GRAPH = "answers.onnx"
"""A faster graph that gives no features. Not every model has one."""
UNPADDED_GRAPH = "unpadded.onnx"
"""As GRAPH, for ragged batches on a CPU. Not every model has one."""
TOKENIZER = "tokenizer.json"
_MANIFEST = "manifest.json"
_LIBRARIES = ("torch", "transformers", "tokenizers", "onnxruntime", "onnxruntime-gpu")


@dataclass(frozen=True)
class Manifest:
    outputs: int | None
    """The number of the logits' columns. An older export has None for spans."""
    max_tokens: int
    pad_id: int
    keep_end: bool
    exported: bool
    fused: bool
    notices: list[str]
    architecture: str = ""
    """An export leaves it out, as it names the head."""


def open_bundle(
    folder: ModelFolder, threads: int | None, progress: Progress, run: Preparer
) -> tuple[Path, Manifest]:
    """Makes the bundle on first use."""
    versions = [libraries.version(name) for name in _LIBRARIES]
    path = cache_folder("models") / digest([SCHEMA_VERSION, folder.fingerprint, versions])
    if not _is_whole(path):
        with FileLock(f"{path}.lock"):
            if not _is_whole(path):
                title = "Preparing the model (first use only)"
                with progress.stage(title), new_folder(path) as draft:
                    _seal(draft, asdict(run("prepare", folder, draft, threads)))
    return path, Manifest(**json.loads((path / _MANIFEST).read_bytes())["content"])


def read_tokenizer(path: Path, manifest: Manifest) -> Tokenizer:
    definition = path.read_text(encoding="utf-8")
    return Tokenizer(definition, manifest.max_tokens, manifest.pad_id, manifest.keep_end)


def reduced_graph(
    bundle: Path,
    manifest: Manifest,
    source: Path,
    precision: str,
    progress: Progress,
    run: Preparer,
) -> Path:
    path = bundle.with_name(f"{bundle.name}-{source.stem}-{precision}")
    with FileLock(f"{path}.lock"):
        if not _is_whole(path):
            title = f"Converting to {precision} (first use only)"
            with progress.stage(title), new_folder(path) as draft:
                run("prepare_reduced", source, draft / GRAPH, precision, manifest)
                _seal(draft, {})
    return path / GRAPH


def _seal(draft: Path, content: dict[str, object]) -> None:
    sizes = {file.name: file.stat().st_size for file in draft.iterdir()}
    manifest = {"schema_version": SCHEMA_VERSION, "sizes": sizes, "content": content}
    (draft / _MANIFEST).write_text(json.dumps(manifest))


def _is_whole(path: Path) -> bool:
    try:
        sizes = json.loads((path / _MANIFEST).read_bytes())["sizes"]
        return all((path / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError, KeyError):
        return False
