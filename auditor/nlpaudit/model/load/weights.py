"""This module builds a torch network from a folder, and insists that every weight was loaded.

transformers fills a missing weight with random numbers, and skips one that it does not expect.
Either would give confident wrong answers, so here both are errors. Code that comes with a model is
never run, and a pickle is opened only for its tensors.
"""

import copy
import pickle
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load import adapter, embedder, scorers, static
from nlpaudit.model.load.embedder import State
from nlpaudit.model.load.folder import SCORER, Adapter, ModelFolder
from nlpaudit.model.load.layouts import USE_A_FUNCTION, architecture, no_head
from nlpaudit.model.load.limits import MOST_LABELS, too_large
from nlpaudit.model.load.static_folder import is_static
from nlpaudit.tasks.answer_kind import Capability, Head
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.embedding.answer import STACK, EmbeddingHead, is_sparse
from nlpaudit.tasks.heads import ARCHITECTURES, head_named

_WRAPPER_PREFIXES = {"module", "_orig_mod", "model"}
"""DataParallel, torch.compile and Lightning put these before the name of every weight."""
_HARMLESS_IF_UNUSED = re.compile(
    r"position_ids|token_type_ids|pooler|^cls\.|lm_head|^vocab_|predictions|sop_classifier"
    r"|\.attn\.(masked_)?bias$|rotary_emb\.inv_freq$"
    r"|mask_predictions|^decoder\.(weight|bias)|embeddings\.position_embeddings|^loss|^criterion"
)
"""These match buffers, pretraining heads and losses, which a checkpoint often still holds."""
_LAST_LAYERS = ("classifier.out_proj.weight", "classifier.weight", "score.weight")
_SPARE_TENSORS = 500
"""A network may have twice its file's tensors and this many more, for buffers and tied weights."""
_SPARE_NUMBERS = 50_000_000
"""It may also have twice its file's numbers and this many more, which take 200 MB in fp32."""
_KEYS_THAT_LOAD_CODE = ("auto_map", "custom_pipelines", "_implementation")
"""A key of config.json that contains one of these could make transformers fetch and run code."""


def read_state(folder: ModelFolder) -> State:
    """Read all of a folder's weights, under their names in the bare model.

    An adapter is merged into them.
    """
    state: State = {}
    for file in folder.weights:
        state |= _read_file(file)
    if any("lora_A" in key or ".base_layer." in key for key in state):
        raise InputError(
            f"{folder.path} holds LoRA weights that were not merged. Where you trained it, call "
            "`model.merge_and_unload().save_pretrained('merged')`."
        )
    while _is_wrapped(state):
        state = {key.partition(".")[2]: tensor for key, tensor in state.items()}
    if folder.adapter:
        return _with_adapter(state, folder, folder.adapter)
    return state


def read_layers(folder: ModelFolder) -> list[State]:
    """Read the weights of each layer that comes after an embedding model's pooling."""
    return [_read_file(file) for file in folder.layers]


def _with_adapter(base_state: State, folder: ModelFolder, lora: Adapter) -> State:
    """Build the network that the adapter was trained on, and return its merged weights."""
    config = read_configuration(folder)
    network_type = _class_like(config, lora.class_name)
    updates, replacements = adapter.split(_read_file(lora.file))
    # A weight that the adapter replaces may have another shape in the base, as an older head has.
    prefix = f"{network_type.base_model_prefix}."
    replaced = {name.removeprefix(prefix) for name in replacements}
    kept = {
        name: tensor
        for name, tensor in base_state.items()
        if name.removeprefix(prefix) not in replaced
    }
    _check_size(network_type, config, kept | replacements, folder)
    network, report = build(network_type, config, kept, folder)
    return adapter.merged_state(network, report["missing_keys"], updates, replacements, lora)


def _class_like(config: Any, class_name: str) -> Any:
    """Return transformers' class for this config that has the same kind of head as the name."""
    transformers = libraries.transformers()
    head = head_named(class_name)
    if head:
        return network_class(config, head)
    classes = transformers.MODEL_MAPPING
    if class_name.endswith(("CausalLM", "LMHeadModel")):
        classes = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    elif class_name.endswith(("MaskedLM", "PreTraining")):
        classes = transformers.MODEL_FOR_MASKED_LM_MAPPING
    if type(config) not in classes:
        raise InputError(f"transformers has no {class_name} for this model. {USE_A_FUNCTION}")
    return classes[type(config)]


def _is_wrapped(state: State) -> bool:
    prefixes = {key.partition(".")[0] for key in state}
    return len(prefixes) == 1 and prefixes <= _WRAPPER_PREFIXES


