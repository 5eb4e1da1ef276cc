"""This module describes a prepared model, whose files are checked and ready to run.

The cache holds prepared models. `audit export` writes one as a folder of its own, which runs on a
host that has no torch and no connection to the Hub.
"""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import sidecars
from nlpaudit.model.load.recipe import Recheck
from nlpaudit.storage.files import Format, file_digest, new_folder, validated, write_json
from nlpaudit.storage.upgrades.model import upgrade_export
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.heads import HEADS
from nlpaudit.tasks.template import Template, make_tokenizer

_FORMAT = Format("an exported model", 4, upgrade_export, fix="Copy the export again.")
_NOT_EXPORTED = ("architecture", "problem_type", "short_graph", "cautions")
"""An export needs none of these fields: it names its head, and its maker has seen the cautions."""
DESCRIPTION = "nlpaudit-model.json"
"""A folder that has this file is one that `audit export` wrote."""
GRAPH = "model.onnx"
"""This graph gives logits and features."""
ANSWERS_GRAPH = "answers.onnx"
"""This graph is faster, and gives no features. Not every model has one."""
UNPADDED_GRAPH = "unpadded.onnx"
"""This does the same as `GRAPH`, and on a CPU it skips the padding. Not every model has one."""
TOKENIZER = "tokenizer.json"
_RECHECK_FOLDER = "recheck"


@dataclass(frozen=True)
class Manifest:
    """This records what was learnt about a model while it was prepared."""

    outputs: int | None
    """This is the number of the logits' columns. An older export has None for spans."""
    max_tokens: int
    pad_id: int
    keep_end: bool
    """This says whether a text that is too long loses its start, and not its end."""
    exported: bool
    """This says whether we wrote the graph: from torch, or from the owner's without its softmax."""
    fused: bool
    """This says whether the graph's attention is ONNX Runtime's fused operator."""
    notices: list[str]
    token_types: bool = True
    """This says whether the model's tokenizer gives token types."""
    splits_special_tokens: bool = False
    """This says whether a special token that is written in a text is read as plain text."""
    one_row: bool = False
    """This says whether each row must run alone, as padding or a batch would change its answer."""
    template: Template | None = None
    """This is the chat template or the prompt that every query is put into."""
    longest_row: int | None = None
    """A row of more tokens is refused, as the graph's attention would fill the memory."""
    architecture: str = ""
    """This is the kind of head, as a key of `ARCHITECTURES`."""
    problem_type: str | None = None
    """This is what the end of the owner's graph showed, whatever config.json says."""
    short_graph: bool = False
    """This says whether the owner's graph takes fewer tokens than the model does."""
    cautions: list[str] = field(default_factory=list)
    identity_activation: bool = False
    """This says whether the model's files tell a server to show its one logit with no sigmoid."""


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """This is all that is needed to run a model at one precision."""

    tokenizer: Path
    graph: Path | None
    """This is None for a model that runs on torch."""
    manifest: Manifest
    config: Mapping[str, Any]
    """This is the model's config.json."""
    head: Head
    fingerprint: str
    precision: str
    task: str | None = None
    """An export remembers the task that it was made for."""
    routes: Mapping[str, "Prepared"] = field(default_factory=dict)
    """These are an embedding model's other routes. An export has a subfolder for each."""
    recheck: Recheck | None = None
    recheck_graph: Path | None = None
    """If there is a `recheck`, this graph in a wider format runs the close calls again."""


def reduced_name(source: Path) -> str:
    """Return the file name for a graph's conversion. An unpadded graph is known by its name."""
    return UNPADDED_GRAPH if source.name == UNPADDED_GRAPH else GRAPH


def read_tokenizer(path: Path, manifest: Manifest) -> Tokenizer:
    """Read a prepared tokenizer.json, and give it the limits that the manifest records."""
    return make_tokenizer(
        manifest.template,
        path.read_text(encoding="utf-8"),
        manifest.max_tokens,
        manifest.pad_id,
        manifest.keep_end,
        manifest.token_types,
        manifest.splits_special_tokens,
    )


