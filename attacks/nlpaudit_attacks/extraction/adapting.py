"""Moves a public model's head towards the victim's, and no further than the answers warrant."""

from collections.abc import Sequence

import numpy as np
import torch

from nlpaudit_attacks.extraction.probe import LinearHead
from nlpaudit_attacks.lessons import Floats, Head

_STEPS, _RATE, _PULL = 15, 2e-4, 30.0
"""The pull is for each window. Chosen on SQuAD's training set, where a weaker one did harm."""


def fit_token_correction(
    logits: Sequence[Floats], states: Sequence[Floats], targets: Sequence[Floats], head: Head
) -> LinearHead:
    """What to add to each position's `logits`, from its `states`. Each has an array a window."""
    weight = torch.zeros(states[0].shape[1], logits[0].shape[1], requires_grad=True)
    optimiser = torch.optim.Adam([weight], lr=_RATE)
    for _ in range(_STEPS):
        optimiser.zero_grad()
        (_PULL * len(logits) * weight.square().sum()).backward()  # type: ignore[no-untyped-call]
        for own, state, target in zip(logits, states, targets, strict=True):
            moved = torch.tensor(own) + torch.tensor(state, dtype=torch.float32) @ weight
            head.losses(moved[None], [target], torch.ones(1, len(own), dtype=torch.long)).backward()
        optimiser.step()
    return LinearHead(weight.detach().numpy(), np.zeros(weight.shape[1], np.float32))