def read_configuration(folder: ModelFolder) -> Any:
    """Turn the folder's config.json into transformers' config object."""
    transformers = libraries.transformers()
    model_type = folder.config.get("model_type")
    if model_type is None:
        raise _no_model_type(folder)
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{folder.path} has the model_type {model_type!r}, which transformers does not know, "
            f"and code that comes with a model is never run. {USE_A_FUNCTION}"
        )
    if "quantization_config" in folder.config:
        raise InputError(f"{folder.path} is quantised. Give the full weights or an ONNX export.")
    safe_fields = {
        key: value
        for key, value in folder.config.items()
        if not any(part in key for part in _KEYS_THAT_LOAD_CODE)
    }
    try:
        return transformers.CONFIG_MAPPING[model_type](**safe_fields)
    except Exception as error:  # Config validation has error classes of its own.
        raise InputError(
            f"{folder.path}/config.json is not a valid {model_type} config ({first_line(error)}). "
            "Restore it."
        ) from error


def _no_model_type(folder: ModelFolder) -> InputError:
    """Build the error for a config with no model_type, suggesting the one that its class has."""
    network_type = getattr(libraries.transformers(), architecture(folder.config), None)
    config_class = getattr(network_type, "config_class", None)
    model_type = getattr(config_class, "model_type", None)
    if model_type:
        fix = f'Add "model_type": "{model_type}" to it.'
    else:
        fix = 'Add it, such as "model_type": "bert".'
    return InputError(f"{folder.path}/config.json has no model_type. {fix}")


def load_network(folder: ModelFolder, attention: str | None = None) -> Any:
    """Load the model with its trained head, in fp32, ready for inference.

    `attention` is transformers' `attn_implementation`.
    """
    if is_static(folder):
        return static.load_network(folder, read_state(folder), read_layers(folder))
    scorer = folder.config.get(SCORER, {})
    if "stack" in scorer:
        as_embedder = {STACK: scorer["stack"], "architectures": [EmbeddingHead.architecture]}
        folder = replace(folder, config={**folder.config, **as_embedder})
    network = _load_stock_network(folder, attention)
    if "token_ids" in scorer or scorers.is_causal(network):
        # Nothing is generated, so keys and values are not worth keeping.
        network.config.get_text_config().use_cache = False

    if "stack" in scorer:
        network.config.num_labels = scorer["stack"]["layers"][-1]["out_features"]
        return scorers.ModulesForSequenceClassification(network)
    if "token_ids" in scorer:
        token_ids = scorer["token_ids"]
        if not 0 <= min(token_ids) <= max(token_ids) < len(network.get_output_embeddings().weight):
            raise InputError(f"{folder.path} scores by a token that the model lacks. Restore it.")
        return scorers.NextTokenForSequenceClassification(
            network, token_ids, scorer["as_difference"]
        )
    is_classifier = type(network).__name__.endswith(SingleLabel.architecture)
    has_pad_token = getattr(network.config.get_text_config(), "pad_token_id", None) is not None
    if is_classifier and scorers.reads_last_token(network) and not has_pad_token:
        return scorers.UnpaddedDecoderForSequenceClassification(network)
    return network


def _load_stock_network(folder: ModelFolder, attention: str | None) -> Any:
    """Load the network of transformers, or the embedding model, that the weights are for."""
    class_name = architecture(folder.config)
    config = read_configuration(folder)
    state = read_state(folder)
    head = _head_type(class_name, state)
    if "token_ids" in folder.config.get(SCORER, {}):
        network_type = libraries.transformers().MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
        if network_type is None:
            raise InputError(
                f"transformers has no {config.model_type} text generator. {USE_A_FUNCTION}"
            )
    else:
        network_type = network_class(config, head)
    gives_vectors = Capability.VECTORS in head.capabilities
    if gives_vectors and is_sparse(folder.config.get(STACK, {})):
        network_type = embedder.sparse_class(_class_like(config, "AutoModelForMaskedLM"))
    elif gives_vectors:
        state = embedder.whole_state(network_type, state, read_layers(folder), config)
    elif class_name and not hasattr(libraries.transformers(), class_name):
        raise InputError(
            f"{folder.path} has a custom head, {class_name}. If it differs from the standard class "
            f'only in training, set "architectures": ["{network_type.__name__}"] in config.json, '
            'with "problem_type": "multi_label_classification" if its labels are independent. '
            f"If not: {USE_A_FUNCTION}"
        )
    # If the config names no labels, the classifier's last layer shows how many there are.
    last_layer = next((state[name] for name in _LAST_LAYERS if name in state), None)
    if last_layer is not None and last_layer.ndim and "id2label" not in folder.config:
        config.num_labels = min(len(last_layer), MOST_LABELS)
    _check_size(network_type, config, state, folder)
    network, report = build(network_type, config, state, folder, attention)
    _refuse_missing_weights(report, folder, gives_vectors)
    _refuse_unused_weights(report, folder, network)
    return network.eval()


