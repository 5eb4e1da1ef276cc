"""Builds the torch network from a folder, and insists that every weight was really loaded."""

import copy
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load import embedder
from nlpaudit.model.load.architecture import architecture
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.layouts import USE_A_FUNCTION, no_head
from nlpaudit.model.load.limits import MOST_LABELS, too_large
from nlpaudit.tasks.answer_kind import Capability, Head
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.heads import ARCHITECTURES, head_named

State = dict[str, torch.Tensor]

# Left by DataParallel, torch.compile and Lightning.
_WRAPPERS = {"module", "_orig_mod", "model"}
_HARMLESS = re.compile(
    r"position_ids|token_type_ids|pooler|^cls\.|lm_head|^vocab_|predictions|sop_classifier"
    r"|mask_predictions|^decoder\.(weight|bias)|embeddings\.position_embeddings|^loss|^criterion"
)
_SPARE_TENSORS, _SPARE_NUMBERS = 500, 50_000_000
_LOADS_CODE = ("auto_map", "custom_pipelines", "_implementation")


def read_state(folder: ModelFolder) -> State:
    state: State = {}
    for file in folder.weights:
        state |= _read_file(file)
    if any("lora_A" in key or ".base_layer." in key for key in state):
        raise InputError(
            f"{folder.path} holds LoRA weights that were not merged. Where you trained it, call "
            "`model.merge_and_unload().save_pretrained('merged')`."
        )
    while len(outer := {key.partition(".")[0] for key in state}) == 1 and outer <= _WRAPPERS:
        state = {key.partition(".")[2]: tensor for key, tensor in state.items()}
    return state


def read_configuration(folder: ModelFolder) -> Any:
    transformers = libraries.transformers()
    kind = folder.config.get("model_type")
    if kind is None:
        named = getattr(transformers, architecture(folder.config), None)
        usual = getattr(getattr(named, "config_class", None), "model_type", None)
        fix = f'"model_type": "{usual}" to it' if usual else 'it, such as "model_type": "bert"'
        raise InputError(f"{folder.path}/config.json has no model_type. Add {fix}.")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{folder.path} has the model_type {kind!r}, which transformers does not know, and "
            f"code that comes with a model is never run. {USE_A_FUNCTION}"
        )
    if "quantization_config" in folder.config:
        raise InputError(f"{folder.path} is quantised. Give the full weights or an ONNX export.")
    fields = {k: v for k, v in folder.config.items() if not any(w in k for w in _LOADS_CODE)}
    try:
        return transformers.CONFIG_MAPPING[kind](**fields)
    except Exception as error:  # Config validation has error classes of its own.
        raise InputError(
            f"{folder.path}/config.json is not a valid {kind} config ({first_line(error)}). "
            "Restore it."
        ) from error


def load_network(folder: ModelFolder, attention: str | None = None) -> Any:
    """The model with its trained head, in fp32, ready for inference."""
    transformers = libraries.transformers()
    name = architecture(folder.config)
    config, state = read_configuration(folder), read_state(folder)
    head = _head_type(name, state)
    network_type = network_class(config, head)
    gives_vectors = Capability.VECTORS in head.capabilities
    if gives_vectors:
        state = embedder.whole_state(
            network_type, state, list(map(_read_file, folder.layers)), config
        )
    elif name and not hasattr(transformers, name):
        raise InputError(
            f"{folder.path} has a custom head, {name}. If it differs from the standard class only "
            f'in training, set "architectures": ["{network_type.__name__}"] in config.json, with '
            f'"problem_type": "multi_label_classification" if its labels are independent. If not: '
            + USE_A_FUNCTION
        )
    last = state.get("classifier.out_proj.weight", state.get("classifier.weight"))
    if last is not None and last.ndim and "id2label" not in folder.config:
        config.num_labels = min(len(last), MOST_LABELS)
    _check_size(network_type, config, state, folder)
    network, report = build(network_type, config, state, folder, attention)

    # An embedding model never reads BERT's own pooler, and is often saved without it.
    missing = [k for k in report["missing_keys"] if not (gives_vectors and "pooler" in k)]
    missing.sort()
    if missing and not head_named(name):
        kind = "a masked language model" if re.search("MaskedLM|PreTraining", name) else None
        raise no_head(folder.path, kind or "a base encoder", missing[0])
    if missing:
        raise InputError(
            f"{folder.path} lacks {len(missing)} weights, such as {missing[0]}, so its answers "
            f"would be random. Save it again with save_pretrained(). If the head is your own: "
            + USE_A_FUNCTION
        )
    if unused := sorted(key for key in report["unexpected_keys"] if not _HARMLESS.search(key)):
        raise InputError(
            f"{folder.path} has {len(unused)} weights that {type(network).__name__} would ignore, "
            f"such as {unused[0]}. Check config.json. If the head is your own: {USE_A_FUNCTION}"
        )
    return network.eval()


