"""This opens a suspect's model folder, both to ask the model and to compare its weights."""

import os
from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load.adapter_folder import named_base
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.model.load.folder import ADAPTER_CONFIG, ModelFolder, graph_file, sidecars
from nlpaudit.model.load.source import locate
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings


def survey_suspect(settings: ModelSettings, progress: Progress) -> ModelFolder:
    """Survey a folder that may be hostile: open no pickle, no code, and no file outside it."""
    path = locate(settings.name, progress)
    # A download from the Hub is all links into the client's own cache.
    if Path(settings.name).expanduser().is_dir():
        _refuse_links_out(path)
    _refuse_local_base(path)
    tokenizer = None
    if settings.tokenizer:
        tokenizer = locate(settings.tokenizer, progress, weights=False)
    # Probes name no route, so a router's other routes are never opened.
    folder = replace(survey_any(path, tokenizer, settings, progress), routes={})
    files = [*folder.weights, *folder.layers]
    if folder.adapter:
        files.append(folder.adapter.file)
    if all(file.suffix == ".safetensors" for file in files):
        return folder
    # The weights are pickled, so only an ONNX graph beside them may be used.
    graph = folder.graph or graph_file(folder.path, None)
    if graph is None or any(file.suffix != ".safetensors" for file in folder.layers):
        raise InputError(
            f"{path} holds a pickle, and a suspect's pickle is never opened. Convert it "
            "to safetensors on a machine that you can throw away, or use --answers-file."
        )
    return replace(folder, weights=[], adapter=None, graph=graph, sidecars=sidecars(graph))


def _refuse_local_base(path: Path) -> None:
    """Refuse an adapter whose base is a path on this machine, which could be the owner's model."""
    for config_file in path.rglob(ADAPTER_CONFIG):
        base = named_base(config_file.parent)
        if base and os.path.exists(os.path.expanduser(base)):
            raise InputError(
                f"{config_file} names {base[:200]!r} as its base, which is outside the suspect's "
                "folder. If that is the right base, copy its config.json, weights and tokenizer "
                f"into {config_file.parent}."
            )


def _refuse_links_out(path: Path) -> None:
    """Refuse a folder that holds a link to outside it, or a special file such as a pipe."""
    root = path.resolve()
    for entry in path.rglob("*"):
        if not entry.resolve().is_relative_to(root):
            raise InputError(
                f"{entry} is a link to outside the suspect's folder. If you made the link, copy "
                "the folder with `cp -rL`."
            )
        if entry.exists() and not (entry.is_file() or entry.is_dir()):
            raise InputError(f"{entry} is not a plain file. Remove it from the suspect's folder.")