def _refuse_missing_weights(
    report: Mapping[str, Any], folder: ModelFolder, gives_vectors: bool
) -> None:
    missing = sorted(report["missing_keys"])
    if gives_vectors:
        # An embedding model never reads BERT's own pooler, and is often saved without it.
        missing = [key for key in missing if "pooler" not in key]
    if not missing:
        return
    class_name = architecture(folder.config)
    if head_named(class_name) or SCORER in folder.config:
        raise InputError(
            f"{folder.path} lacks {len(missing)} weights, such as {missing[0]}, so its answers "
            "would be random. Save it again with save_pretrained(). If the head is your own: "
            + USE_A_FUNCTION
        )
    if re.search("MaskedLM|PreTraining", class_name):
        raise no_head(folder.path, "a masked language model", missing[0])
    raise no_head(folder.path, "a base encoder", missing[0])


def _refuse_unused_weights(report: Mapping[str, Any], folder: ModelFolder, network: Any) -> None:
    unused = sorted(key for key in report["unexpected_keys"] if not _HARMLESS_IF_UNUSED.search(key))
    if unused:
        raise InputError(
            f"{folder.path} has {len(unused)} weights that {type(network).__name__} would ignore, "
            f"such as {unused[0]}. Check config.json. If the head is your own: {USE_A_FUNCTION}"
        )


def _check_size(network_type: Any, config: Any, state: State, folder: ModelFolder) -> None:
    """Check that the config does not describe a network far larger than its weights.

    The network is built on torch's meta device, which takes no memory, and each tensor is counted
    as it is made, so that building stops as soon as there are too many.
    """
    tensors_left = 2 * len(state) + _SPARE_TENSORS
    numbers_left = 2 * sum(tensor.numel() for tensor in state.values()) + _SPARE_NUMBERS

    def count(_module: object, _name: str, tensor: torch.Tensor | None) -> None:
        nonlocal tensors_left, numbers_left
        tensors_left -= 1
        if tensor is not None:
            numbers_left -= tensor.numel()
        if tensors_left < 0 or numbers_left < 0:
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
        raise _does_not_load(folder, error) from error


def _head_type(class_name: str, state: State) -> type[Head]:
    """Return the kind of head that the weights hold.

    The weights overrule the config, which can name no head, or a classifier where they hold
    another kind. Only for an embedding model is the config always believed.
    """
    stated_head = head_named(class_name) or SingleLabel
    if Capability.VECTORS in stated_head.capabilities:
        return stated_head
    for head in ARCHITECTURES.values():
        # Several kinds of head share the name of a classifier's weights, so that tells nothing.
        if head.weights == SingleLabel.weights:
            continue
        if any(key.startswith(head.weights) for key in state):
            return head
    return stated_head


def network_class(config: Any, head: type[Head]) -> Any:
    """Return the class of the network that has this config and this kind of head."""
    classes = getattr(libraries.transformers(), head.classes)
    if type(config) not in classes:
        raise InputError(
            f"transformers has no such head for a {config.model_type} model. " + USE_A_FUNCTION
        )
    network_type = classes[type(config)]
    if Capability.VECTORS in head.capabilities:
        return embedder.network_class(config, network_type)
    return network_type


def build(
    network_type: Any, config: Any, state: State, folder: ModelFolder, attention: str | None = None
) -> tuple[Any, Mapping[str, Any]]:
    """Build a network with these weights.

    Return it with transformers' report of the `missing_keys` and the `unexpected_keys`, which the
    caller must judge. A weight of the wrong shape is always an error.
    """
    try:
        network, report = network_type.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=torch.float32,
            attn_implementation=attention,
            output_loading_info=True,
            # The report then lists the mismatches, from which a clearer error is made below.
            ignore_mismatched_sizes=True,
        )
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise _does_not_load(folder, error) from error
    if report["mismatched_keys"]:
        key, saved_shape, expected_shape = min(report["mismatched_keys"])
        raise InputError(
            f"{folder.path}: {key} has the shape {list(saved_shape)}, and config.json implies "
            f"{list(expected_shape)}. Use the config.json that was saved with these weights."
        )
    return network, report


def _does_not_load(folder: ModelFolder, error: Exception) -> InputError:
    return InputError(f"{folder.path} does not load ({first_line(error)}). Check its config.json.")


def _read_file(file: Path) -> State:
    return load_file(file) if file.suffix == ".safetensors" else _unpickle(file)


def _unpickle(file: Path) -> State:
    """Read the weights from a file that `torch.save` wrote, without running any code in it."""
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{file} is a pickled whole model or holds other objects, and loading it could run "
            "code. Load it in your own code, and save it with save_pretrained()."
        ) from error
    except (RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{file} is cut off or damaged. Copy or download it again.") from error
    # A training checkpoint keeps the weights under one of these keys, beside the optimiser's state.
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("model_state_dict", content))
    if not isinstance(content, dict) or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{file} holds no weights by name. Save it with save_pretrained().")
    return dict(content)
