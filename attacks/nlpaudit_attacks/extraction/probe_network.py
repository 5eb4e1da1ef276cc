"""Writes a probe into an ordinary transformers classifier, so that it can be saved as one.

Those classifiers read the first position, and the probe reads the mean. One extra layer whose
attention is uniform, and loud enough to drown its residual, puts the normalised mean there.
"""

from typing import Any

import torch

from nlpaudit_attacks.extraction.probe import LinearHead
from nlpaudit_attacks.networks import PLAIN_ENCODERS, layers_of

_LOUD = 1e5
_SMALL_STEP = 1e-2
_OPERATING_POINT = 0.5


def can_fold(config: Any, labels: int) -> bool:
    return config.model_type in PLAIN_ENCODERS and 2 * labels <= config.hidden_size


@torch.no_grad()
def fold_probe(network: Any, head: LinearHead) -> None:
    """`network` is the probe's encoder with one more layer than it had, and a new head."""
    layers = layers_of(network)
    for module in layers[-1].modules():
        if isinstance(module, torch.nn.Linear | torch.nn.LayerNorm):
            module.weight.fill_(float(isinstance(module, torch.nn.LayerNorm)))
            module.bias.zero_()
    _, _, value, output, _, _ = _linears(layers[-1])
    value.weight.copy_(torch.eye(len(value.weight)))
    output.weight.copy_(_LOUD * torch.eye(len(output.weight)))

    # The head has an activation in its middle. f(c + x) - f(c - x) is linear in a small x.
    hidden, last = _linears(network)[-2:]
    weight, bias = torch.from_numpy(head.weight).T, torch.from_numpy(head.bias)
    count = len(bias)
    step = _SMALL_STEP / max(1.0, float(weight.norm(dim=1).max()))
    hidden.weight.zero_()
    hidden.weight[: 2 * count] = step * torch.cat([weight, -weight])
    hidden.bias.fill_(_OPERATING_POINT)
    last.weight.zero_()
    signs = torch.cat([torch.eye(count), -torch.eye(count)], dim=1)
    last.weight[:, : 2 * count] = signs / (2 * step * _slope(network.config.model_type))
    last.bias.copy_(bias)


def _linears(module: torch.nn.Module) -> list[torch.nn.Linear]:
    return [inner for inner in module.modules() if isinstance(inner, torch.nn.Linear)]


def _slope(model_type: str) -> float:
    activations = {"distilbert": torch.relu, "electra": torch.nn.functional.gelu}
    activation: Any = activations.get(model_type, torch.tanh)
    around = activation(_OPERATING_POINT + torch.tensor([-1e-4, 1e-4], dtype=torch.float64))
    return float(around[1] - around[0]) / 2e-4
