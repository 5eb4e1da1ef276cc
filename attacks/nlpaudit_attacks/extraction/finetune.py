"""This is the paper's thief, which fine-tunes a pretrained encoder on the victim's answers."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from nlpaudit_attacks.extraction import shortcuts
from nlpaudit_attacks.networks import half_type, mixed_precision, tensors, token_budget
from nlpaudit_attacks.training_types import Head, Split, TrainingExample

# These four are the settings of BERT's own fine-tuning code.
WARM_UP_SHARE = 0.1
_MAX_GRADIENT_NORM = 1.0
_WEIGHT_DECAY = 0.01
_ADAM_EPSILON = 1e-6

_BATCHES_SORTED_TOGETHER = 16
"""This is a judgement: sorting more by length saves padding, but makes the batches less random."""


@dataclass(frozen=True)
class Schedule:
    """These settings say how a network is fine-tuned."""

    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    noise: float = 0.0
    """This is the norm of the noise added to each batch's gradient, which is first clipped to 1."""
    frozen: float = 0.0
    """This share of the layers, counted from the bottom, is not trained."""


def finetune(
    network: Any,
    examples: Sequence[TrainingExample],
    head: Head,
    schedule: Schedule,
    advance: Callable[[int], None],
    split: Split,
) -> None:
    """Train the network in place, on the device where it is.

    The learning rate rises in a straight line during the warm-up, and then falls in one.
    After each batch, `advance` is called with the number of examples in it.
    """
    scaler = torch.amp.GradScaler(enabled=half_type(network) == torch.float16)
    steps = schedule.epochs * math.ceil(len(examples) / schedule.batch_size)
    warm_up_steps = max(1, round(WARM_UP_SHARE * steps))
    gpus = [network.device] if network.device.type == "cuda" else []
    with _training(network, examples, head, schedule), torch.random.fork_rng(devices=gpus):
        optimiser = _optimiser(network, schedule)
        torch.manual_seed(schedule.seed)
        for step, batch in enumerate(_batches(examples, schedule)):
            rising = (step + 1) / warm_up_steps
            falling = (steps - step) / max(1, steps - warm_up_steps)
            for group in optimiser.param_groups:
                group["lr"] = schedule.learning_rate * min(rising, falling)
            # A batch goes through in parts, which bounds memory and padding and changes no result.
            for part in split([example.tokens for example in batch], token_budget(network)):
                with mixed_precision(network):
                    loss = _loss(network, [batch[index] for index in part], head)
                torch.autograd.backward(scaler.scale(loss / len(batch)))
            scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
            if schedule.noise:
                _add_noise(network, schedule.noise)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            advance(len(batch))


@contextmanager
def _training(
    network: Any, examples: Sequence[TrainingExample], head: Head, schedule: Schedule
) -> Iterator[None]:
    """Put the network in training mode for the block, with every shortcut that applies."""
    with ExitStack() as stack:
        stack.callback(network.eval)
        network.train()
        stack.enter_context(shortcuts.lower_layers_frozen(network, schedule.frozen))
        # Noise must reach every weight, including the embeddings of words that are not used.
        if not schedule.noise:
            used_tokens = (token for example in examples for token in example.tokens.ids)
            stack.enter_context(shortcuts.only_used_words(network, used_tokens))
        if head.pooling == "first":
            stack.enter_context(shortcuts.only_first_position(network))
        yield


def _add_noise(network: Any, norm: float) -> None:
    """Add Gaussian noise of about this norm to the gradient.

    This follows DP-SGD. It gives no guarantee of privacy, because the gradient is clipped for the
    whole batch and not for each example.
    """
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    deviation = norm / math.sqrt(sum(gradient.numel() for gradient in gradients))
    for gradient in gradients:
        gradient.add_(torch.randn_like(gradient), alpha=deviation)


def _optimiser(network: Any, schedule: Schedule) -> torch.optim.Optimizer:
    """Make an AdamW optimiser that, like BERT's, does not decay biases and layer norms."""
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    matrices = [parameter for parameter in trained if parameter.ndim > 1]
    vectors = [parameter for parameter in trained if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "weight_decay": _WEIGHT_DECAY},
        {"params": vectors, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=schedule.learning_rate, eps=_ADAM_EPSILON, fused=True)


def _batches(
    examples: Sequence[TrainingExample], schedule: Schedule
) -> Iterator[list[TrainingExample]]:
    """Yield the batches of every epoch in a random order. Each has examples of similar length."""
    rng = random.Random(schedule.seed)
    size = schedule.batch_size
    group_size = size * _BATCHES_SORTED_TOGETHER
    for _ in range(schedule.epochs):
        shuffled = rng.sample(examples, len(examples))
        batches = []
        for start in range(0, len(shuffled), group_size):
            group = shuffled[start : start + group_size]
            group.sort(key=lambda example: len(example.tokens.ids))
            batches += [group[index : index + size] for index in range(0, len(group), size)]
        yield from rng.sample(batches, len(batches))


def _loss(network: Any, examples: Sequence[TrainingExample], head: Head) -> torch.Tensor:
    """Return the weighted sum of the examples' losses."""
    inputs = tensors(network, [example.tokens for example in examples])
    logits = head.logits(network(**inputs)).float()
    targets = [example.target for example in examples]
    losses: torch.Tensor = head.losses(logits, targets, inputs["attention_mask"])
    weights = losses.new_tensor([example.weight for example in examples])
    return (losses * weights).sum()
