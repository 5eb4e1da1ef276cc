"""This module finds what a folder says about its answers that we would not follow.

That is the model's own code, and those of sentence-transformers' settings that we do not apply.
Such a model would load and give wrong answers, so it is never run. Its weights can still be
compared, which is why these checks are no part of the survey. Most of these settings are outside
the fingerprint, so the checks run on every load, ahead of the cache.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.embedder_folder import (
    SETTINGS_FILE,
    encoder_settings,
    saved_as_cross_encoder,
)
from nlpaudit.model.load.folder import INPUT, SCORER, ModelFolder, read_config
from nlpaudit.model.load.layouts import USE_A_FUNCTION, architecture
from nlpaudit.model.load.modules import read_modules
from nlpaudit.tasks.classification.heads import MultiLabel
from nlpaudit.tasks.embedding.answer import STACK, is_sparse
from nlpaudit.tasks.heads import ARCHITECTURES, head_named

# The names in these constants are those of sentence-transformers 6.3's `Transformer` module.
_UNAPPLIED_SETTINGS = (
    "query_length",
    "document_length",
    "query_expansion",
    "tokenizer_name_or_path",
)
_ARGUMENT_GROUPS = (
    "model_args",
    "model_kwargs",
    "tokenizer_args",
    "processor_kwargs",
    "config_args",
    "config_kwargs",
)
"""Each of these settings holds arguments that sentence-transformers passes to transformers."""
_UNAPPLIED_CHAT_ARGUMENTS = (
    "chat_template",
    "max_length",
    "truncation",
    "restore_suffix",
    "sanitize_control_tokens",
    "tokenizer_kwargs",
)
"""These arguments of `apply_chat_template` do more than set a variable of the template."""
_TEXT_PROCESSING_GROUPS = ("common", "text")
"""These parts of `processing_kwargs` go to the tokenizer. The others are not for plain text."""
_HARMLESS_ARGUMENTS = {
    "trust_remote_code",
    "dtype",
    "torch_dtype",
    "attn_implementation",
    "use_cache",
    "padding",
    "padding_side",
    "pad_to_multiple_of",
}
"""These choose how a batch is computed, and not what the answer to one row is."""


@dataclass(frozen=True)
class Obstacle:
    """This is a reason not to run a model."""

    cause: str
    """This sentence follows the folder's name."""
    fix: str
    """This is advice for the model's owner. It may run the folder's code, so it fits no suspect."""


def refuse_obstacle(folder: ModelFolder, runs: bool) -> None:
    """Raise an error if our answers would differ from those of the library that saved the model.

    Without `runs`, the owner's own server gives the answers, so only the head must be known.
    """
    obstacle = find_obstacle(folder) if runs else _modules_obstacle(folder)
    if obstacle:
        raise InputError(f"{folder.path} {obstacle.cause} {obstacle.fix}")


def find_obstacle(folder: ModelFolder) -> Obstacle | None:
    """Return the first reason not to run the model, or None if there is none."""
    obstacle = _code_obstacle(folder) or _modules_obstacle(folder)
    if obstacle:
        return obstacle
    for route in folder.routes.values():
        if obstacle := find_obstacle(route):
            return obstacle
    if is_sparse(folder.config.get(STACK, {})):
        return _encoder_obstacle(folder, "fill-mask", "logits")
    if STACK in folder.config:
        return _encoder_obstacle(folder, "feature-extraction", "last_hidden_state")
    if saved_as_cross_encoder(folder.path):
        return _cross_encoder_obstacle(folder) or _activation_obstacle(folder)
    return _activation_obstacle(folder)


def custom_class(config: Mapping[str, Any], auto_classes: list[str]) -> str | None:
    """Return the class in the model's own code that `auto_map` puts in place of the stock one.

    An entry counts if it is for one of these `Auto` classes, or names the class that was saved.
    Any other entry, such as one for the config or for another head, is not used for an answer.
    """
    for auto_class, reference in _as_mapping(config.get("auto_map")).items():
        is_saved_class = str(reference).endswith(f".{architecture(config)}")
        if auto_class in auto_classes or is_saved_class:
            return str(reference)[:200]
    return None


