"""A model's files, checked and ready to run with no network and no torch.

The cache holds them, and `audit export` writes them as a folder of their own.
"""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import sidecars
from nlpaudit.storage.files import Format, file_digest, new_folder, typed, write_json
from nlpaudit.storage.upgrades.model import upgrade_export
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.heads import HEADS

_FORMAT = Format("an exported model", 3, upgrade_export, fix="Copy the export again.")
_NOT_EXPORTED = ("architecture", "problem_type", "short_graph", "cautions")
"""An export needs none of these fields: it names its head, and its maker has seen the cautions."""
DESCRIPTION = "nlpaudit-model.json"
GRAPH = "model.onnx"
ANSWERS_GRAPH = "answers.onnx"
"""A faster graph that gives no features. Not every model has one."""
UNPADDED_GRAPH = "unpadded.onnx"
"""As GRAPH, for ragged batches on a CPU. Not every model has one."""
TOKENIZER = "tokenizer.json"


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
    token_types: bool = True
    one_row: bool = False
    architecture: str = ""
    problem_type: str | None = None
    """What the end of the owner's graph showed, whatever config.json says."""
    short_graph: bool = False
    cautions: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Prepared:
    tokenizer: Path
    graph: Path | None
    """None for a model that runs on torch."""
    manifest: Manifest
    head: Head
    fingerprint: str
    precision: str
    task: str | None = None


def reduced_name(source: Path) -> str:
    """Of a graph's conversion. Its name tells that it is made for ragged batches."""
    return UNPADDED_GRAPH if source.name == UNPADDED_GRAPH else GRAPH


def read_tokenizer(path: Path, manifest: Manifest) -> Tokenizer:
    definition = path.read_text(encoding="utf-8")
    limits = manifest.max_tokens, manifest.pad_id, manifest.keep_end
    return Tokenizer(definition, *limits, manifest.token_types)


def write_exported(prepared: Prepared, config: Mapping[str, object], target: Path) -> None:
    graph = prepared.graph
    assert graph is not None
    sources = {TOKENIZER: prepared.tokenizer}
    sources |= {str(file.relative_to(graph.parent)): file for file in (graph, *sidecars(graph))}
    if prepared.manifest.exported and graph.with_name(UNPADDED_GRAPH).exists():
        sources[UNPADDED_GRAPH] = graph.with_name(UNPADDED_GRAPH)
    manifest = asdict(prepared.manifest)
    for name in _NOT_EXPORTED:
        del manifest[name]
    with new_folder(target) as draft:
        for name, source in sources.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / name)
        write_json(draft / "config.json", config)
        description = {
            "schema_version": _FORMAT.version,
            **vars(prepared),
            "tokenizer": TOKENIZER,
            "graph": graph.name,
            "manifest": manifest,
            "head": asdict(prepared.head) | {"objective": prepared.head.name},
            "files": {name: file_digest(draft / name) for name in sources},
        }
        write_json(draft / DESCRIPTION, description)
        # The user who serves is often not the one who exported.
        for file in draft.glob("*.json"):
            shutil.copymode(draft / graph.name, file)


def read_exported(path: Path) -> Prepared:
    """It keeps its source's fingerprint, so that the detector goes with it."""
    saved = _FORMAT.read(path / DESCRIPTION)
    try:
        for name, expected in saved["files"].items():
            if not (path / name).is_file() or file_digest(path / name) != expected:
                raise InputError(f"{path / name} is missing or changed. Copy the export again.")
        head = saved["head"]
        return Prepared(
            tokenizer=path / saved["tokenizer"],
            graph=path / saved["graph"],
            manifest=typed(Manifest, saved["manifest"]),
            head=HEADS[head.pop("objective")](**{key: _frozen(head[key]) for key in head}),
            **{name: saved[name] for name in ("fingerprint", "precision", "task")},
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path / DESCRIPTION} is damaged. Copy the export again.") from error


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
