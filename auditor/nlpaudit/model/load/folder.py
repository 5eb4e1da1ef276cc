"""This module surveys a model's folder without loading the model, and names what is wrong with it.

The folder may come from a suspect, so every file is checked before anything parses it, and no name
in it may lead outside it.
"""

import json
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "source.spm",
    "target.spm",
    "target_vocab.json",
)
"""These files define a tokenizer. They are hashed in this order, so it must not change."""
ADAPTER_CONFIG = "adapter_config.json"
TEMPLATE_FILE = "chat_template.jinja"
INPUT = "nlpaudit_input"
SCORER = "nlpaudit_scorer"
"""`scoring_folder` adds these two keys to a config. A config.json cannot set them."""
_WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
_INCIDENTAL_KEYS = ("_name_or_path", "transformers_version")
"""Saving a model again rewrites these keys of its config, without changing an answer."""
_CONFIG_MEGABYTES = 10
"""Parsed JSON can take twenty times its size in memory, so a larger config is refused."""
_VOCABULARY_MEGABYTES = 50
"""A tokenizer's files get a higher limit, to admit a large multilingual vocabulary."""


@dataclass(frozen=True)
class Adapter:
    """This is a LoRA adapter, which is merged into its base's weights when those are read."""

    file: Path
    settings: Mapping[str, Any]
    """These are the arguments for peft's `LoraConfig` that the weights do not show."""
    class_name: str
    """This names the transformers class that the adapter was trained on."""
    base: Path


@dataclass(frozen=True)
class ModelFolder:
    """This lists the files of one model, which `survey` has found and checked."""

    path: Path
    config: Mapping[str, Any]
    tokenizer: Path
    """This is the folder that holds the tokenizer's files."""
    weights: Sequence[Path]
    """This is empty for a folder that has only an ONNX graph."""
    graph: Path | None
    """This is the owner's ONNX graph, if that is what runs."""
    sidecars: Sequence[Path] = ()
    """These files hold the weights of the owner's graph."""
    layers: Sequence[Path] = ()
    """These files hold the weights of an embedding model's layers after its pooling, in order."""
    adapter: Adapter | None = None
    """If there is one, `weights` are those of its base model."""
    routes: Mapping[str, "ModelFolder"] = field(default_factory=dict)
    """An embedding model may have other routes, by name. The other fields are the default's."""

    @property
    def tokenizer_files(self) -> list[Path]:
        candidates = [self.tokenizer / name for name in TOKENIZER_FILES]
        return [file for file in candidates if file.is_file()]

    def tokenizer_config(self) -> dict[str, Any]:
        """Read tokenizer_config.json afresh. A missing file gives an empty dict."""
        return read_config(self.tokenizer / "tokenizer_config.json")

    @property
    def revision(self) -> str | None:
        """This is the commit, if the folder is in the Hub client's cache."""
        if self.path.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", self.path.name):
            return self.path.name
        return None

    @cached_property
    def weight_digests(self) -> list[str]:
        digests = [file_digest(file) for file in self.weights]
        if self.adapter:
            digests.append(digest([file_digest(self.adapter.file), self.adapter.settings]))
        return digests

    @cached_property
    def fingerprint(self) -> str:
        """This digest covers every file that can change an answer, but not where the folder is."""
        config = {key: value for key, value in self.config.items() if key not in _INCIDENTAL_KEYS}
        other_files = self.tokenizer_files
        if self.graph:
            other_files.append(self.graph)
        other_files += [*self.sidecars, *self.layers]
        parts = [config, self.weight_digests, [file_digest(file) for file in other_files]]
        # A decoder's features were once those of its first token, and a detector that was fitted
        # on those must not be given the last token's.
        if any(map(_has_decoder_head, self.weights)):
            parts.append("last token")
        parts += [route.fingerprint for route in self.routes.values()]
        return digest(parts)


def _has_decoder_head(weights: Path) -> bool:
    """Say whether a weights file has a `score` layer. Both formats list their names first."""
    with weights.open("rb") as handle:
        return re.search(rb"(?<![a-z_.])score\.weight", handle.read(2**20)) is not None


def survey(path: Path, tokenizer: Path | None = None, graph: str | None = None) -> ModelFolder:
    """Find and check a model's files. `tokenizer` and `graph` are the flags of those names.

    An ONNX graph in the folder is used only if `graph` names it, or if there are no other weights.
    """
    _refuse_adapter(path)
    return survey_weights(path, tokenizer, graph)


def survey_weights(path: Path, tokenizer: Path | None, graph: str | None = None) -> ModelFolder:
    """Survey a folder as `survey` does, without regard to any adapter in it."""
    weights = weight_files(path)
    graph_path = None
    if graph or not weights:
        graph_path = graph_file(path, graph)
    if not weights and graph_path is None:
        raise layouts.no_weights(path)
    if weights and not (path / "config.json").exists():
        raise InputError(f"{path} has weights and no config.json. Save it with save_pretrained().")

    config = layouts.standard_config(path, read_config(path / "config.json"))
    config = {key: value for key, value in config.items() if key not in (INPUT, SCORER)}
    shapes = [shape for file in weights for shape in check_weights(file).values()]
    if shapes:
        check_counts(config, shapes, path)

    tokenizer = tokenizer or layouts.tokenizer_folder(path)
    graph_weights = sidecars(graph_path) if graph_path else ()
    folder = ModelFolder(path, config, tokenizer, weights, graph_path, graph_weights)
    if not any(file.name in VOCABULARY_FILES for file in folder.tokenizer_files):
        tokenizer_class = folder.tokenizer_config().get("tokenizer_class")
        raise layouts.no_tokenizer(tokenizer, path, tokenizer_class)
    for file in folder.tokenizer_files:
        _check_readable(file, _VOCABULARY_MEGABYTES)
    return folder