def _code_obstacle(folder: ModelFolder) -> Obstacle | None:
    # An ONNX graph was traced from the model's own class, so it needs no code.
    if folder.graph:
        return None
    head = head_named(architecture(folder.config))
    scorer = folder.config.get(SCORER, {})
    if is_sparse(folder.config.get(STACK, {})):
        auto_classes = ["AutoModelForMaskedLM"]
    elif STACK in folder.config or "stack" in scorer:
        auto_classes = ["AutoModel"]
    elif scorer:
        auto_classes = ["AutoModelForCausalLM"]
    elif head:
        auto_classes = [f"AutoModelFor{head.architecture}"]
    else:
        auto_classes = ["AutoModel", *(f"AutoModelFor{name}" for name in ARCHITECTURES)]
    class_name = custom_class(folder.config, auto_classes)
    if class_name is None:
        return None
    return Obstacle(
        f"names its own class, {class_name}, under auto_map in config.json. Code that comes with "
        "a model is never run, and the stock class may give other answers.",
        "If you serve it without trust_remote_code, remove auto_map. If you trust the code: "
        + _function_advice(folder, ", trust_remote_code=True"),
    )


def _modules_obstacle(folder: ModelFolder) -> Obstacle | None:
    """Check that we know what makes a cross-encoder's score, if its first module does not."""
    if SCORER in folder.config and folder.graph:
        return Obstacle(
            "scores by layers or words that its ONNX graph may leave out.",
            "Give its PyTorch weights, without --graph.",
        )
    if SCORER in folder.config or not saved_as_cross_encoder(folder.path):
        return None
    kinds = [module.kind for module in read_modules(folder.path)]
    if kinds not in ([], ["Transformer"]):
        return Obstacle(
            f"is a reranker made of {', '.join(kinds)[:200]}, which is not supported.",
            _function_advice(folder),
        )
    return None


def _cross_encoder_obstacle(folder: ModelFolder) -> Obstacle | None:
    """Check a cross-encoder's first module, whose task depends on what comes after it."""
    scorer = folder.config.get(SCORER, {})
    if "token_ids" in scorer:
        return _encoder_obstacle(folder, "text-generation", "logits")
    if "stack" not in scorer:
        return _encoder_obstacle(folder, "sequence-classification", "logits")
    if "prompt" in folder.config.get(INPUT, {}) and not scorer["stack"]["include_prompt"]:
        return Obstacle(
            "is a cross-encoder whose pooling skips its prompt, which is not supported.",
            _function_advice(folder),
        )
    return _encoder_obstacle(folder, "feature-extraction", "last_hidden_state")


def _encoder_obstacle(folder: ModelFolder, task: str, output_name: str) -> Obstacle | None:
    """Check the settings of the first module, which we run for this task and this output."""
    settings = encoder_settings(folder.path)
    modalities = _as_mapping(settings.get("modality_config"))
    # With this entry, sentence-transformers turns even plain text into chat messages.
    chat = folder.config.get(INPUT, {}).get("chat")
    if "message" in modalities and not chat:
        return Obstacle(
            'puts its input through a chat template ("message" in sentence_bert_config.json), '
            "which would be left out.",
            _function_advice(folder),
        )
    if settings.get("transformer_task", task) != task:
        return _unapplied(folder, "transformer_task")
    usual_call = {"method": "forward", "method_output_name": output_name}
    if modalities.get("text", usual_call) != usual_call:
        return _unapplied(folder, "modality_config")
    if chat:
        known_calls = [usual_call | {"format": name} for name in ("flat", "structured")]
        if modalities["message"] not in known_calls:
            return _unapplied(folder, "modality_config")
        for name in _UNAPPLIED_CHAT_ARGUMENTS:
            if name in chat["variables"]:
                return _unapplied(folder, f"processing_kwargs.chat_template.{name}")
    for name in _UNAPPLIED_SETTINGS:
        if settings.get(name):
            return _unapplied(folder, name)

    groups = {name: settings.get(name) for name in _ARGUMENT_GROUPS}
    processing = _as_mapping(settings.get("processing_kwargs"))
    for name in _TEXT_PROCESSING_GROUPS:
        groups[f"processing_kwargs.{name}"] = processing.get(name)
    for group_name, arguments in groups.items():
        for name in _as_mapping(arguments):
            if name not in _HARMLESS_ARGUMENTS:
                return _unapplied(folder, f"{group_name}.{name[:80]}")
    return None


