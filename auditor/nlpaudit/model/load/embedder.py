"""An embedding model as one transformers network: an encoder, its pooling and the layers after."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from nlpaudit.model import libraries
from nlpaudit.model.load.embedder_folder import MODES, MODULES, SETTINGS
from nlpaudit.tasks.embedding.answer import STACK, EmbeddingHead
from nlpaudit_attacks.networks import input_names

State = dict[str, torch.Tensor]


def pool(states: torch.Tensor, mask: torch.Tensor, mode: str) -> torch.Tensor:
    """`mask` is (rows, positions, 1), with 1 for the positions that count."""
    if mode == "max":
        return (states - 1e9 * (1 - mask)).amax(dim=1)
    if mode in ("cls", "lasttoken"):
        place = 1 if mode == "cls" else mask.sum(dim=1, keepdim=True)
        mask = mask * (mask.cumsum(dim=1) == place)
    elif mode == "weightedmean":
        mask = mask * torch.ones_like(mask).cumsum(dim=1)
    weight = mask.sum(dim=1).clamp(min=1e-9)
    return (states * mask).sum(dim=1) / (weight.sqrt() if "sqrt" in mode else weight)


class _Layer(torch.nn.Module):
    """Its weights have the names that sentence-transformers gives them."""

    def __init__(self, description: Mapping[str, Any], width: int) -> None:
        super().__init__()
        self.kind, self.width = description["type"], description.get("out_features", width)
        if self.kind == "Dense":
            self.linear = torch.nn.Linear(width, self.width, description.get("bias", True))
            self.activation = getattr(torch.nn, description["activation"])()
        elif self.kind == "LayerNorm":
            self.norm = torch.nn.LayerNorm(width)

    def forward(self, vectors: torch.Tensor) -> Any:
        if self.kind == "Dense":
            return self.activation(self.linear(vectors))
        if self.kind == "LayerNorm":
            return self.norm(vectors)
        if self.kind == "Truncate":
            return vectors[:, : self.width]
        return vectors / vectors.square().sum(dim=1, keepdim=True).sqrt().clamp(min=1e-12)


class Pooler(torch.nn.Sequential):
    """From the last layer to the vector."""

    def __init__(self, stack: Mapping[str, Any], width: int) -> None:
        super().__init__()
        self.modes = stack.get("modes", EmbeddingHead.modes)
        width *= len(self.modes)
        for description in stack.get("layers", ()):
            self.append(layer := _Layer(description, width))
            width = layer.width

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> Any:  # type: ignore[override]
        mask = mask.unsqueeze(-1).to(states.dtype)
        vectors = torch.cat([pool(states, mask, mode) for mode in self.modes], dim=-1)
        for layer in self:
            vectors = layer(vectors)
        return vectors


class _Embedder(torch.nn.Module):
    """`network_class` joins it to the transformers class of one family of encoders."""

    encoder_class: Any
    base_model_prefix: str
    base_model: Any
    config: Any

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        setattr(self, self.base_model_prefix, self.encoder_class(config))
        stack = getattr(config, STACK)
        self.after_pooling = Pooler(stack, config.hidden_size)
        self._skips_prompt = not stack.get("include_prompt", True)
        own = input_names(self.base_model)
        self._typed = "token_type_ids" in own and not self._skips_prompt
        self.inputs = [*own[:2], "token_type_ids"] if self._skips_prompt else own
        self.post_init()  # type: ignore[operator]

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
        return_dict: bool = True,
    ) -> dict[str, torch.Tensor]:
        types = {"token_type_ids": token_type_ids} if self._typed else {}
        states = self.base_model(input_ids=input_ids, attention_mask=attention_mask, **types)[0]
        if self._skips_prompt and token_type_ids is not None:
            attention_mask = attention_mask * (1 - token_type_ids)
        return {STACK: self.after_pooling(states, attention_mask)}

    def save_pretrained(self, folder: Path) -> None:
        """As sentence-transformers would, for a student's mean pooling, dense layer and norm."""
        stack, encoder = getattr(self.config, STACK), self.base_model
        delattr(self.config, STACK)
        try:
            encoder.save_pretrained(folder)
        finally:
            setattr(self.config, STACK, stack)
        flags = {f"pooling_mode_{flag}": mode == "mean" for mode, flag in MODES.items()}
        modules = {"": "Transformer", "1_Pooling": "Pooling"}
        files = {"1_Pooling": {"word_embedding_dimension": self.config.hidden_size, **flags}}
        for layer in self.after_pooling.children():
            name = f"{len(modules)}_{layer.kind}"
            modules[name] = str(layer.kind)
            if isinstance(linear := getattr(layer, "linear", None), torch.nn.Linear):
                files[name] = {
                    "in_features": linear.in_features,
                    "out_features": linear.out_features,
                    "activation_function": "torch.nn.modules.linear.Identity",
                }
                (folder / name).mkdir(exist_ok=True)
                save_file(layer.state_dict(), folder / name / "model.safetensors")
        listed = [
            {"idx": n, "name": str(n), "path": name, "type": f"sentence_transformers.models.{kind}"}
            for n, (name, kind) in enumerate(modules.items())
        ]
        default = next((n for n, text in stack["prompts"].items() if text == stack["prompt"]), None)
        own = {"prompts": stack["prompts"], "default_prompt_name": default}
        documents = {f"{name}/config.json": config for name, config in files.items()}
        for name, content in {**documents, MODULES: listed, SETTINGS: own}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content, indent=2))


def network_class(config: Any, whole: Any) -> Any:
    """`whole` is transformers' model without a head. Of a T5, only the encoder is wanted."""
    encoders = libraries.transformers().MODEL_FOR_TEXT_ENCODING_MAPPING
    return _class_for(encoders.get(type(config), whole))


@functools.cache
def _class_for(encoder: Any) -> Any:
    family = next(base for base in encoder.__mro__ if base.__name__.endswith("PreTrainedModel"))
    name = f"{family.__name__.removesuffix('PreTrainedModel')}For{EmbeddingHead.architecture}"
    # transformers reads a class's module to learn which kinds of attention it can have.
    fields = {"encoder_class": encoder, "__module__": encoder.__module__}
    return type(name, (_Embedder, family), fields)


def whole_state(network_type: Any, encoder: State, layers: Sequence[State], config: Any) -> State:
    """The encoder's weights and those of each later layer that has any, named as in the network."""
    prefix = f"{network_type.base_model_prefix}."
    own = {key: value for key, value in encoder.items() if key.startswith(prefix)}
    state = own or {prefix + key: value for key, value in encoder.items()}
    kinds = [layer["type"] for layer in getattr(config, STACK).get("layers", ())]
    places = (n for n, kind in enumerate(kinds) if kind in ("Dense", "LayerNorm"))
    for place, weights in zip(places, layers, strict=True):
        state |= {f"{EmbeddingHead.weights}{place}.{key}": value for key, value in weights.items()}
    return state
