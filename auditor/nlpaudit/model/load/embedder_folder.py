"""This module reads what sentence-transformers saves around an encoder.

That is the pooling, any later layers, the prompts and the longest input, which together are called
the stack. The stack is added to the model's config, so it is part of the fingerprint, and
`embedder` builds the network from it.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic

from nlpaudit.errors import InputError
from nlpaudit.model.load.adapter_folder import survey_model
from nlpaudit.model.load.folder import (
    ADAPTER_CONFIG,
    ModelFolder,
    check_weights,
    inside,
    read_config,
    weight_files,
)
from nlpaudit.model.load.layouts import USE_A_FUNCTION, architecture, is_setfit
from nlpaudit.model.load.modules import MODULES_FILE, Module, read_modules
from nlpaudit.model.load.router_folder import ROUTER_KINDS, read_routes
from nlpaudit.model.load.static_folder import STATIC_MODES, survey_static
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.embedding.answer import SPARSE_MODES, STACK, EmbeddingHead
from nlpaudit.tasks.heads import head_named

SETTINGS_FILE = "config_sentence_transformers.json"
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
"""Older folders turn each mode of pooling on with a flag. Their results join in this order."""

_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_LAYER_KINDS = ("Dense", "LayerNorm", "Normalize")
_ENCODER_KINDS = ("Transformer", "MLMTransformer", "BERT", "RoBERTa", "DistilBERT", "XLMRoBERTa")
_MULTI_VECTOR_TYPES = ("MultiVectorEncoder", "ColBERT")
"""sentence-transformers and PyLate save a ColBERT model under these values of `model_type`."""


class _Settings(pydantic.BaseModel):
    """These settings come from three files: the whole model's, the encoder's and the pooling's."""

    max_seq_length: int | None = pydantic.Field(None, ge=3)
    do_lower_case: bool | None = None
    truncate_dim: int | None = pydantic.Field(None, ge=1)
    max_active_dims: int | None = pydantic.Field(None, ge=1)
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    include_prompt: bool = True
    pooling_mode: str | list[str] | None = None


def survey_any(
    path: Path, tokenizer: Path | None, settings: ModelSettings, progress: Progress
) -> ModelFolder:
    """Survey a folder as `survey` does, and add the stack to an embedding model's config."""
    modules = read_modules(path)
    _refuse_colbert(path, modules)
    if saved_as_cross_encoder(path) or not any(module.kind in ROUTER_KINDS for module in modules):
        return _survey_modules(path, modules, tokenizer, settings, progress)

    def survey_route(route: list[Module]) -> ModelFolder:
        folder = _survey_modules(path, route, tokenizer, settings, progress)
        if STACK not in folder.config:
            raise _unsupported(path, "a route that gives no vector")
        return folder

    routes = read_routes(path, modules)
    others = {name: survey_route(route) for name, route in routes.others.items()}
    return with_routes(survey_route(routes.default), routes.default_names, others)


def with_routes(
    default: ModelFolder, default_names: list[str], others: Mapping[str, ModelFolder]
) -> ModelFolder:
    """Join an embedding model's routes. A request chooses one by name, as it does a prompt."""
    stack = default.config[STACK]
    route_prompts = dict.fromkeys([*default_names, *others], stack["prompt"])
    stack = {
        **stack,
        "prompts": route_prompts | stack["prompts"],
        "default_routes": default_names,
        "other_routes": list(others),
    }
    return replace(default, config={**default.config, STACK: stack}, routes=others)


