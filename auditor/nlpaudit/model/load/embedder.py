"""This module builds an embedding model as one transformers network.

sentence-transformers keeps an encoder, its pooling and any later layers as separate modules. Here
they are joined, so that the model loads, exports and trains as a classifier does. What follows the
encoder is called the stack, and `embedder_folder` describes it in the config, under `STACK`.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from nlpaudit.errors import InputError
from nlpaudit.model import libraries
from nlpaudit.model.load.embedder_folder import POOLING_FLAGS, SETTINGS_FILE
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.modules import MODULES_FILE
from nlpaudit.tasks.embedding.answer import STACK, EmbeddingHead
from nlpaudit_attacks.networks import input_names

State = dict[str, torch.Tensor]
"""This holds a network's weights by name."""


def pool(states: torch.Tensor, mask: torch.Tensor, mode: str) -> torch.Tensor:
    """Pool each row's states into one vector, in one of sentence-transformers' modes.

    `mask` is shaped (rows, positions, 1), with 1 for the positions that count.
    """
    if mode.startswith("splade"):
        return _pool_as_splade(states * mask, mode)
    if mode == "max":
        return (states - 1e9 * (1 - mask)).amax(dim=1)
    # Every other mode is a weighted sum over the positions.
    if mode == "cls":
        weights = _keep_nth_position(mask, 1)
    elif mode == "lasttoken":
        weights = _keep_nth_position(mask, mask.sum(dim=1, keepdim=True))
    elif mode == "weightedmean":
        weights = mask * torch.ones_like(mask).cumsum(dim=1)
    else:
        weights = mask
    total_weight = weights.sum(dim=1).clamp(min=1e-9)
    weighted_sum = (states * weights).sum(dim=1)
    if mode == "mean_sqrt_len_tokens":
        return weighted_sum / total_weight.sqrt()
    return weighted_sum / total_weight


def _pool_as_splade(logits: torch.Tensor, mode: str) -> torch.Tensor:
    """Pool a masked language model's logits, which are 0 at the positions that do not count."""
    if mode.startswith("splade_max"):
        # The activation keeps the order, so it is needed only for the largest logit.
        logits = logits.amax(dim=1, keepdim=True)
    weights = logits.relu().log1p()
    if mode.endswith("log1p_relu"):
        weights = weights.log1p()
    return weights.sum(dim=1)


def _keep_nth_position(mask: torch.Tensor, nth: torch.Tensor | int) -> torch.Tensor:
    """Return a mask of only the nth position that counts in each row, where the first is 1."""
    is_nth = mask.cumsum(dim=1) == nth
    return mask * is_nth


class _Layer(torch.nn.Module):
    """This is a layer after the pooling. Its weights have sentence-transformers' names."""

    def __init__(self, description: Mapping[str, Any], input_width: int) -> None:
        super().__init__()
        self.kind = description["type"]
        self.width = description.get("out_features", input_width)
        self.kept_count = min(description.get("count", 0), input_width)
        if self.kind == "Dense":
            self.linear = torch.nn.Linear(input_width, self.width, description.get("bias", True))
            self.activation = getattr(torch.nn, description["activation"])()
        elif self.kind == "LayerNorm":
            self.norm = torch.nn.LayerNorm(input_width)

    def forward(self, vectors: torch.Tensor) -> Any:
        if self.kind == "Dense":
            return self.activation(self.linear(vectors))
        if self.kind == "LayerNorm":
            return self.norm(vectors)
        if self.kind == "Truncate":
            return vectors[:, : self.width]
        if self.kind == "Largest":
            largest = vectors.abs().topk(self.kept_count, dim=1).indices
            return torch.zeros_like(vectors).scatter(1, largest, vectors.gather(1, largest))
        # The only kind left is Normalize.
        lengths = vectors.square().sum(dim=1, keepdim=True).sqrt()
        return vectors / lengths.clamp(min=1e-12)


