"""This thief fine-tunes an encoder so that a linear head on it gives the victim's logits.

The loss is the squared error of the logits, because cross-entropy all but ignores a small score.
The logit of a small score still says how near a text came to that class. So every answer teaches
something about every class, including the rare ones.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn import functional

from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.training_types import Floats, Split, Tokens, TrainingExample

_HEAD_GAIN = 6.0
"""The head's output is scaled by this, so that it learns this much faster than the encoder.

It is a judgement: the head starts at zero and must catch up, but larger steps are less stable.
"""


class _MeanPooled(torch.nn.Module):
    """This network pools an encoder's last layer as `probe.pool` does, and adds a linear head.

    It has those attributes of a transformers model that `finetune` uses.
    """

    def __init__(self, encoder: Any, output_count: int) -> None:
        super().__init__()
        self.base_model = encoder
        self.config = encoder.config
        self.device = encoder.device
        self.get_input_embeddings = encoder.get_input_embeddings
        self.set_input_embeddings = encoder.set_input_embeddings
        self.head = torch.nn.Linear(self.config.hidden_size, output_count, device=self.device)
        for parameter in self.head.parameters():
            torch.nn.init.zeros_(parameter)

    # `token_type_ids` is named here because `networks.input_names` looks for it in the signature.
    def forward(self, attention_mask: Any, token_type_ids: Any = None, **inputs: Any) -> Any:
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        states = self.base_model(attention_mask=attention_mask, **inputs)[0]
        with torch.autocast(self.device.type, enabled=False):
            mask = attention_mask[..., None]
            mean = (states.float() * mask).sum(dim=1) / mask.sum(dim=1)
            pooled = functional.layer_norm(mean, mean.shape[1:], eps=1e-12)
            return _HEAD_GAIN * self.head(pooled)


class _SquaredError:
    """This `Head` takes the network's output as it is, and gives its mean squared error."""

    pooling: ClassVar[str | None] = "mean"

    def logits(self, output: Any) -> Any:
        return output

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        errors = logits - logits.new_tensor(np.stack(targets))
        return errors.square().mean(dim=1)


def distill(
    encoder: Any,
    rows: Sequence[Tokens],
    logits: np.ndarray,
    weights: Sequence[float],
    schedule: Schedule,
    advance: Callable[[int], None],
    split: Split,
) -> None:
    """Train the encoder in place on the victim's logits, which are first standardised.

    The head that is trained with it is thrown away, so the caller must fit one of its own.
    """
    centre = np.average(logits, axis=0, weights=weights)
    spread = float((logits - centre).std()) or 1.0
    targets = ((logits - centre) / spread).astype(np.float32)
    network = _MeanPooled(encoder, output_count=len(centre))
    examples = list(map(TrainingExample, rows, targets, weights))
    finetune(network, examples, _SquaredError(), schedule, advance, split)
