"""Surveys a model folder without loading it, and names what is wrong with it."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model.load import layouts
from nlpaudit.model.load.layouts import VOCABULARY_FILES
from nlpaudit.model.load.limits import check_counts
from nlpaudit.storage.files import digest, file_digest

TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    *("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("source.spm", "target.spm", "target_vocab.json"),
)
_WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
# Saving a model again rewrites these without changing an answer.
_INCIDENTAL = ("_name_or_path", "transformers_version")
# Parsed, JSON can take twenty times its size.
_CONFIG_MEGABYTES, _VOCABULARY_MEGABYTES = 10, 50


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    config: Mapping[str, Any]
    tokenizer: Path
    """The folder that holds the tokenizer's files."""
    weights: Sequence[Path]
    """Empty for a folder that has only an ONNX graph."""
    graph: Path | None
    """The owner's own ONNX graph, if that is what runs."""
    sidecars: Sequence[Path] = ()
    layers: Sequence[Path] = ()
    """The weights of an embedding model's layers after its pooling, in order."""

    @property
    def tokenizer_files(self) -> list[Path]:
        return [self.tokenizer / n for n in TOKENIZER_FILES if (self.tokenizer / n).is_file()]

    @property
    def revision(self) -> str | None:
        """The commit, for a folder in the Hub client's cache."""
        snapshot = self.path.parent.name == "snapshots"
        return self.path.name if snapshot and re.fullmatch("[0-9a-f]{40}", self.path.name) else None

    @cached_property
    def weight_digests(self) -> list[str]:
        return [file_digest(file) for file in self.weights]

    @cached_property
    def fingerprint(self) -> str:
        """Covers every file that can change an answer, and not where the folder is."""
        config = {key: value for key, value in self.config.items() if key not in _INCIDENTAL}
        others = [*self.tokenizer_files, *([self.graph] if self.graph else []), *self.sidecars]
        others += self.layers
        return digest([config, self.weight_digests, [file_digest(file) for file in others]])


def survey(path: Path, tokenizer: Path | None = None, graph: str | None = None) -> ModelFolder:
    if (path / "adapter_config.json").exists():
        adapter = path / "adapter_model.safetensors"
        shapes = check_weights(adapter) if adapter.exists() else {}
        raise layouts.unmerged_adapter(path, read_config(path / "adapter_config.json"), shapes)
    weights = weight_files(path)
    chosen = graph_file(path, graph) if graph or not weights else None
    if not weights and chosen is None:
        raise layouts.no_weights(path)
    if weights and not (path / "config.json").exists():
        raise InputError(f"{path} has weights and no config.json. Save it with save_pretrained().")
    config = layouts.standard_config(path, read_config(path / "config.json"))
    if stated := [shape for file in weights for shape in check_weights(file).values()]:
        check_counts(config, stated, path)
    tokenizer = tokenizer or layouts.own_tokenizer(path)
    folder = ModelFolder(
        path, config, tokenizer, weights, chosen, sidecars(chosen) if chosen else ()
    )
    if not any(file.name in VOCABULARY_FILES for file in folder.tokenizer_files):
        kind = read_config(tokenizer / "tokenizer_config.json").get("tokenizer_class")
        raise layouts.no_tokenizer(tokenizer, path, kind)
    for file in folder.tokenizer_files:
        _check_present(file, _VOCABULARY_MEGABYTES)
    return folder


def read_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    if not isinstance(config := read_json(path), dict):
        raise InputError(f"{path} is not a JSON object. Restore it.")
    return config


def read_json(path: Path) -> Any:
    _check_present(
        path, _VOCABULARY_MEGABYTES if path.name in VOCABULARY_FILES else _CONFIG_MEGABYTES
    )
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({first_line(error)}). Restore it.") from error


def weight_files(path: Path) -> list[Path]:
    for name in _WEIGHT_NAMES:
        if (path / name).exists() or (path / name).is_symlink():
            files = [path / name]
        elif index := read_config(path / f"{name}.index.json"):
            shards = index.get("weight_map")
            if not isinstance(shards, dict) or not shards:
                raise InputError(f"{path / name}.index.json lists no weights. Restore it.")
            files = [inside(path, shard) for shard in sorted(set(map(str, shards.values())))]
        else:
            continue
        return files
    return []


def inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{folder} refers to {name!r}, outside itself. Save the model again.")
    return folder / name


def _check_present(file: Path, megabytes: int | None = None) -> None:
    if not file.is_file():
        raise InputError(f"{file} is missing. Copy or download the whole model again.")
    try:
        with file.open("rb") as handle:
            start = handle.read(32)
    except PermissionError:
        raise InputError(f"You may not read {file}. Check its permissions.") from None
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the file. Run `git lfs pull` there.")
    if megabytes and file.stat().st_size > megabytes * 2**20:
        raise InputError(f"{file} is over {megabytes} MB, the limit for such a file. Restore it.")


def check_weights(file: Path) -> dict[str, list[int]]:
    """Gives each tensor's shape. A pickle has no header, and so gives nothing."""
    from safetensors import SafetensorError, safe_open

    _check_present(file)
    damaged = InputError(f"{file} is cut off or damaged. Copy or download it again.")
    if file.suffix == ".safetensors":
        try:
            with safe_open(file, framework="np") as opened:
                names = opened.keys()
                return {name: opened.get_slice(name).get_shape() for name in names}
        except SafetensorError as error:
            raise damaged from error
    with file.open("rb") as handle:
        plain_pickle = handle.read(1) == b"\x80"
    if not plain_pickle and not zipfile.is_zipfile(file):
        raise damaged
    return {}


def graph_file(path: Path, wanted: str | None) -> Path | None:
    graphs = sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    names = ", ".join(str(graph.relative_to(path)) for graph in graphs) or "it has none"
    if wanted:
        named = [graph for graph in graphs if graph == path / wanted]
        named = named or [graph for graph in graphs if graph.name == wanted]
        if not named:
            raise InputError(f"{path} has no graph {wanted}. Give --graph one of its own: {names}.")
        return named[0]
    usual = [graph for graph in graphs if graph.name == "model.onnx"]
    if len(graphs) > 1 and not usual:
        raise InputError(f"{path} has several graphs. Give --graph the one you serve: {names}.")
    return next(iter(usual or graphs), None)


def sidecars(graph: Path) -> list[Path]:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import _get_all_tensors

    _check_present(graph)
    try:
        model = onnx.load(graph, load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{graph} is cut off or damaged. Copy or export it again.") from error
    entries = (entry for tensor in _get_all_tensors(model) for entry in tensor.external_data)
    names = sorted({entry.value for entry in entries if entry.key == "location"})
    files = [inside(graph.parent, name) for name in names]
    for file in files:
        _check_present(file)
    return files
