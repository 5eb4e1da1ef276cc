"""This module moves a public model's answers towards the victim's, for tasks that score tokens.

The thief keeps the public model as it is, and learns a linear correction to its logits. A penalty
on the correction's size keeps it from moving further than the victim's answers warrant.
"""

from collections.abc import Sequence

import numpy as np
import torch

from nlpaudit_attacks.extraction.probe import LinearHead
from nlpaudit_attacks.training_types import Floats, Head

# These three were chosen on SQuAD's training set, where a weaker penalty did harm.
_STEPS = 15
_LEARNING_RATE = 2e-4
_PENALTY_PER_WINDOW = 30.0
"""The penalty grows with the data, or many answers to nonsense would spoil the public model."""


def fit_token_correction(
    logits: Sequence[Floats], states: Sequence[Floats], targets: Sequence[Floats], head: Head
) -> LinearHead:
    """Fit a linear map from each position's state to what should be added to its logits.

    `logits`, `states` and `targets` each hold one array for each window of text.
    """
    width = states[0].shape[1]
    output_count = logits[0].shape[1]
    weight = torch.zeros(width, output_count, requires_grad=True)
    optimiser = torch.optim.Adam([weight], lr=_LEARNING_RATE)
    for _ in range(_STEPS):
        optimiser.zero_grad()
        penalty = _PENALTY_PER_WINDOW * len(logits) * weight.square().sum()
        torch.autograd.backward(penalty)
        for window_logits, window_states, target in zip(logits, states, targets, strict=True):
            correction = torch.tensor(window_states, dtype=torch.float32) @ weight
            corrected = torch.tensor(window_logits) + correction
            mask = torch.ones(1, len(window_logits), dtype=torch.long)
            head.losses(corrected[None], [target], mask).backward()
        optimiser.step()
    return LinearHead(weight.detach().numpy(), bias=np.zeros(output_count, np.float32))
