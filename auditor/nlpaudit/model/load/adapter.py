"""This module has peft merge a LoRA adapter into a network.

peft is never given the folder, whose config could make it import a module. It gets only the
settings that `adapter_folder` has checked, and tensors that were read safely.
"""

import re
import warnings
from collections.abc import Collection
from typing import Any

import torch

from nlpaudit.errors import InputError, first_line
from nlpaudit.model.load.embedder import State
from nlpaudit.model.load.folder import Adapter

_PEFT_PREFIX = "base_model.model."
"""peft puts this before the name of every weight that it saves."""


def split(saved: State) -> tuple[State, State]:
    """Divide an adapter's weights into its low-rank updates, and weights that replace the base's.

    The second are a new head, any `modules_to_save` and any trained biases.
    """
    updates = {}
    replacements = {}
    for saved_name, tensor in saved.items():
        name = saved_name.removeprefix(_PEFT_PREFIX)
        # With trained biases, peft also saves two spare copies of those of a replaced module.
        if ".modules_to_save." in name or ".original_module." in name:
            continue
        if ".lora_" in name:
            updates[name] = tensor.float()
        else:
            replacements[name.replace(".base_layer.", ".")] = tensor.float()
    return updates, replacements


def merged_state(
    network: Any, missing: Collection[str], updates: State, replacements: State, adapter: Adapter
) -> State:
    """Return the weights of the base `network` with the adapter merged in.

    The base lacked the `missing` weights, so they are random. Those that the adapter lacks too are
    left out of the result, where the usual checks will find that.
    """
    # An adapter that was trained on the bare encoder has names without the encoder's prefix.
    prefix = f"{network.base_model_prefix}."
    is_for_whole_network = any(name.startswith(prefix) for name in updates)
    if is_for_whole_network or network.base_model is network:
        prefix = ""
    updates = {prefix + name: tensor for name, tensor in updates.items()}
    replacements = {prefix + name: tensor for name, tensor in replacements.items()}

    # The output layer may share its weights with the embeddings, and an update is for only one.
    output_layer = network.get_output_embeddings()
    if output_layer is not None:
        output_layer.weight = torch.nn.Parameter(output_layer.weight.detach().clone())
    try:
        unused = network.load_state_dict(replacements, strict=False).unexpected_keys
        if unused:
            raise ValueError(f"the base has no {unused[0]}")
        state = _merge(network, updates, adapter).state_dict()
    except Exception as error:  # peft and torch fail in many ways on weights that do not fit.
        reason = (
            first_line(error) if isinstance(error, ValueError) else " ".join(str(error).split())
        )
        raise InputError(
            f"{adapter.file} does not fit its base model, {adapter.base} ({reason[:300]}). Check "
            "base_model_name_or_path and task_type in adapter_config.json."
        ) from error
    return {
        name: tensor
        for name, tensor in state.items()
        if name not in missing or name in replacements
    }


def _merge(network: Any, updates: State, adapter: Adapter) -> Any:
    import peft

    ranks = {}
    for name, tensor in updates.items():
        module, _, part = name.partition(".lora_")
        if part in ("A.weight", "embedding_A"):
            # An empty tensor takes no space in the file, so it could claim any rank.
            ranks[module] = len(tensor) if tensor.numel() else 0
    rank_pattern = {f"^{re.escape(module)}": rank for module, rank in ranks.items()}
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        config = peft.LoraConfig(
            target_modules=list(ranks), rank_pattern=rank_pattern, **adapter.settings
        )
        adapted = peft.get_peft_model(network, config)
        saved = {_PEFT_PREFIX + name: tensor for name, tensor in updates.items()}
        expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        differing = sorted(expected.keys() ^ saved.keys())
        if differing:
            raise ValueError(f"only one of them has {differing[0].removeprefix(_PEFT_PREFIX)}")
        peft.set_peft_model_state_dict(adapted, saved)
        return adapted.merge_and_unload()
