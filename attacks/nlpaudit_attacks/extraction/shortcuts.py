"""These context managers skip work during fine-tuning. Each restores the network afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional

from nlpaudit_attacks.networks import PLAIN_ENCODERS, layers_of


class _UsedRows(torch.nn.Module):
    """This stands in for an embedding table, and holds only the rows of the tokens in use."""

    def __init__(self, table: torch.nn.Embedding, used_ids: torch.Tensor) -> None:
        super().__init__()
        rows = table.weight.detach()[used_ids]
        self.weight = torch.nn.Parameter(rows, requires_grad=table.weight.requires_grad)
        self._row_of = torch.zeros(len(table.weight), dtype=torch.long, device=used_ids.device)
        self._row_of[used_ids] = torch.arange(len(used_ids), device=used_ids.device)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return functional.embedding(self._row_of[ids], self.weight)


@contextmanager
def only_used_words(network: Any, tokens: Iterable[int]) -> Iterator[None]:
    """Shrink the embedding table to these tokens, and write their trained rows back afterwards.

    The other rows would get no gradient, yet would cost the optimiser as much in every step.
    """
    table = network.get_input_embeddings()
    # A subclass may do more than look rows up.
    if type(table) is not torch.nn.Embedding:
        yield
        return
    used_ids = torch.tensor(sorted(set(tokens)), device=table.weight.device)
    used_rows = _UsedRows(table, used_ids)
    network.set_input_embeddings(used_rows)
    try:
        yield
    finally:
        table.weight.data[used_ids] = used_rows.weight.data
        network.set_input_embeddings(table)


@contextmanager
def only_first_position(network: Any) -> Iterator[None]:
    """Drop all positions but the first after the last attention, as a classifier reads no other."""
    if network.config.model_type not in PLAIN_ENCODERS:
        yield
        return
    modules = layers_of(network)[-1].modules()
    attention_norm = next(module for module in modules if isinstance(module, torch.nn.LayerNorm))
    with attention_norm.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],)):
        yield


@contextmanager
def lower_layers_frozen(network: Any, share: float) -> Iterator[None]:
    """Freeze the embeddings and this share of the layers, so that the backward pass stops early.

    A share of 0 freezes nothing, not even the embeddings.
    """
    frozen_modules = []
    if share:
        layers = layers_of(network)
        frozen_modules = [network.base_model.embeddings, *layers[: int(share * len(layers))]]
    for module in frozen_modules:
        module.requires_grad_(False).eval()
    try:
        yield
    finally:
        for module in frozen_modules:
            module.requires_grad_(True)
