"""Gradients with respect to a network's word embeddings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def embedded(network: Any) -> Iterator[list[torch.Tensor]]:
    """Collects what the embedding table gives inside the block, ready for `autograd.grad`.

    A hook, because models differ in whether they scale the `inputs_embeds` that they are given.
    """
    seen: list[torch.Tensor] = []

    def keep(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        seen.append(output.detach().requires_grad_())
        # Some models add the positions in place.
        return seen[-1].clone()

    hook = network.get_input_embeddings().register_forward_hook(keep)
    try:
        with torch.enable_grad():
            yield seen
    finally:
        hook.remove()
