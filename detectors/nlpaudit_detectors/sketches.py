"""These functions tell whether a query is a small edit of a recent one, without keeping its text.

A query's sketch is a MinHash of its words (Broder, 1997). Two sketches agree in about the same
share of their bytes as the two queries share of their words.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nlpaudit_detectors.words import Words

SKETCH_BYTES = 16
"""A sketch has one byte from each of this many hashes. Stored profiles depend on this size."""

# These three are judgements.
_ALIKE_BYTES = 13
"""An edit's sketch agrees in this many bytes. Fewer would take more unrelated queries for edits."""
_SKETCHES_KEPT = 32
"""More would find edits that are sent further apart, and make every account's state larger."""
_FEWEST_WORDS = 5
"""Shorter queries get no sketch, as unrelated ones would often look alike."""


def sketch(words: Words, seed: int) -> bytes:
    """Return a query's sketch, or no bytes if the query is too short.

    Each of the query's texts gets its own part of the sketch, so that two questions on one passage
    are not edits of each other.
    """
    if sum(len(text_ids) for text_ids in words.ids) < _FEWEST_WORDS:
        return b""
    multipliers = _hash_multipliers(seed)[: SKETCH_BYTES // len(words.ids)]
    parts = []
    for text_ids in words.ids:
        hashes = np.array(text_ids or [0], np.uint64) * multipliers
        smallest = hashes.min(axis=1)
        parts.append((smallest >> np.uint64(32)).astype(np.uint8).tobytes())
    return b"".join(parts)


def is_edit(new_sketch: bytes, recent_sketches: bytes) -> bool:
    """Say whether a sketch is nearly the same as one of those in `recent_sketches`."""
    if not new_sketch or not recent_sketches:
        return False
    recent = np.frombuffer(recent_sketches, np.uint8).reshape(-1, SKETCH_BYTES)
    agreements = (recent == np.frombuffer(new_sketch, np.uint8)).sum(axis=1)
    return bool(agreements.max() >= _ALIKE_BYTES)


def add_sketch(recent_sketches: bytes, new_sketch: bytes) -> bytes:
    """Return the recent sketches with a new one at their end, and without any that are too old."""
    return (recent_sketches + new_sketch)[-_SKETCHES_KEPT * SKETCH_BYTES :]


@lru_cache(4)
def _hash_multipliers(seed: int) -> NDArray[np.uint64]:
    """Draw a column of odd numbers. Multiplying by each, modulo 2**64, is one hash function."""
    numbers = np.random.default_rng(seed).integers(2**64, size=(SKETCH_BYTES, 1), dtype=np.uint64)
    return numbers | np.uint64(1)