def write_exported(prepared: Prepared, config: Mapping[str, object], target: Path) -> None:
    """Write a prepared model as a folder of its own, with a digest of each file that it runs."""
    graph = prepared.graph
    assert graph is not None
    sources = {TOKENIZER: prepared.tokenizer}
    sources |= _graph_files(graph, prepared.manifest)
    recheck = None
    if prepared.recheck and prepared.recheck_graph:
        for name, file in _graph_files(prepared.recheck_graph, prepared.manifest).items():
            sources[f"{_RECHECK_FOLDER}/{name}"] = file
        recheck_graph = f"{_RECHECK_FOLDER}/{prepared.recheck_graph.name}"
        recheck = asdict(prepared.recheck) | {"graph": recheck_graph}
    manifest = asdict(prepared.manifest)
    for name in _NOT_EXPORTED:
        del manifest[name]
    with new_folder(target) as draft:
        for name, source in sources.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / name)
        write_json(draft / "config.json", config)
        for index, route in enumerate(prepared.routes.values()):
            write_exported(route, route.config, draft / f"route-{index}")
        description = {
            "schema_version": _FORMAT.version,
            "tokenizer": TOKENIZER,
            "graph": graph.name,
            "manifest": manifest,
            "head": asdict(prepared.head) | {"objective": prepared.head.name},
            "fingerprint": prepared.fingerprint,
            "precision": prepared.precision,
            "task": prepared.task,
            "routes": list(prepared.routes),
            "recheck": recheck,
            "files": {name: file_digest(draft / name) for name in sources},
        }
        write_json(draft / DESCRIPTION, description)
        # `write_json` makes private files, but the user who serves is often not the one who
        # exported.
        for file in draft.glob("*.json"):
            shutil.copymode(draft / graph.name, file)


def _graph_files(graph: Path, manifest: Manifest) -> dict[str, Path]:
    """List the files that a graph runs from, by their paths from its folder."""
    files = {str(file.relative_to(graph.parent)): file for file in (graph, *sidecars(graph))}
    unpadded_graph = graph.with_name(UNPADDED_GRAPH)
    if manifest.exported and unpadded_graph.exists():
        files[UNPADDED_GRAPH] = unpadded_graph
    return files


def read_exported(path: Path) -> Prepared:
    """Read a folder that `audit export` wrote, and check that none of its files has changed.

    It keeps the fingerprint of its source, so a detector that was trained for that still applies.
    """
    saved = _FORMAT.read(path / DESCRIPTION)
    try:
        for name, expected_digest in saved["files"].items():
            file = path / name
            if not file.is_file() or file_digest(file) != expected_digest:
                raise InputError(f"{file} is missing or changed. Copy the export again.")
        head_type = HEADS[saved["head"].pop("objective")]
        head_fields = {name: _lists_to_tuples(value) for name, value in saved["head"].items()}
        recheck = saved.get("recheck")
        return Prepared(
            recheck=validated(Recheck, recheck) if recheck else None,
            recheck_graph=path / recheck["graph"] if recheck else None,
            tokenizer=path / saved["tokenizer"],
            graph=path / saved["graph"],
            manifest=validated(Manifest, saved["manifest"]),
            config=_exported_config(path),
            head=head_type(**head_fields),
            fingerprint=saved["fingerprint"],
            precision=saved["precision"],
            task=saved["task"],
            routes={
                name: read_exported(path / f"route-{index}")
                for index, name in enumerate(saved.get("routes", ()))
            },
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path / DESCRIPTION} is damaged. Copy the export again.") from error


def _exported_config(path: Path) -> dict[str, Any]:
    """Read an export's config.json. It only sizes a GPU's batches, so an export runs without it."""
    try:
        return dict(json.loads((path / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _lists_to_tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_lists_to_tuples(item) for item in value)
    return value