class Pooler(torch.nn.Sequential):
    """This runs the stack, which turns the encoder's last layer into one vector for each row."""

    def __init__(self, stack: Mapping[str, Any], encoder_width: int) -> None:
        super().__init__()
        self.modes = stack.get("modes", EmbeddingHead.modes)
        width = encoder_width * len(self.modes)
        for description in stack.get("layers", ()):
            layer = _Layer(description, width)
            self.append(layer)
            width = layer.width

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> Any:  # type: ignore[override]
        mask = mask.unsqueeze(-1).to(states.dtype)
        vectors = torch.cat([pool(states, mask, mode) for mode in self.modes], dim=-1)
        return self.through_layers(vectors)

    def through_layers(self, vectors: torch.Tensor) -> Any:
        for layer in self:
            vectors = layer(vectors)
        return vectors


def loaded_pooler(folder: ModelFolder, width: int, layers: Sequence[State]) -> Pooler:
    """Build the stack alone, for `width` numbers a token, with the weights of its `layers`."""
    stack = folder.config[STACK]
    weights = {name: tensor.float() for name, tensor in _layer_state(stack, layers).items()}
    # The layers take no memory until they get their weights, whatever size a config claims.
    with torch.device("meta"):
        pooler = Pooler(stack, width)
    try:
        pooler.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(
            f"The layers after the pooling in {folder.path} do not fit their weights or the "
            "encoder. Save the model again with sentence-transformers."
        ) from error
    return pooler.eval()


class _SparseEmbedder(torch.nn.Module):
    """This pools a masked language model's logits. `sparse_class` joins it to such a model."""

    base_model: Any

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.after_pooling = Pooler(getattr(config, STACK), config.vocab_size)
        self.inputs = input_names(self.base_model)

    def forward(self, return_dict: bool = True, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        if "token_type_ids" not in self.inputs:
            inputs.pop("token_type_ids", None)
        logits = super().forward(**inputs, return_dict=True).logits
        return {STACK: self.after_pooling(logits, inputs["attention_mask"])}


@functools.cache
def sparse_class(masked_class: Any) -> Any:
    """Return the class of a SPLADE model that is built on this masked language model."""
    name = masked_class.__name__.removesuffix("MaskedLM") + EmbeddingHead.architecture
    return type(name, (_SparseEmbedder, masked_class), {"__module__": masked_class.__module__})


class _Embedder(torch.nn.Module):
    """This is an encoder followed by its stack.

    It is never built alone. `network_class` joins it to the transformers base class of one family
    of encoders, which supplies the attributes that are only declared here.
    """

    encoder_class: Any
    base_model_prefix: str
    base_model: Any
    config: Any

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        setattr(self, self.base_model_prefix, self.encoder_class(config))
        stack = getattr(config, STACK)
        self.after_pooling = Pooler(stack, config.hidden_size)
        # If the pooling skips the prompt, token type 1 marks the prompt's tokens, and the encoder
        # gets no token types.
        self._skips_prompt = not stack.get("include_prompt", True)
        encoder_inputs = input_names(self.base_model)
        if self._skips_prompt:
            self.inputs = [*encoder_inputs[:2], "token_type_ids"]
            self._passes_token_types = False
        else:
            self.inputs = encoder_inputs
            self._passes_token_types = "token_type_ids" in encoder_inputs
        self.post_init()  # type: ignore[operator]

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
        return_dict: bool = True,
    ) -> dict[str, torch.Tensor]:
        inputs: dict[str, Any] = {"input_ids": input_ids, "attention_mask": attention_mask}
        if self._passes_token_types:
            inputs["token_type_ids"] = token_type_ids
        states = self.base_model(**inputs)[0]
        pooling_mask = attention_mask
        if self._skips_prompt and token_type_ids is not None:
            pooling_mask = attention_mask * (1 - token_type_ids)
        return {STACK: self.after_pooling(states, pooling_mask)}

    def save_pretrained(self, folder: Path) -> None:
        """Save the model as sentence-transformers would.

        This covers only a student's stack: mean pooling, a dense layer and normalisation.
        """
        stack = getattr(self.config, STACK)
        # The stack goes into files of its own, and not into the encoder's config.json.
        delattr(self.config, STACK)
        try:
            self.base_model.save_pretrained(folder)
        finally:
            setattr(self.config, STACK, stack)

        _save_mean_pooling(folder / "1_Pooling", self.config.hidden_size)
        module_kinds = {"": "Transformer", "1_Pooling": "Pooling"}
        for layer in self.after_pooling.children():
            subfolder = f"{len(module_kinds)}_{layer.kind}"
            module_kinds[subfolder] = str(layer.kind)
            if layer.kind == "Dense":
                _save_dense(folder / subfolder, layer)
        _save_module_list(folder, module_kinds)
        _save_prompts(folder, stack)


