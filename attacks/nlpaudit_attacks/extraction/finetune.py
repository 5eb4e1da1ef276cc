"""The paper's thief: fine-tune a pretrained encoder on the victim's answers."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from nlpaudit_attacks.extraction import shortcuts
from nlpaudit_attacks.lessons import Head, Lesson, Split
from nlpaudit_attacks.networks import half_type, mixed_precision, tensors, token_budget

WARM_UP_SHARE = 0.1
_BATCHES_SORTED_TOGETHER = 16


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    noise: float = 0.0
    """The length of the noise added to each batch's clipped gradient, whose own is 1 at most."""
    frozen: float = 0.0
    """The share of the layers, from the bottom, that stay as they are."""


def finetune(
    network: Any,
    lessons: Sequence[Lesson],
    head: Head,
    schedule: Schedule,
    advance: Callable[[int], None],
    split: Split,
) -> None:
    """Trains the network in place, on the device where it is. `advance` counts lessons."""
    on_gpu = network.device.type == "cuda"
    scaler = torch.amp.GradScaler(enabled=half_type(network) == torch.float16)
    steps = schedule.epochs * math.ceil(len(lessons) / schedule.batch_size)
    warm_up = max(1, round(WARM_UP_SHARE * steps))
    rng = random.Random(schedule.seed)
    devices = [network.device] if on_gpu else []
    with _training(network, lessons, head, schedule), torch.random.fork_rng(devices=devices):
        optimiser = _optimiser(network, schedule)
        torch.manual_seed(schedule.seed)
        batches = (b for _ in range(schedule.epochs) for b in _batches(lessons, schedule, rng))
        for step, batch in enumerate(batches):
            rate = min((step + 1) / warm_up, (steps - step) / max(1, steps - warm_up))
            for group in optimiser.param_groups:
                group["lr"] = schedule.learning_rate * rate
            # A batch goes through in parts, which bounds memory and padding and changes no result.
            for part in split([lesson.tokens for lesson in batch], token_budget(network)):
                with mixed_precision(network):
                    loss = _loss(network, [batch[index] for index in part], head)
                torch.autograd.backward(scaler.scale(loss / len(batch)))
            scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            if schedule.noise:
                _add_noise(network, schedule.noise)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            advance(len(batch))


@contextmanager
def _training(
    network: Any, lessons: Sequence[Lesson], head: Head, schedule: Schedule
) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(network.eval)
        stack.enter_context(shortcuts.lower_layers_frozen(network.train(), schedule.frozen))
        # Noise is meant for every weight.
        if not schedule.noise:
            used = (token for lesson in lessons for token in lesson.tokens.ids)
            stack.enter_context(shortcuts.only_used_words(network, used))
        if head.pooling == "first":
            stack.enter_context(shortcuts.only_first_position(network))
        yield


def _add_noise(network: Any, length: float) -> None:
    """After DP-SGD, but clipped by the batch and not the example, so with no privacy guarantee."""
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    deviation = length / math.sqrt(sum(gradient.numel() for gradient in gradients))
    for gradient in gradients:
        gradient.add_(torch.randn_like(gradient), alpha=deviation)


def _optimiser(network: Any, schedule: Schedule) -> torch.optim.Optimizer:
    """AdamW with BERT's settings: no decay on biases and layer norms."""
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=schedule.learning_rate, eps=1e-6, fused=True)


def _batches(
    lessons: Sequence[Lesson], schedule: Schedule, rng: random.Random
) -> Iterator[list[Lesson]]:
    """One epoch, in random batches of similar length."""
    order, size = rng.sample(lessons, len(lessons)), schedule.batch_size
    batches = []
    for start in range(0, len(order), size * _BATCHES_SORTED_TOGETHER):
        group = order[start : start + size * _BATCHES_SORTED_TOGETHER]
        group.sort(key=lambda lesson: len(lesson.tokens.ids))
        batches += [group[index : index + size] for index in range(0, len(group), size)]
    yield from rng.sample(batches, len(batches))


def _loss(network: Any, lessons: Sequence[Lesson], head: Head) -> torch.Tensor:
    """The weighted sum over the lessons."""
    inputs = tensors(network, [lesson.tokens for lesson in lessons])
    logits = head.logits(network(**inputs)).float()
    targets = [lesson.target for lesson in lessons]
    losses: torch.Tensor = head.losses(logits, targets, inputs["attention_mask"])
    return (losses * losses.new_tensor([lesson.weight for lesson in lessons])).sum()
