"""This module surveys a LoRA adapter that peft saved, together with its base model.

The result describes the merged model. The merging itself needs torch, so it waits until the
weights are read.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load import layouts
from nlpaudit.model.load.folder import (
    ADAPTER_CONFIG,
    INPUT,
    SCORER,
    Adapter,
    ModelFolder,
    check_weights,
    graph_file,
    read_config,
    sidecars,
    survey,
    survey_weights,
    weight_files,
)
from nlpaudit.model.load.limits import check_counts
from nlpaudit.model.load.source import locate
from nlpaudit.progress import Progress

_WEIGHT_NAMES = ("adapter_model.safetensors", "adapter_model.bin")

# The names below are those of peft 0.22's `LoraConfig`. Any other setting that is switched on is
# refused, so one that a later release adds is never ignored.
_APPLIED_SETTINGS = (
    "lora_alpha",
    "alpha_pattern",
    "use_rslora",
    "use_dora",
    "lora_bias",
    "fan_in_fan_out",
)
"""These are passed on to peft. None of them can make it import a module or read a file."""
_SHOWN_BY_THE_WEIGHTS = (
    "r",
    "rank_pattern",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "modules_to_save",
    "bias",
)
"""These chose which weights were trained and their sizes, which the saved weights show."""
_OTHER_KNOWN_SETTINGS = (
    "peft_type",
    "peft_version",
    "task_type",
    "auto_mapping",
    "base_model_name_or_path",
    "revision",
    "inference_mode",
    "init_lora_weights",
    "lora_dropout",
    "eva_config",
    "megatron_core",
    "qalora_group_size",
)
"""These are read below, or matter only in training, or only beside a setting that is refused."""
_STARTS_THAT_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")
_STARTS_THAT_CAN_BE_REPEATED = ("pissa", "olora")
"""These values of `init_lora_weights` changed the base's weights, in a way that peft can redo."""
_PLAIN_PATTERN = re.compile(r"[^(|*+?{]*(?:[*+?][^(|*+?{]*){0,3}")
"""peft runs each key of `alpha_pattern` as a regular expression. One like this cannot hang."""


def survey_model(
    path: Path, tokenizer: Path | None, graph: str | None, progress: Progress
) -> ModelFolder:
    """Survey a folder as `survey` does. If it holds an adapter, describe the merged model."""
    if not (path / ADAPTER_CONFIG).exists():
        return survey(path, tokenizer, graph)
    saved_settings = read_config(path / ADAPTER_CONFIG)
    files = [path / name for name in _WEIGHT_NAMES if (path / name).exists()]
    if not files:
        raise InputError(
            f"{path} has {ADAPTER_CONFIG} and no {_WEIGHT_NAMES[0]}. Copy the whole adapter again. "
            f"If it was merged into the weights here already, remove {ADAPTER_CONFIG}."
        )
    shapes = check_weights(files[0])
    unsupported = _unsupported_setting(saved_settings)
    if unsupported:
        cause = f"holds an adapter with {unsupported[:200]}, which is not merged on loading"
        raise layouts.unmerged_adapter(path, cause, saved_settings, shapes)

    if tokenizer is None and layouts.has_vocabulary(path):
        tokenizer = path
    base = _survey_base(path, saved_settings, tokenizer, progress)
    stated_config = {**base.config, **read_config(path / "config.json")}
    config = _merged_config(stated_config, saved_settings, shapes)
    base_shapes = [shape for file in base.weights for shape in check_weights(file).values()]
    if base_shapes and shapes:
        check_counts(config, [*base_shapes, *shapes.values()], path)

    settings = {name: saved_settings[name] for name in _APPLIED_SETTINGS if name in saved_settings}
    if saved_settings.get("init_lora_weights") in _STARTS_THAT_CAN_BE_REPEATED:
        settings["init_lora_weights"] = saved_settings["init_lora_weights"]
    adapter = Adapter(files[0], settings, layouts.architecture(config), base.path)
    folder = replace(base, path=path, config=config, adapter=adapter)
    if graph and (graph_path := graph_file(path, graph)):
        return replace(folder, graph=graph_path, sidecars=sidecars(graph_path))
    return folder


