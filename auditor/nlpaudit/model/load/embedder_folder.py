"""Reads what sentence-transformers saves around an encoder: pooling, layers, prompts and length."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic

from nlpaudit.errors import InputError
from nlpaudit.model.load.architecture import architecture
from nlpaudit.model.load.folder import (
    ModelFolder,
    check_weights,
    inside,
    read_config,
    read_json,
    survey,
    weight_files,
)
from nlpaudit.model.load.layouts import USE_A_FUNCTION
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.embedding.answer import STACK, EmbeddingHead
from nlpaudit.tasks.heads import head_named

MODULES, SETTINGS = "modules.json", "config_sentence_transformers.json"
MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Each way of pooling, with how its flag ends in older folders, in the order of their results."""
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")

_LAYERS = ("Dense", "LayerNorm", "Normalize")
_ENCODERS = ("Transformer", "BERT", "RoBERTa", "DistilBERT", "XLMRoBERTa")
_MOST_MODULES = 16


class _Module(pydantic.BaseModel):
    path: str
    type: str

    @property
    def kind(self) -> str:
        own = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if own else self.type


class _Settings(pydantic.BaseModel):
    """From the folder's own settings, its encoder's and its pooling's."""

    max_seq_length: int | None = pydantic.Field(None, ge=3)
    do_lower_case: bool | None = None
    truncate_dim: int | None = pydantic.Field(None, ge=1)
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    include_prompt: bool = True
    pooling_mode: str | list[str] | None = None


def survey_any(
    path: Path, tokenizer: Path | None, settings: ModelSettings, progress: Progress
) -> ModelFolder:
    """As `survey`. An embedding model's config then also describes what follows its encoder."""
    modules = _modules(path)
    task = TASK_TYPES.get(settings.task or "")
    asked = task is not None and Capability.VECTORS in task.head_type.capabilities
    kinds = [module.kind for module in modules]
    if kinds[:1] and kinds[0] not in _ENCODERS and not (path / "config.json").exists():
        raise _unknown(path, kinds[0])
    folder = survey(inside(path, modules[0].path) if modules else path, tokenizer, settings.graph)
    headed = head_named(architecture(folder.config)) is not None
    if len(modules) > 1 and (asked or not (headed or _is_setfit(path))):
        return _with_stack(folder, *_stack(path, folder.path, modules))
    if asked and not headed:
        progress.notice(f"{path} names no pooling, so a vector is the mean of the last layer.")
        return _with_stack(folder, {}, [])
    return folder


def _with_stack(folder: ModelFolder, stack: dict[str, Any], layers: list[Path]) -> ModelFolder:
    added = {STACK: stack, "architectures": [EmbeddingHead.architecture]}
    return replace(folder, config={**folder.config, **added}, layers=layers)


def _is_setfit(path: Path) -> bool:
    """Its owner sells the classifier, whose head is elsewhere."""
    return any((path / name).exists() for name in ("model_head.pkl", "config_setfit.json"))


def _modules(path: Path) -> list[_Module]:
    if not (path / MODULES).exists():
        return []
    listed = read_json(path / MODULES)
    try:
        modules = pydantic.TypeAdapter(list[_Module]).validate_python(listed)
    except pydantic.ValidationError as error:
        raise InputError(f"{path / MODULES} is not a list of modules. Restore it.") from error
    if len(modules) > _MOST_MODULES:
        raise InputError(f"{path / MODULES} lists over {_MOST_MODULES} modules. Restore it.")
    return modules


def _stack(path: Path, encoder: Path, modules: list[_Module]) -> tuple[dict[str, Any], list[Path]]:
    first, pooling, *rest = (module for module in modules if module.kind != "Dropout")
    for module, known in (
        (first, _ENCODERS),
        (pooling, ("Pooling",)),
        *((m, _LAYERS) for m in rest),
    ):
        if module.kind not in known:
            raise _unknown(path, module.kind)
    own, pooled = read_config(path / SETTINGS), _config(path, pooling)
    if (kind := own.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise InputError(f"{path} is a {kind} that is made of modules. {USE_A_FUNCTION}")
    named = sorted(encoder.glob("sentence_*_config.json"))
    given = {**own, **(read_config(named[0]) if named else {}), **pooled}
    try:
        read = _Settings.model_validate(given)
    except pydantic.ValidationError as error:
        field = error.errors()[0]["loc"][0]
        raise InputError(
            f"{path} has the unusable {field} {json.dumps(given[str(field)])[:60]}. Correct it."
        ) from error
    prompts = {name: text or "" for name, text in (read.prompts or {}).items()}
    if read.default_prompt_name not in (None, *prompts):
        raise InputError(f"{path / SETTINGS} names a default prompt that it lacks. Correct it.")
    stack = {
        **read.model_dump(include={"max_seq_length", "do_lower_case", "include_prompt"}),
        "modes": _modes(read.pooling_mode, pooled, path),
        "prompts": prompts,
        "prompt": prompts.get(read.default_prompt_name or "", ""),
        "layers": [_layer(path, module) for module in rest],
    }
    if read.truncate_dim:
        stack["layers"].append({"type": "Truncate", "out_features": read.truncate_dim})
    return stack, [_weights(path, module) for module in rest if module.kind != "Normalize"]


def _modes(stated: str | list[str] | None, config: Mapping[str, Any], path: Path) -> list[str]:
    flagged = [mode for mode, flag in MODES.items() if config.get(f"pooling_mode_{flag}")]
    modes = [stated] if isinstance(stated, str) else stated or flagged or ["mean"]
    if not set(modes) <= MODES.keys() or len(modes) > len(MODES):
        raise InputError(f"{path} has an unknown pooling_mode. Use one of: {', '.join(MODES)}.")
    return modes


def _layer(path: Path, module: _Module) -> dict[str, Any]:
    if module.kind != "Dense":
        return {"type": module.kind}
    config = _config(path, module)
    activation = str(config.get("activation_function", "torch.nn.Tanh"))
    name = activation.rpartition(".")[2]
    reads = {config.get(key) or STACK for key in ("module_input_name", "module_output_name")}
    if not activation.startswith("torch.") or name not in ACTIVATIONS:
        raise _unknown(path, activation)
    if reads != {STACK} or config.get("use_residual"):
        raise _unknown(path, "Dense with a residual or another input")
    if not isinstance(size := config.get("out_features"), int) or size < 1:
        raise InputError(f"{path / module.path}/config.json has no out_features. Restore it.")
    bias = bool(config.get("bias", True))
    return {"type": module.kind, "out_features": size, "activation": name, "bias": bias}


def _config(path: Path, module: _Module) -> dict[str, Any]:
    file = inside(path, module.path) / "config.json"
    if not file.exists():
        raise InputError(f"{file} is missing. Copy or download the whole model, with its folders.")
    return read_config(file)


def _weights(path: Path, module: _Module) -> Path:
    folder = inside(path, module.path)
    if not (files := weight_files(folder)):
        raise InputError(f"{folder} has no weights. Copy or download the whole model again.")
    check_weights(files[0])
    return files[0]


def _unknown(path: Path, module: str) -> InputError:
    return InputError(
        f"{path} uses {module[:80]}, and only an encoder with pooling, dense layers and "
        f"normalisation is known. {USE_A_FUNCTION} Add --task embedding."
    )
