"""Fine-tunes an encoder so that a linear head on its mean last layer gives the victim's logits.

Cross-entropy all but ignores a small score. Its logit still says how near a text came to each
class, so every answer teaches something about every class, also the rare ones.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn import functional

from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.lessons import Floats, Lesson, Split, Tokens

_HEAD_GAIN = 6.0
"""Scales the head, so that it learns this much faster than the encoder."""


class _MeanPooled(torch.nn.Module):
    """An encoder under `probe.pool` and a linear head, with what `finetune` asks of a network."""

    def __init__(self, encoder: Any, outputs: int) -> None:
        super().__init__()
        self.base_model, self.config, self.device = encoder, encoder.config, encoder.device
        self.get_input_embeddings = encoder.get_input_embeddings
        self.set_input_embeddings = encoder.set_input_embeddings
        self.head = torch.nn.Linear(self.config.hidden_size, outputs, device=self.device)
        for parameter in self.head.parameters():
            torch.nn.init.zeros_(parameter)

    def forward(self, attention_mask: Any, token_type_ids: Any = None, **inputs: Any) -> Any:
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        states = self.base_model(attention_mask=attention_mask, **inputs)[0]
        with torch.autocast(self.device.type, enabled=False):
            mask = attention_mask[..., None]
            mean = (states.float() * mask).sum(dim=1) / mask.sum(dim=1)
            return _HEAD_GAIN * self.head(functional.layer_norm(mean, mean.shape[1:], eps=1e-12))


class _SquaredError:
    pooling: ClassVar[str | None] = "mean"

    def logits(self, output: Any) -> Any:
        return output

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        return (logits - logits.new_tensor(np.stack(targets))).square().mean(dim=1)


def distill(
    encoder: Any,
    rows: Sequence[Tokens],
    logits: np.ndarray,
    weights: Sequence[float],
    schedule: Schedule,
    advance: Callable[[int], None],
    split: Split,
) -> None:
    """Trains the encoder in place."""
    centre = np.average(logits, axis=0, weights=weights)
    spread = float((logits - centre).std()) or 1.0
    targets = ((logits - centre) / spread).astype(np.float32)
    network = _MeanPooled(encoder, len(centre))
    lessons = list(map(Lesson, rows, targets, weights))
    finetune(network, lessons, _SquaredError(), schedule, advance, split)