def _check_size(network_type: Any, config: Any, state: State, folder: ModelFolder) -> None:
    """Builds the network without memory, and stops once it is far larger than its weights."""
    tensors = 2 * len(state) + _SPARE_TENSORS
    numbers = 2 * sum(tensor.numel() for tensor in state.values()) + _SPARE_NUMBERS

    def count(_module: object, _name: str, tensor: torch.Tensor | None) -> None:
        nonlocal tensors, numbers
        tensors, numbers = tensors - 1, numbers - (0 if tensor is None else tensor.numel())
        if min(tensors, numbers) < 0:
            raise too_large(folder.path, "describes a far larger model than its weights hold")

    hooks = torch.nn.modules.module
    try:
        with (
            hooks.register_module_parameter_registration_hook(count),
            hooks.register_module_buffer_registration_hook(count),
            torch.device("meta"),
        ):
            network_type(copy.deepcopy(config))
    except InputError:
        raise
    except Exception as error:  # Each architecture fails in its own way on a senseless size.
        raise InputError(
            f"{folder.path} does not load ({first_line(error)}). Check its config.json."
        ) from error


def _head_type(name: str, state: State) -> type[Head]:
    """A config can name no head, or a classifier over the weights of another head."""
    named = head_named(name) or SingleLabel
    others = (head for head in ARCHITECTURES.values() if head.weights != SingleLabel.weights)
    held = (head for head in others if any(key.startswith(head.weights) for key in state))
    if Capability.VECTORS in named.capabilities:
        return named
    return next(held, named)


def network_class(config: Any, head: type[Head]) -> Any:
    classes = getattr(libraries.transformers(), head.classes)
    if type(config) not in classes:
        raise InputError(
            f"transformers has no such head for a {config.model_type} model. " + USE_A_FUNCTION
        )
    found = classes[type(config)]
    if Capability.VECTORS in head.capabilities:
        return embedder.network_class(config, found)
    return found


def build(
    network_type: Any, config: Any, state: State, folder: ModelFolder, attention: str | None = None
) -> tuple[Any, Mapping[str, Any]]:
    """The network, and transformers' account of the keys that it did and did not use."""
    try:
        network, report = network_type.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise InputError(
            f"{folder.path} does not load ({first_line(error)}). Check its config.json."
        ) from error
    if mismatched := sorted(report["mismatched_keys"]):
        key, found, expected = mismatched[0]
        raise InputError(
            f"{folder.path}: {key} has the shape {list(found)}, and config.json implies "
            f"{list(expected)}. Use the config.json that was saved with these weights."
        )
    return network, report


def _read_file(file: Path) -> State:
    return load_file(file) if file.suffix == ".safetensors" else _unpickle(file)


def _unpickle(file: Path) -> State:
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{file} is a pickled whole model or holds other objects, and loading it could run "
            "code. Load it in your own code, and save it with save_pretrained()."
        ) from error
    except (RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{file} is cut off or damaged. Copy or download it again.") from error
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("model_state_dict", content))
    if not isinstance(content, dict) or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{file} holds no weights by name. Save it with save_pretrained().")
    return dict(content)