def _refuse_adapter(path: Path) -> None:
    """Raise an error that says how to merge a LoRA adapter, if the folder holds one."""
    config_file = path / ADAPTER_CONFIG
    if not config_file.exists():
        return
    weights_file = path / "adapter_model.safetensors"
    shapes = check_weights(weights_file) if weights_file.exists() else {}
    cause = "holds an adapter, and a whole model is needed here"
    raise layouts.unmerged_adapter(path, cause, read_config(config_file), shapes)


def read_config(path: Path) -> dict[str, Any]:
    """Read a file that holds a JSON object. A missing file gives an empty dict."""
    if not path.exists():
        return {}
    config = read_json(path)
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a JSON object. Restore it.")
    return config


def read_json(path: Path) -> Any:
    """Read one of a model's JSON files, after checking its size."""
    is_vocabulary = path.name in VOCABULARY_FILES
    most_megabytes = _VOCABULARY_MEGABYTES if is_vocabulary else _CONFIG_MEGABYTES
    _check_readable(path, most_megabytes)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({first_line(error)}). Restore it.") from error


def read_text(path: Path) -> str:
    """Read a small text file, such as a chat template, after checking its size."""
    _check_readable(path, _CONFIG_MEGABYTES)
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def weight_files(path: Path) -> list[Path]:
    """Return the folder's weights file or its shards, preferring safetensors to a pickle."""
    for name in _WEIGHT_NAMES:
        file = path / name
        # A broken link counts, so that a later check can say which file is missing.
        if file.exists() or file.is_symlink():
            return [file]
        index = read_config(path / f"{name}.index.json")
        if not index:
            continue
        shard_by_tensor = index.get("weight_map")
        if not isinstance(shard_by_tensor, dict) or not shard_by_tensor:
            raise InputError(f"{file}.index.json lists no weights. Restore it.")
        shard_names = {str(shard) for shard in shard_by_tensor.values()}
        return [inside(path, shard) for shard in sorted(shard_names)]
    return []


def inside(folder: Path, name: str) -> Path:
    """Join a folder and a name that one of its files gave, unless the name leads out of it."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{folder} refers to {name!r}, outside itself. Save the model again.")
    return folder / name


def _check_readable(file: Path, most_megabytes: int | None = None) -> None:
    """Check that a file exists, can be read, is no Git LFS pointer and is not too large."""
    if not file.is_file():
        raise InputError(f"{file} is missing. Copy or download the whole model again.")
    try:
        with file.open("rb") as handle:
            start = handle.read(32)
    except PermissionError:
        raise InputError(f"You may not read {file}. Check its permissions.") from None
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the file. Run `git lfs pull` there.")
    if most_megabytes and file.stat().st_size > most_megabytes * 2**20:
        raise InputError(
            f"{file} is over {most_megabytes} MB, the limit for such a file. Restore it."
        )


def check_weights(file: Path) -> dict[str, list[int]]:
    """Check that a weights file is whole, and return the shape of each tensor in its header.

    A pickle has no header, so for one the result is empty.
    """
    from safetensors import SafetensorError, safe_open

    _check_readable(file)
    damaged = InputError(f"{file} is cut off or damaged. Copy or download it again.")
    if file.suffix == ".safetensors":
        try:
            with safe_open(file, framework="np") as tensors:
                names = tensors.keys()
                return {name: tensors.get_slice(name).get_shape() for name in names}
        except SafetensorError as error:
            raise damaged from error
    # torch saves a zip archive, and its older releases saved a plain pickle.
    with file.open("rb") as handle:
        is_plain_pickle = handle.read(1) == pickle.PROTO
    if not is_plain_pickle and not zipfile.is_zipfile(file):
        raise damaged
    return {}


def graph_file(path: Path, wanted: str | None) -> Path | None:
    """Return the ONNX graph that `wanted` names, or else model.onnx, or else the only graph."""
    graphs = sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    names = ", ".join(str(graph.relative_to(path)) for graph in graphs) or "it has none"
    if wanted:
        if path / wanted in graphs:
            return path / wanted
        for graph in graphs:
            if graph.name == wanted:
                return graph
        raise InputError(f"{path} has no graph {wanted}. Give --graph one of its own: {names}.")
    for graph in graphs:
        if graph.name == "model.onnx":
            return graph
    if len(graphs) > 1:
        raise InputError(f"{path} has several graphs. Give --graph the one you serve: {names}.")
    return graphs[0] if graphs else None


def sidecars(graph: Path) -> list[Path]:
    """Return the files in which an ONNX graph keeps its weights, after checking each."""
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import _get_all_tensors

    _check_readable(graph)
    try:
        model = onnx.load(graph, load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{graph} is cut off or damaged. Copy or export it again.") from error
    names: set[str] = set()
    for tensor in _get_all_tensors(model):
        names.update(entry.value for entry in tensor.external_data if entry.key == "location")
    files = [inside(graph.parent, name) for name in sorted(names)]
    for file in files:
        _check_readable(file)
    return files
