"""This module defines what every runtime offers, and the padded batches that they all run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nlpaudit.errors import AuditError
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window

Ints = NDArray[np.int64]

CPU_TOKEN_BUDGET = 512
"""On a CPU, a batch this small stays in the cache and needs little padding."""
GPU_TOKEN_BUDGET = 16_384
"""A GPU needs large batches to stay busy. This size is a judgement, and was not measured on one."""


@dataclass(frozen=True)
class Batch:
    """These are rows of tokens, padded on the right. Each array is shaped (rows, positions)."""

    ids: Ints
    mask: Ints
    type_ids: Ints
    windows: Sequence[Window] = ()
    """These are the rows that the arrays were made from."""

    def rows(self, part: slice) -> "Batch":
        return Batch(self.ids[part], self.mask[part], self.type_ids[part], self.windows[part])

    def named(self) -> dict[str, Ints]:
        """Return the arrays under the names that transformers gives a model's inputs."""
        return {"input_ids": self.ids, "attention_mask": self.mask, "token_type_ids": self.type_ids}


@dataclass(frozen=True)
class Forward:
    """This is the result of a forward pass, for a batch or for one row of it."""

    logits: Floats
    """Each row's logits have the shape that the head gives them."""
    features: Floats | None
    """These are the last layer's first position, or a decoder's last, and then its mean."""


class Engine(Protocol):
    """An engine runs one model's network on batches of tokens, on one runtime and device."""

    description: str
    """This names the runtime and the device that are really in use."""
    provider: str
    precisions: tuple[str, ...]
    """The engine gains from these precisions, or at least runs them at full speed."""
    token_budget: int
    """A batch has at most this many positions. It is 1 if each row must run alone, unpadded."""
    padding_cost: float
    """This is the cost of a position of padding, where a position of text costs 1."""
    splits_cores: bool
    """This says whether it pays to run several batches at once, each on a share of the cores."""

    def with_threads(self, threads: int) -> "Engine":
        """Return the same model on a share of the cores. Call this only if `splits_cores`."""
        return self

    def lanes(self, tokens: int) -> tuple["Engine", int]:
        """Return the engine to use for this many tokens, and how many threads should call it."""
        return self, 1

    def left_on_the_cpu(self) -> Mapping[str, int]:
        """Count the operators of each kind that an engine on a GPU runs on the CPU."""
        return {}

    def warm_up(self, shortest_row: Batch) -> bool:
        """Run each of the engine's fixed shapes once, and say whether it has any."""
        return False

    def run(self, batch: Batch) -> Forward: ...


def pad(rows: Sequence[Window], pad_id: int) -> Batch:
    """Make a batch of the rows, padding each to the length of the longest."""
    shape = (len(rows), max(len(row.ids) for row in rows))
    ids = np.full(shape, pad_id, np.int64)
    mask = np.zeros(shape, np.int64)
    type_ids = np.zeros(shape, np.int64)
    for index, row in enumerate(rows):
        length = len(row.ids)
        ids[index, :length] = row.ids
        mask[index, :length] = 1
        type_ids[index, :length] = row.type_ids
    return Batch(ids, mask, type_ids, rows)


def by_length(rows: Sequence[Any], token_budget: int) -> Iterator[list[int]]:
    """Group rows of similar length into batches, and yield the indices of each batch's rows.

    With its padding, a batch has at most `token_budget` positions. A longer row goes alone.
    """
    shortest_first = sorted(range(len(rows)), key=lambda index: len(rows[index].ids))
    batch: list[int] = []
    for index in shortest_first:
        positions_with_row = (len(batch) + 1) * len(rows[index].ids)
        if batch and positions_with_row > token_budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


class NoEngine(Engine):
    """This stands in for an engine in a proxy, which needs only the model's task and tokenizer."""

    description = "upstream"
    provider = "upstream"
    precisions: tuple[str, ...] = ()
    token_budget = CPU_TOKEN_BUDGET
    padding_cost = 1.0
    splits_cores = False

    def run(self, batch: Batch) -> Forward:
        raise AuditError("A proxy does not run the model.")
