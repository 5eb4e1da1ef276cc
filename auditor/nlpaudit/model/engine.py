"""What the ONNX and torch runtimes have in common."""

from dataclasses import dataclass
from typing import Protocol

from nlpaudit.tasks.base import Floats
from nlpaudit_attacks.batching import Batch

# On a CPU small batches stay in cache and pad little. A GPU needs large ones to be busy.
CPU_TOKEN_BUDGET = 512
GPU_TOKEN_BUDGET = 16_384


@dataclass(frozen=True)
class Forward:
    logits: Floats
    """(rows, labels), or (rows, positions, 2) for spans."""
    features: Floats | None
    """The last layer's first position, then its mean. None if the graph does not give them."""


class Engine(Protocol):
    @property
    def description(self) -> str:
        """The runtime and the device that are really in use."""

    @property
    def token_budget(self) -> int: ...

    def lanes(self, tokens: int) -> tuple["Engine", int]:
        """For this much work: the engine to use, and how many threads should call it."""

    def run(self, batch: Batch) -> Forward: ...
