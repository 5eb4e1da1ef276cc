"""Feeding a transformers network."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from nlpaudit_attacks.batching import by_length, pad
from nlpaudit_attacks.lessons import Tokens

PLAIN_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra")
"""Model types whose layers are plain attention followed by a layer norm."""


def layers_of(network: Any) -> list[Any]:
    lists = (m for m in network.base_model.modules() if isinstance(m, torch.nn.ModuleList))
    return list(next(lists))


def token_budget(network: Any) -> int:
    return 16_384 if network.device.type == "cuda" else 1024


def input_names(network: Any) -> list[str]:
    accepted = "token_type_ids" in inspect.signature(network.forward).parameters
    typed = accepted and getattr(network.config, "type_vocab_size", 0) > 1
    return ["input_ids", "attention_mask", *(["token_type_ids"] if typed else [])]


def tensors(network: Any, rows: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    arrays = pad(rows, getattr(network.config, "pad_token_id", None) or 0).named()
    return {
        name: torch.from_numpy(arrays[name]).to(network.device) for name in input_names(network)
    }


def last_states(encoder: Any, rows: Sequence[Tokens]) -> Iterator[tuple[int, torch.Tensor]]:
    """Each row's index with its last layer, (positions, width), shortest rows first."""
    encoder.eval()
    for indices in by_length(rows, token_budget(encoder)):
        with torch.no_grad():
            states = encoder(**tensors(encoder, [rows[index] for index in indices]))[0].cpu()
        for index, state in zip(indices, states, strict=True):
            yield index, state[: len(rows[index].ids)]