def _survey_modules(
    path: Path,
    modules: list[Module],
    tokenizer: Path | None,
    settings: ModelSettings,
    progress: Progress,
) -> ModelFolder:
    """Survey the model that these modules make. There may be none."""
    if modules and modules[0].kind in STATIC_MODES and not saved_as_cross_encoder(path):
        folder = survey_static(inside(path, modules[0].path), modules[0].kind, tokenizer, settings)
        return _with_stack(folder, *read_stack(path, folder.path, modules))
    has_network = (path / "config.json").exists() or (path / ADAPTER_CONFIG).exists()
    if saved_as_cross_encoder(path) and has_network:
        return survey_model(path, tokenizer, settings.graph, progress)
    encoder_path = path
    if modules:
        if modules[0].kind not in _ENCODER_KINDS and not has_network:
            raise _unsupported(path, modules[0].kind)
        encoder_path = inside(path, modules[0].path)
    folder = survey_model(encoder_path, tokenizer, settings.graph, progress)

    task_type = TASK_TYPES.get(settings.task or "")
    wants_vectors = task_type is not None and Capability.VECTORS in task_type.head_type.capabilities
    has_head = head_named(architecture(folder.config)) is not None
    # A SetFit folder looks like an embedding model, but what its owner sells is the classifier.
    is_classifier = has_head or is_setfit(path)
    if len(modules) > 1 and (wants_vectors or not is_classifier):
        stack, layer_files = read_stack(path, folder.path, modules)
        return _with_stack(folder, stack, layer_files)
    if folder.adapter and _needs_modules_of_base(folder, folder.adapter.base):
        raise _adapter_without_modules(path, folder.adapter.base)
    if wants_vectors and not has_head:
        if modules:
            _check_kind(path, modules[0], _ENCODER_KINDS)
        return _with_stack(folder, _default_stack(folder, progress), layer_files=[])
    return folder


def _default_stack(folder: ModelFolder, progress: Progress) -> dict[str, Any]:
    """Choose the pooling that sentence-transformers gives a folder that names none."""
    path = folder.path
    config = read_config(folder.adapter.base / "config.json") if folder.adapter else folder.config
    if architecture(config).endswith("ForCausalLM") and config.get("is_causal", True):
        progress.notice(f"{path} names no pooling, so a vector is the state of the last token.")
        return {"modes": ["lasttoken"]}
    progress.notice(f"{path} names no pooling, so a vector is the mean of the last layer.")
    if architecture(folder.config).endswith("MaskedLM"):
        progress.notice(
            "If it is a SPLADE model, run `import sentence_transformers; sentence_transformers"
            f".SparseEncoder({str(path)!r}).save('sparse')`, and give the folder sparse."
        )
    return {}


def saved_as_cross_encoder(path: Path) -> bool:
    """Say whether sentence-transformers marked the folder as a cross-encoder's, as 6.3 does."""
    return read_config(path / SETTINGS_FILE).get("model_type") == "CrossEncoder"


def encoder_settings(encoder_path: Path) -> dict[str, Any]:
    """Read the encoder's own settings. Old releases named their file after the kind of encoder."""
    files = sorted(encoder_path.glob("sentence_*_config.json"))
    return read_config(files[0]) if files else {}


def _refuse_colbert(path: Path, modules: list[Module]) -> None:
    """Raise an error that says what the model is, if a text gets a vector for each token."""
    model_type = read_config(path / SETTINGS_FILE).get("model_type")
    is_from_pylate = any(module.type.startswith("pylate.") for module in modules)
    if model_type in _MULTI_VECTOR_TYPES or is_from_pylate:
        raise InputError(
            f"{path} is a ColBERT model, with a vector for each token and no pooling, which is not "
            "supported. To audit its ranking, write a Python function that scores (query, "
            "document) pairs, and give it as FILE.py:FUNCTION with --task rerank."
        )


def _with_stack(folder: ModelFolder, stack: dict[str, Any], layer_files: list[Path]) -> ModelFolder:
    config = {**folder.config, STACK: stack, "architectures": [EmbeddingHead.architecture]}
    return replace(folder, config=config, layers=layer_files)


