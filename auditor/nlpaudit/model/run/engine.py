"""What the ONNX and torch runtimes have in common, and the batches that they run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nlpaudit.errors import AuditError
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window

Ints = NDArray[np.int64]

# On a CPU small batches stay in cache and pad little. A GPU needs large ones to be busy.
CPU_TOKEN_BUDGET = 512
GPU_TOKEN_BUDGET = 16_384


@dataclass(frozen=True)
class Batch:
    ids: Ints
    mask: Ints
    type_ids: Ints

    def rows(self, part: slice) -> "Batch":
        return Batch(self.ids[part], self.mask[part], self.type_ids[part])

    def named(self) -> dict[str, Ints]:
        return {"input_ids": self.ids, "attention_mask": self.mask, "token_type_ids": self.type_ids}


@dataclass(frozen=True)
class Forward:
    logits: Floats
    """For each row, in the head's shape."""
    features: Floats | None
    """The last layer's first position, then its mean. None if the graph does not give them."""


class Engine(Protocol):
    description: str
    """The runtime and the device that are really in use."""
    provider: str
    precisions: tuple[str, ...]
    """Those that it gains from, or at least runs at full speed."""
    token_budget: int
    """1 for a model that must get each row alone, and so without padding."""
    padding_cost: float
    """Of a position that is padding, against one that is text."""
    splits_cores: bool
    """Whether it pays to run several batches at once, each on a share of the cores."""

    def with_threads(self, threads: int) -> "Engine":
        """The same model on such a share. Only for an engine that `splits_cores`."""
        return self

    def lanes(self, tokens: int) -> tuple["Engine", int]:
        """For this much work: the engine to use, and how many threads should call it."""
        return self, 1

    def run(self, batch: Batch) -> Forward: ...


def pad(rows: Sequence[Window], pad_id: int) -> Batch:
    shape = len(rows), max(len(row.ids) for row in rows)
    ids = np.full(shape, pad_id, np.int64)
    mask, type_ids = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for index, row in enumerate(rows):
        length = len(row.ids)
        ids[index, :length], type_ids[index, :length] = row.ids, row.type_ids
        mask[index, :length] = 1
    return Batch(ids, mask, type_ids)


def by_length(rows: Sequence[Any], token_budget: int) -> Iterator[list[int]]:
    """Indices of rows of similar length: at most `token_budget` tokens with padding, or one row."""
    batch: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index].ids)):
        if batch and (len(batch) + 1) * len(rows[index].ids) > token_budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


class NoEngine(Engine):
    """For a proxy, which needs the model's task and tokenizer, and never runs it."""

    description = provider = "upstream"
    precisions: tuple[str, ...] = ()
    token_budget, padding_cost, splits_cores = CPU_TOKEN_BUDGET, 1.0, False

    def run(self, batch: Batch) -> Forward:
        raise AuditError("A proxy does not run the model.")