def named_base(path: Path) -> str | None:
    """Name the base of the adapter in this folder, unless the base's weights are beside it."""
    name = read_config(path / ADAPTER_CONFIG).get("base_model_name_or_path")
    if weight_files(path) or not isinstance(name, str):
        return None
    return name


def _unsupported_setting(settings: Mapping[str, Any]) -> str | None:
    """Describe the first setting that we would not follow, or return None if there is none."""
    if settings.get("peft_type") != "LORA":
        return f"the peft_type {settings.get('peft_type')}"
    if settings.get("task_type") == "SEQ_2_SEQ_LM":
        return "the task_type SEQ_2_SEQ_LM"
    start = settings.get("init_lora_weights", True)
    if start not in (*_STARTS_THAT_KEEP_THE_BASE, *_STARTS_THAT_CAN_BE_REPEATED):
        return f"init_lora_weights {start}"
    known_names = {*_APPLIED_SETTINGS, *_SHOWN_BY_THE_WEIGHTS, *_OTHER_KNOWN_SETTINGS}
    for name, value in settings.items():
        if value and name not in known_names:
            return f"the setting {name}"
    patterns = settings.get("alpha_pattern") or {}
    if not isinstance(patterns, dict) or not all(map(_PLAIN_PATTERN.fullmatch, patterns)):
        return "a complex regular expression in alpha_pattern"
    return None


def _survey_base(
    path: Path, settings: Mapping[str, Any], tokenizer: Path | None, progress: Progress
) -> ModelFolder:
    """Survey the base model. As in transformers, weights beside the adapter come first."""
    if weight_files(path):
        progress.notice(
            f"Merging the LoRA adapter into the weights beside it. If those are merged already, "
            f"remove {path / ADAPTER_CONFIG}."
        )
        return survey_weights(path, tokenizer)
    name = named_base(path) or ""
    if name and settings.get("revision") and not Path(name).is_dir():
        name += f"@{settings['revision']}"
    try:
        base = survey(locate(name, progress), tokenizer)
    except InputError as error:
        raise InputError(
            f"{path} is a LoRA adapter whose base model does not load. {error} The base is named "
            f"by base_model_name_or_path in {ADAPTER_CONFIG}."
        ) from error
    if not base.weights:
        raise InputError(
            f"{path} is a LoRA adapter, and its base, {name}, has only an ONNX graph. Set "
            f"base_model_name_or_path in {ADAPTER_CONFIG} to the base's PyTorch weights."
        )
    progress.notice(f"Merging the LoRA adapter into its base model, {name}.")
    return base


def _merged_config(
    base_config: Mapping[str, Any], settings: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    """Give the base's config the head, the labels and the vocabulary that the adapter has."""
    config = {key: value for key, value in base_config.items() if key not in (INPUT, SCORER)}
    head = layouts.ADAPTER_CLASSES.get(str(settings.get("task_type")))
    # Without a task_type, peft records the class that it was given.
    recorded = settings.get("auto_mapping")
    if head == "FeatureExtraction":
        config["architectures"] = ["AutoModel"]
    elif head and not layouts.architecture(config).endswith(head):
        config["architectures"] = [f"AutoModelFor{head}"]
    elif not head and isinstance(recorded, dict) and recorded.get("base_model_class"):
        config["architectures"] = [str(recorded["base_model_class"])]

    label_count = layouts.label_count(shapes)
    labels = config.get("id2label")
    if label_count and not (isinstance(labels, dict) and len(labels) == label_count):
        # The base's labels belong to a head that the adapter replaces.
        for key in ("id2label", "label2id", "problem_type"):
            config.pop(key, None)
        config["num_labels"] = label_count
    for name, shape in shapes.items():
        # peft saves the whole table of embeddings if tokens were added to it.
        if (
            re.search(r"\.(word_embeddings|embed_tokens|wte)(\.base_layer)?\.weight$", name)
            and shape
        ):
            config["vocab_size"] = shape[0]
    return config