def _save_mean_pooling(folder: Path, width: int) -> None:
    flags = {flag: mode == "mean" for mode, flag in POOLING_FLAGS.items()}
    _write_json(folder / "config.json", {"word_embedding_dimension": width, **flags})


def _save_dense(folder: Path, layer: Any) -> None:
    config = {
        "in_features": layer.linear.in_features,
        "out_features": layer.linear.out_features,
        "activation_function": "torch.nn.modules.linear.Identity",
    }
    _write_json(folder / "config.json", config)
    save_file(layer.state_dict(), folder / "model.safetensors")


def _save_module_list(folder: Path, kinds_by_subfolder: Mapping[str, str]) -> None:
    modules = []
    for index, (subfolder, kind) in enumerate(kinds_by_subfolder.items()):
        class_path = f"sentence_transformers.models.{kind}"
        modules.append({"idx": index, "name": str(index), "path": subfolder, "type": class_path})
    _write_json(folder / MODULES_FILE, modules)


def _save_prompts(folder: Path, stack: Mapping[str, Any]) -> None:
    default_names = (name for name, text in stack["prompts"].items() if text == stack["prompt"])
    settings = {"prompts": stack["prompts"], "default_prompt_name": next(default_names, None)}
    _write_json(folder / SETTINGS_FILE, settings)


def _write_json(file: Path, content: object) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content, indent=2))


def network_class(config: Any, headless_class: Any) -> Any:
    """Return the class of an embedding model with this config.

    `headless_class` is transformers' model without a head. For a model such as T5, whose headless
    class includes a decoder, only the encoder is used.
    """
    encoder_classes = libraries.transformers().MODEL_FOR_TEXT_ENCODING_MAPPING
    return _embedder_class(encoder_classes.get(type(config), headless_class))


@functools.cache
def _embedder_class(encoder_class: Any) -> Any:
    family = next(
        base for base in encoder_class.__mro__ if base.__name__.endswith("PreTrainedModel")
    )
    family_name = family.__name__.removesuffix("PreTrainedModel")
    # transformers reads a class's module to learn which kinds of attention it can have.
    attributes = {"encoder_class": encoder_class, "__module__": encoder_class.__module__}
    return type(f"{family_name}For{EmbeddingHead.architecture}", (_Embedder, family), attributes)


def whole_state(network_type: Any, encoder: State, layers: Sequence[State], config: Any) -> State:
    """Join the encoder's weights with those of the later layers, under the network's names.

    `layers` has an entry for each later layer that has weights, in order.
    """
    prefix = f"{network_type.base_model_prefix}."
    state = {key: value for key, value in encoder.items() if key.startswith(prefix)}
    if not state:
        state = {prefix + key: value for key, value in encoder.items()}
    for key, value in _layer_state(getattr(config, STACK), layers).items():
        state[EmbeddingHead.weights + key] = value
    return state


def _layer_state(stack: Mapping[str, Any], layers: Sequence[State]) -> State:
    """Join the weights of the layers that have any, under their names in a `Pooler`."""
    kinds = [layer["type"] for layer in stack.get("layers", ())]
    indices = [index for index, kind in enumerate(kinds) if kind in ("Dense", "LayerNorm")]
    return {
        f"{index}.{key}": value
        for index, weights in zip(indices, layers, strict=True)
        for key, value in weights.items()
    }