def read_stack(
    path: Path, encoder_path: Path, modules: list[Module], gives_scores: bool = False
) -> tuple[dict[str, Any], list[Path]]:
    """Return the description of the stack, and the weights file of each layer that has one.

    With `gives_scores`, the model is a cross-encoder, whose last layer gives its scores.
    """
    # Dropout does nothing at inference.
    active_modules = [module for module in modules if module.kind != "Dropout"]
    first, *layers = active_modules or modules
    if first.kind in STATIC_MODES:
        pooling_config = {}
        built_in_mode = STATIC_MODES[first.kind]
    else:
        if not layers or layers[0].kind in _LAYER_KINDS:
            raise InputError(
                f"{path} has no pooling straight after its encoder, which is not supported. "
                f"{USE_A_FUNCTION} Add --task embedding."
            )
        pooling, *layers = layers
        _check_kind(path, first, _ENCODER_KINDS)
        _check_kind(path, pooling, ("Pooling", "SpladePooling"))
        pooling_config = _module_config(path, pooling)
        built_in_mode = _splade_mode(path, pooling, pooling_config)
    # Any other layer would make a sparse vector dense.
    layer_kinds = ("Normalize",) if built_in_mode in SPARSE_MODES else _LAYER_KINDS
    for layer in layers:
        _check_kind(path, layer, layer_kinds)

    output_names = [STACK] * len(layers)
    if gives_scores:
        if not layers or layers[-1].kind != "Dense":
            raise InputError(f"{path} is a reranker with no Dense layer last. {USE_A_FUNCTION}")
        output_names[-1] = "scores"

    model_type = read_config(path / SETTINGS_FILE).get("model_type", "SentenceTransformer")
    if model_type not in ("SentenceTransformer", "SparseEncoder") and not gives_scores:
        raise InputError(f"{path} is a {model_type} that is made of modules. {USE_A_FUNCTION}")
    settings = _read_settings(path, encoder_path, pooling_config)
    prompts = {name: text or "" for name, text in (settings.prompts or {}).items()}
    if settings.default_prompt_name not in (None, *prompts):
        raise InputError(
            f"{path / SETTINGS_FILE} names a default prompt that it lacks. Correct it."
        )
    modes = [built_in_mode]
    if not built_in_mode:
        modes = _pooling_modes(settings.pooling_mode, pooling_config, path)
    stack: dict[str, Any] = {
        **settings.model_dump(include={"max_seq_length", "do_lower_case", "include_prompt"}),
        "modes": modes,
        "prompts": prompts,
        "prompt": prompts.get(settings.default_prompt_name or "", ""),
        "layers": [
            _describe_layer(path, layer, name)
            for layer, name in zip(layers, output_names, strict=True)
        ],
    }
    if model_type == "SparseEncoder":
        if settings.max_active_dims:
            stack["layers"].append({"type": "Largest", "count": settings.max_active_dims})
    elif settings.truncate_dim and not gives_scores:
        stack["layers"].append({"type": "Truncate", "out_features": settings.truncate_dim})
    layer_files = [_weights_file(path, layer) for layer in layers if layer.kind != "Normalize"]
    return stack, layer_files


def _check_kind(path: Path, module: Module, allowed_kinds: tuple[str, ...]) -> None:
    if module.kind not in allowed_kinds:
        raise _unsupported(path, module.kind)


def _read_settings(path: Path, encoder_path: Path, pooling_config: Mapping[str, Any]) -> _Settings:
    """Merge the model's settings, the encoder's and the pooling's. A later one wins."""
    fields = read_config(path / SETTINGS_FILE)
    fields.update(encoder_settings(encoder_path))
    fields.update(pooling_config)
    try:
        return _Settings.model_validate(fields)
    except pydantic.ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        value = json.dumps(fields[name])[:60]
        raise InputError(f"{path} has the unusable {name} {value}. Correct it.") from error


def _splade_mode(path: Path, pooling: Module, config: Mapping[str, Any]) -> str:
    """Return the mode of a SpladePooling module, or "" for any other pooling."""
    if pooling.kind != "SpladePooling":
        return ""
    mode = f"splade_{config.get('pooling_strategy', 'max')}"
    activation = config.get("activation_function", "relu")
    if activation != "relu":
        mode += f"_{activation}"
    if mode not in SPARSE_MODES:
        raise InputError(
            f"{path / pooling.path}/config.json has an unknown pooling_strategy or "
            "activation_function. Use max or sum, and relu or log1p_relu."
        )
    return mode


