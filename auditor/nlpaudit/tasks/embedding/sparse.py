"""This module reads, folds and signs sparse vectors, such as SPLADE's.

Such a vector has a dimension for each token of the vocabulary, which is too many to fit a table
over. So the signature, the detector and the simulated thieves see it folded: each of its values is
added, with a fixed sign, to one of a thousand places. That keeps dot products, apart from a little
noise, and is known as a count sketch. Customers get the sparse vector itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlpaudit.tasks.answer_kind import Floats
from nlpaudit.types.retrieval import SparseEmbedding
from nlpaudit_watermark.signature.scales import Direction, Numbers

FOLDED_WIDTH = 1024
"""Folding adds noise of about 0.03 to a cosine. Stored signatures and evidence rely on this."""
_HASH_FACTOR = 2_654_435_761
"""This is the factor of Knuth's multiplicative hash. Stored signatures and evidence rely on it."""
_LARGEST_CHANGE = 0.5
"""Signing moves a value by at most this share of itself, so none reaches 0. It is a judgement."""
_INDEX_LIMIT = 2**32
"""text-embeddings-inference keeps an index in 32 bits."""


def from_dense(vector: Floats) -> SparseEmbedding:
    """Keep those of a vector's values that are not 0."""
    indices = np.flatnonzero(vector)
    return SparseEmbedding(tuple(indices.tolist()), tuple(vector[indices].tolist()), len(vector))


def as_matrix(answers: Sequence[SparseEmbedding]) -> Floats:
    """Return a row for each vector, without the columns that are 0 in all. Cosines stay exact."""
    used_indices = np.unique(np.concatenate([[0], *(answer.indices for answer in answers)]))
    matrix = np.zeros((len(answers), len(used_indices)), np.float32)
    for row, answer in zip(matrix, answers, strict=True):
        row[np.searchsorted(used_indices, answer.indices)] = answer.values
    return matrix


def folded(indices: Any, values: Any) -> Floats:
    """Fold the vector that has these values at these indices."""
    places, signs = _places_and_signs(indices)
    return np.bincount(places, signs * values, FOLDED_WIDTH).astype(np.float32)


def _places_and_signs(indices: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Say where each index is added, and with which sign. The first 1,024 stay as they are."""
    blocks, places = np.divmod(np.asarray(indices, np.int64), FOLDED_WIDTH)
    hashes = (blocks * (2 * places + 1)).astype(np.uint32) * np.uint32(_HASH_FACTOR)
    return places, np.where(hashes >> 31, -1, 1)


def moved_toward(answer: SparseEmbedding, target: Numbers) -> SparseEmbedding:
    """Turn a vector so that its folded form moves toward `target`, and no further than that is.

    It keeps its length, its indices and the sign of each value.
    """
    values = np.array(answer.values)
    length = np.linalg.norm(values)
    start = folded(answer.indices, values)
    if not start.any():
        return answer
    places, signs = _places_and_signs(answer.indices)
    move = signs * (target - start)[places]
    # Only the part of a move that is at right angles to its vector turns it.
    move -= values * (move * values).sum() / length**2
    move_length = np.linalg.norm(move)
    if move_length <= 1e-9 * length:
        return answer

    shift = Direction().shift(start[None].astype(float), target[None])[0]
    # A move of this length cannot turn a vector by more than the angle, however it is clipped.
    angle = min(2 * np.arcsin(min(shift, 1)), np.pi / 2)
    move *= length * np.sin(angle) / move_length
    room = _LARGEST_CHANGE * np.abs(values)
    turned = values + move.clip(-room, room)
    turned *= length / np.linalg.norm(turned)
    signed_values = tuple(turned.astype(np.float32).tolist())
    return SparseEmbedding(answer.indices, signed_values, answer.dimensions)


def reply_entries(reply: Any) -> tuple[NDArray[np.int64], Floats] | None:
    """Read the indices and values of a sparse reply, or return None if it is not in such a form.

    It is a list of objects with `index` and `value`, or one object with `indices` and `values`.
    """
    while isinstance(reply, list) and len(reply) == 1 and isinstance(reply[0], list):
        reply = reply[0]
    if isinstance(reply, Mapping) and reply.keys() >= {"indices", "values"}:
        indices, values = reply["indices"], reply["values"]
    elif isinstance(reply, list) and all(map(_is_entry, reply)):
        indices = [entry["index"] for entry in reply]
        values = [entry["value"] for entry in reply]
    else:
        return None

    has_a_value_for_each = (
        isinstance(indices, list) and isinstance(values, list) and len(indices) == len(values)
    )
    if not (has_a_value_for_each and all(map(_is_index, indices)) and all(map(_is_value, values))):
        raise ValueError(f"{str(reply)[:60]!r} is not a sparse vector of finite numbers")
    return np.array(indices, np.int64), np.array(values, np.float32)


def _is_entry(item: Any) -> bool:
    return isinstance(item, Mapping) and item.keys() >= {"index", "value"}


def _is_index(item: Any) -> bool:
    return isinstance(item, int) and 0 <= item < _INDEX_LIMIT


def _is_value(item: Any) -> bool:
    """Say whether this is a number, and so far below what 32 bits hold that sums stay finite."""
    return isinstance(item, int | float) and abs(item) < 1e30
