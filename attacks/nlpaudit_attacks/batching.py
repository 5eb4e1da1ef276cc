"""Groups rows of similar length, so that little of a batch is padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nlpaudit_attacks.lessons import Tokens

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    ids: Ints
    mask: Ints
    type_ids: Ints

    def rows(self, part: slice) -> "Batch":
        return Batch(self.ids[part], self.mask[part], self.type_ids[part])

    def named(self) -> dict[str, Ints]:
        return {"input_ids": self.ids, "attention_mask": self.mask, "token_type_ids": self.type_ids}


def pad(rows: Sequence[Tokens], pad_id: int) -> Batch:
    shape = len(rows), max(len(row.ids) for row in rows)
    ids = np.full(shape, pad_id, np.int64)
    mask, type_ids = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for index, row in enumerate(rows):
        length = len(row.ids)
        ids[index, :length], type_ids[index, :length] = row.ids, row.type_ids
        mask[index, :length] = 1
    return Batch(ids, mask, type_ids)


def by_length(rows: Sequence[Tokens], token_budget: int) -> Iterator[list[int]]:
    """Indices in batches of at most `token_budget` tokens with padding, or of one row."""
    batch: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index].ids)):
        if batch and (len(batch) + 1) * len(rows[index].ids) > token_budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
