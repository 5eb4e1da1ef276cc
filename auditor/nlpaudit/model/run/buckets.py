"""This module runs a GPU's batches in a few fixed shapes, each of which fits the card's memory.

A GPU's libraries make a plan for each new shape, which can take far longer than the batch itself.
So a batch is padded up to the next of a short list of shapes, called buckets, and a server runs
each of them once before it takes requests.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nlpaudit.model.load.folder import INPUT
from nlpaudit.model.run.engine import GPU_TOKEN_BUDGET, Batch, Engine, Forward
from nlpaudit.tasks.embedding.answer import STACK, is_sparse

_SHORTEST_BUCKET = 16
"""Shorter buckets would add plans, and save next to no work."""
_SHARE_OF_MEMORY = 0.5
"""A batch may take this share of what the weights leave. The runtime's pool grows by doubling."""
_SCORE_MATRICES = 3
"""An attention that is not fused holds its scores, its masked scores and their softmax."""
_STATES_PER_TOKEN = 16
"""A layer holds about this many vectors for each token, if its inner part is four times as wide."""
_TENSORRT_ROWS = 32
"""TensorRT reserves memory for the most rows at the greatest length, so the rows are capped."""


class Shape(NamedTuple):
    """This is the size of a batch, with its padding."""

    rows: int
    length: int


@dataclass(frozen=True)
class NetworkSize:
    """These sizes decide how much memory a batch needs. The defaults are those of BERT-large."""

    heads: int = 16
    width: int = 1024
    logits_per_token: int = 0
    """A sparse embedder scores its whole vocabulary at each position."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "NetworkSize":
        """Read a config.json, in which each family of models has its own names for the sizes."""
        if "static" in config.get(INPUT, {}):
            return cls(heads=0)
        scores_vocabulary = is_sparse(config.get(STACK, {}))
        config = config.get("text_config") or config

        def first(names: tuple[str, ...], default: int) -> int:
            sizes = (config.get(name) for name in names)
            return next((size for size in sizes if isinstance(size, int) and size > 0), default)

        return cls(
            heads=first(("num_attention_heads", "num_heads", "n_heads", "n_head"), cls.heads),
            width=first(("hidden_size", "d_model", "dim", "n_embd"), cls.width),
            logits_per_token=first(("vocab_size",), 0) if scores_vocabulary else 0,
        )

    def values_per_row(self, length: int) -> int:
        """Estimate how many numbers are held at once for one row of this length."""
        scores = _SCORE_MATRICES * self.heads * length**2
        states = _STATES_PER_TOKEN * self.width * length
        # These logits are held twice, before and after their padding is masked.
        logits = 2 * self.logits_per_token * length
        return scores + states + logits


@dataclass(frozen=True)
class Buckets:
    """These are the shapes in which a model runs on one card."""

    most_rows: Mapping[int, int]
    """This gives each length's most rows, shortest first. It is 0 if one row may not fit."""

    @classmethod
    def for_card(
        cls, spare_bytes: int, size: NetworkSize, precision: str, longest: int, tensorrt: bool
    ) -> "Buckets":
        """Choose the shapes for rows of up to `longest` tokens, given what the weights leave."""
        bytes_per_value = 4 if precision == "fp32" else 2
        room_in_values = int(max(0, spare_bytes) * _SHARE_OF_MEMORY) // bytes_per_value
        most_rows = {}
        for length in _lengths(longest):
            rows_to_stay_busy = max(1, GPU_TOKEN_BUDGET // length)
            rows_that_fit = room_in_values // size.values_per_row(length)
            if tensorrt:
                rows_at_longest = room_in_values // size.values_per_row(longest)
                rows_that_fit = min(rows_that_fit, max(1, rows_at_longest), _TENSORRT_ROWS)
            most_rows[length] = min(rows_to_stay_busy, rows_that_fit)
        return cls(most_rows)

    @property
    def bounds(self) -> Shape:
        """No batch has more rows than this shape, or longer ones."""
        return Shape(max(1, *self.most_rows.values()), max(self.most_rows))

    def shapes(self) -> list[Shape]:
        """List the shapes that fit. The largest come first, so the rest can reuse their memory."""
        shapes = []
        for length, most_rows in self.most_rows.items():
            powers_of_two = (1 << power for power in range(most_rows.bit_length()))
            row_counts = {*powers_of_two, most_rows} - {0}
            shapes += [Shape(rows, length) for rows in row_counts]
        return sorted(shapes, key=lambda shape: shape.rows * shape.length**2, reverse=True)

    def shape_for(self, rows: int, length: int) -> Shape:
        """Return the bucket for a batch. It has fewer rows than the batch if that must be split."""
        bucket_length = next((each for each in self.most_rows if each >= length), length)
        next_power_of_two = 1 << (rows - 1).bit_length()
        most_rows = self.most_rows.get(bucket_length) or 1
        return Shape(min(next_power_of_two, most_rows), bucket_length)


def _lengths(longest: int) -> list[int]:
    """List 16, 24, 32, 48 and so on up to `longest`. Each adds at most half to the one before."""
    lengths = []
    power_of_two = _SHORTEST_BUCKET
    while power_of_two < longest:
        lengths += [power_of_two, power_of_two * 3 // 2]
        power_of_two *= 2
    return [length for length in lengths if length < longest] + [longest]


def padded_to(shape: Shape, batch: Batch, pad_id: int) -> Batch:
    """Grow a batch to this shape. Its rows are repeated, as a row of padding alone gives NaN."""

    def grow(array: Any, filler: int) -> Any:
        missing_positions = shape.length - array.shape[1]
        widened = np.pad(array, [(0, 0), (0, missing_positions)], constant_values=filler)
        return np.resize(widened, shape)

    return Batch(grow(batch.ids, pad_id), grow(batch.mask, 0), grow(batch.type_ids, 0))


class BucketedEngine(Engine):
    """This gives another engine its batches in buckets. That engine must allow padding."""

    padding_cost = 1.0
    splits_cores = False

    def __init__(self, inner: Engine, buckets: Buckets, pad_id: int) -> None:
        self._inner = inner
        self._buckets = buckets
        self._pad_id = pad_id
        # ONNX Runtime keeps cuDNN's plans for each thread, so a warm-up helps only its own thread.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="nlpaudit-gpu")
        self.description = inner.description
        self.provider = inner.provider
        self.precisions = inner.precisions
        self.token_budget = inner.token_budget

    def left_on_the_cpu(self) -> Mapping[str, int]:
        return self._inner.left_on_the_cpu()

    def warm_up(self, shortest_row: Batch) -> bool:
        for shape in self._buckets.shapes():
            if shape.length >= shortest_row.ids.shape[1]:
                self._run_in(shape, shortest_row)
        return True

    def run(self, batch: Batch) -> Forward:
        row_count, length = batch.ids.shape
        logits = []
        features = []
        start = 0
        while start < row_count:
            shape = self._buckets.shape_for(row_count - start, length)
            result = self._run_in(shape, batch.rows(slice(start, start + shape.rows)))
            # A third axis means that there are logits for each position, padding included.
            logits.append(result.logits[:, :length] if result.logits.ndim == 3 else result.logits)
            if result.features is not None:
                features.append(result.features)
            start += shape.rows
        # Only the last part has repeated rows, and they are at its end.
        all_features = np.concatenate(features)[:row_count] if features else None
        return Forward(np.concatenate(logits)[:row_count], all_features)

    def _run_in(self, shape: Shape, batch: Batch) -> Forward:
        return self._thread.submit(self._inner.run, padded_to(shape, batch, self._pad_id)).result()