def _pooling_modes(
    stated: str | list[str] | None, pooling_config: Mapping[str, Any], path: Path
) -> list[str]:
    """Return the modes that `pooling_mode` states, or else those that older flags turn on."""
    if isinstance(stated, str):
        modes = [stated]
    else:
        flagged = [mode for mode, flag in POOLING_FLAGS.items() if pooling_config.get(flag)]
        modes = stated or flagged or ["mean"]
    if not set(modes) <= POOLING_FLAGS.keys() or len(modes) > len(POOLING_FLAGS):
        choices = ", ".join(POOLING_FLAGS)
        raise InputError(f"{path} has an unknown pooling_mode. Use one of: {choices}.")
    return modes


def _describe_layer(path: Path, module: Module, output_name: str = STACK) -> dict[str, Any]:
    if module.kind == "Normalize":
        # Older releases saved no config for this module.
        config = read_config(inside(path, module.path) / "config.json")
        if not _works_on_pooled_vector(config):
            raise _unsupported(path, "Normalize on something other than the pooled vector")
    if module.kind != "Dense":
        return {"type": module.kind}
    config = _module_config(path, module)
    activation_path = str(config.get("activation_function", "torch.nn.Tanh"))
    activation = activation_path.rpartition(".")[2]
    if not activation_path.startswith("torch.") or activation not in _ACTIVATIONS:
        raise _unsupported(path, activation_path)
    if not _works_on_pooled_vector(config, output_name) or config.get("use_residual"):
        raise _unsupported(path, "Dense with a residual or another input")
    width = config.get("out_features")
    if not isinstance(width, int) or width < 1:
        raise InputError(f"{path / module.path}/config.json has no out_features. Restore it.")
    bias = bool(config.get("bias", True))
    return {"type": module.kind, "out_features": width, "activation": activation, "bias": bias}


def _works_on_pooled_vector(config: Mapping[str, Any], output_name: str = STACK) -> bool:
    """Say whether a layer reads the pooled vector, called `STACK`, and writes `output_name`."""
    reads = config.get("module_input_name") or STACK
    writes = config.get("module_output_name") or reads
    return (reads, writes) == (STACK, output_name)


def _module_config(path: Path, module: Module) -> dict[str, Any]:
    file = inside(path, module.path) / "config.json"
    if not file.exists():
        raise InputError(f"{file} is missing. Copy or download the whole model, with its folders.")
    return read_config(file)


def _weights_file(path: Path, module: Module) -> Path:
    folder = inside(path, module.path)
    files = weight_files(folder)
    if not files:
        raise InputError(f"{folder} has no weights. Copy or download the whole model again.")
    check_weights(files[0])
    return files[0]


def _needs_modules_of_base(folder: ModelFolder, base: Path) -> bool:
    """Say whether an adapter's answers depend on what sentence-transformers saved with its base."""
    has_head = head_named(architecture(folder.config)) is not None
    if len(read_modules(base)) > 1:
        # An adapter with a head of its own uses none of the base's later modules.
        return not has_head
    base_labels = read_config(base / "config.json").get("id2label")
    if not saved_as_cross_encoder(base) or folder.config.get("id2label") != base_labels:
        return False
    has_prompt = bool(read_config(base / SETTINGS_FILE).get("default_prompt_name"))
    settings = encoder_settings(base)
    has_chat_template = "message" in (settings.get("modality_config") or ())
    return has_prompt or has_chat_template or bool(settings.get("do_lower_case"))


def _adapter_without_modules(path: Path, base: Path) -> InputError:
    model_class = read_config(base / SETTINGS_FILE).get("model_type")
    if model_class not in ("CrossEncoder", "SparseEncoder"):
        model_class = "SentenceTransformer"
    left_out = "prompt, template or scoring" if model_class == "CrossEncoder" else "pooling"
    code = (
        f"import sentence_transformers; model = sentence_transformers.{model_class}("
        f"{str(base)!r}); model.load_adapter({str(path)!r}); model.save('adapted')"
    )
    return InputError(
        f"{path} is an adapter with no {MODULES_FILE}, so its base's {left_out} would be left "
        f"out. Run `{code}` in Python, and give the folder adapted."
    )


def _unsupported(path: Path, module_name: str) -> InputError:
    task = "rerank" if saved_as_cross_encoder(path) else "embedding"
    return InputError(
        f"{path} uses {module_name[:80]}, which is not supported in that place. "
        f"{USE_A_FUNCTION} Add --task {task}."
    )
