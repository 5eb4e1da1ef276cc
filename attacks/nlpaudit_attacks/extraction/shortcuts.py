"""Work that fine-tuning can leave out. Each holds for the length of a `with` block."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional

from nlpaudit_attacks.networks import PLAIN_ENCODERS, layers_of


class _UsedRows(torch.nn.Module):
    def __init__(self, table: torch.nn.Embedding, used: torch.Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(table.weight.detach()[used], table.weight.requires_grad)
        self._places = torch.zeros(len(table.weight), dtype=torch.long, device=used.device)
        self._places[used] = torch.arange(len(used), device=used.device)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return functional.embedding(self._places[ids], self.weight)


@contextmanager
def only_used_words(network: Any, tokens: Iterable[int]) -> Iterator[None]:
    """The other rows of the embedding table get no gradient, yet cost as much in every step."""
    table = network.get_input_embeddings()
    if type(table) is not torch.nn.Embedding:
        yield
        return
    used = torch.tensor(sorted(set(tokens)), device=table.weight.device)
    rows = _UsedRows(table, used)
    network.set_input_embeddings(rows)
    try:
        yield
    finally:
        table.weight.data[used] = rows.weight.data
        network.set_input_embeddings(table)


@contextmanager
def only_first_position(network: Any) -> Iterator[None]:
    """A classifier reads one position, so after the last attention the others can go."""
    if network.config.model_type not in PLAIN_ENCODERS:
        yield
        return
    norm = next(m for m in layers_of(network)[-1].modules() if isinstance(m, torch.nn.LayerNorm))
    with norm.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],)):
        yield


@contextmanager
def lower_layers_frozen(network: Any, share: float) -> Iterator[None]:
    """With the embeddings. The backward pass then stops above them."""
    layers = layers_of(network) if share else []
    frozen = [network.base_model.embeddings, *layers[: int(share * len(layers))]] if share else []
    for module in frozen:
        module.requires_grad_(False).eval()
    try:
        yield
    finally:
        for module in frozen:
            module.requires_grad_(True)