def _named_activation(folder: ModelFolder) -> tuple[str, Any]:
    """Return the file that names a cross-encoder's last step, and the class that it names."""
    if saved_as_cross_encoder(folder.path):
        return SETTINGS_FILE, read_config(folder.path / SETTINGS_FILE).get("activation_fn")
    class_path = _as_mapping(folder.config.get("sentence_transformers")).get("activation_fn")
    return "config.json", class_path or folder.config.get("sbert_ce_default_activation_function")


def has_identity_activation(folder: ModelFolder, columns: int | None) -> bool:
    """Say whether vLLM shows this model's one logit as it is. A `problem_type` comes first."""
    if columns != 1:
        return False
    if problem_type := folder.config.get("problem_type"):
        return bool(problem_type == "regression")
    _, class_path = _named_activation(folder)
    return str(class_path).endswith(".Identity")


def _activation_obstacle(folder: ModelFolder) -> Obstacle | None:
    """Check that a cross-encoder's last step gives either our scores or our raw scores."""
    has_several_labels = _has_several_labels(folder)
    if has_several_labels and not saved_as_cross_encoder(folder.path):
        # A classifier that was tuned from a reranker inherits the config, but not the activation.
        return None
    file_name, class_path = _named_activation(folder)

    is_multi_label = folder.config.get("problem_type") == MultiLabel.name
    our_activation = "Softmax" if has_several_labels and not is_multi_label else "Sigmoid"
    activation = str(class_path or "Identity").rpartition(".")[2]
    if activation in ("Identity", our_activation):
        return None
    fix = f'Change it to "torch.nn.Identity" to audit the raw scores and their {our_activation}.'
    if activation == "Sigmoid":
        fix = f'Add "problem_type": "{MultiLabel.name}" to its config.json.'
    return Obstacle(
        f"is a cross-encoder with the activation {activation[:80]} in {file_name}, which would "
        "not be applied.",
        fix,
    )


def _unapplied(folder: ModelFolder, setting: str) -> Obstacle:
    return Obstacle(
        f"sets {setting} in sentence_bert_config.json, which changes its answers and would not be "
        "applied.",
        _function_advice(folder),
    )


def _function_advice(folder: ModelFolder, more_arguments: str = "") -> str:
    """Say how to run the model in the library that saved it, as a predict function."""
    arguments = repr(str(folder.path)) + more_arguments
    is_cross_encoder = saved_as_cross_encoder(folder.path)
    if is_cross_encoder and _has_several_labels(folder):
        return f"{USE_A_FUNCTION} Add --task pair."
    if is_cross_encoder:
        task = "rerank"
        code = (
            "import sentence_transformers, torch; predict = sentence_transformers.CrossEncoder("
            f"{arguments}, activation_fn=torch.nn.Identity()).predict"
        )
    elif STACK not in folder.config:
        return USE_A_FUNCTION
    elif not read_modules(folder.path):
        return f"{USE_A_FUNCTION} Add --task embedding."
    elif is_sparse(folder.config[STACK]):
        task = "embedding"
        code = (
            "import functools, sentence_transformers; predict = functools.partial("
            f"sentence_transformers.SparseEncoder({arguments}).encode, "
            "convert_to_sparse_tensor=False)"
        )
    else:
        task = "embedding"
        code = (
            "import sentence_transformers; predict = sentence_transformers.SentenceTransformer("
            f"{arguments}).encode"
        )
    return f"Put `{code}` in a file, and give the model as FILE.py:predict with --task {task}."


def _has_several_labels(folder: ModelFolder) -> bool:
    """Say whether the model is a classifier with over one output. transformers' default is two."""
    if head_named(architecture(folder.config)) is None and SCORER not in folder.config:
        return False
    return len(_as_mapping(folder.config.get("id2label"))) != 1


def _as_mapping(value: object) -> Mapping[str, Any]:
    """Return a setting that should be a JSON object, or an empty one if it is anything else."""
    return value if isinstance(value, dict) else {}
