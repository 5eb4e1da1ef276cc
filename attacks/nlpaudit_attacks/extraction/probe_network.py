"""This module writes a probe into an ordinary transformers classifier, so that it can be saved.

Two things are in the way. First, such a classifier reads the first position, while the probe reads
the mean of all positions. So one more layer is added, whose attention is uniform and whose output
is large enough to drown its residual. That puts the normalised mean at the first position.

Second, the classifier's head has an activation f between its two linear layers, while the probe is
linear. But f(c + x) - f(c - x) is linear in a small x, so two hidden units can carry each logit.
"""

from typing import Any

import torch

from nlpaudit_attacks.extraction.probe import LinearHead
from nlpaudit_attacks.networks import PLAIN_ENCODERS, layers_of

_ATTENTION_GAIN = 1e5
"""The added layer's attention is scaled by this, which makes its residual negligible."""
_SMALL_STEP = 1e-2
"""This scales x. A smaller step would be more nearly linear, but would lose more to rounding."""
_OPERATING_POINT = 0.5
"""This is c. ReLU, GELU and tanh are all smooth and rising there."""


def can_fold(config: Any, labels: int) -> bool:
    """Say whether `fold_probe` supports this encoder with this number of labels."""
    return config.model_type in PLAIN_ENCODERS and 2 * labels <= config.hidden_size


@torch.no_grad()
def fold_probe(network: Any, head: LinearHead) -> None:
    """Set the network's last layer and classifier in place, so that it gives the probe's logits.

    `network` must be the probe's encoder with one more layer than it had, and a new classifier.
    """
    _make_averaging_layer(layers_of(network)[-1])

    hidden_layer, output_layer = _linear_layers(network)[-2:]
    weight = torch.from_numpy(head.weight).T
    bias = torch.from_numpy(head.bias)
    label_count = len(bias)
    step = _SMALL_STEP / max(1.0, float(weight.norm(dim=1).max()))
    hidden_layer.weight.zero_()
    hidden_layer.weight[: 2 * label_count] = step * torch.cat([weight, -weight])
    hidden_layer.bias.fill_(_OPERATING_POINT)

    signs = torch.cat([torch.eye(label_count), -torch.eye(label_count)], dim=1)
    slope = _activation_slope(network.config.model_type)
    output_layer.weight.zero_()
    output_layer.weight[:, : 2 * label_count] = signs / (2 * step * slope)
    output_layer.bias.copy_(bias)


def _make_averaging_layer(layer: torch.nn.Module) -> None:
    """Set a transformer layer's weights so that it gives the normalised mean at every position."""
    for module in layer.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.zero_()
            module.bias.zero_()
        elif isinstance(module, torch.nn.LayerNorm):
            module.weight.fill_(1.0)
            module.bias.zero_()
    # The queries and keys stay at zero, which makes the attention uniform.
    _query, _key, value, output, _expand, _contract = _linear_layers(layer)
    value.weight.copy_(torch.eye(len(value.weight)))
    output.weight.copy_(_ATTENTION_GAIN * torch.eye(len(output.weight)))


def _linear_layers(module: torch.nn.Module) -> list[torch.nn.Linear]:
    return [inner for inner in module.modules() if isinstance(inner, torch.nn.Linear)]


def _activation_slope(model_type: str) -> float:
    """Measure the slope of the classifier's activation at the operating point."""
    activations = {"distilbert": torch.relu, "electra": torch.nn.functional.gelu}
    activation: Any = activations.get(model_type, torch.tanh)
    below, above = activation(_OPERATING_POINT + torch.tensor([-1e-4, 1e-4], dtype=torch.float64))
    return float(above - below) / 2e-4
