"""This module finds the owner's neurons in another model, whatever their names, order or scale.

A neuron is a row of weights as long as the model is wide. A thief can shuffle neurons, attention
heads and the hidden units for free, but cannot change a row's direction without changing the model.

So the search has three steps. It undoes any shuffle of the hidden units, by comparing the embedding
tables. It finds the other model's matrix for each of the owner's, with a few scout rows. Then it
pairs each of the owner's rows with the row there that points most nearly the same way.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tensors = Mapping[str, Floats]
"""These are a model's weights, by name."""

# All of these are judgements. The first six trade the time of a search against its precision.
_SAMPLED_WEIGHTS = 200_000
"""About this many weights of each matrix are compared."""
_FEWEST_SAMPLED_ROWS = 64
_SCOUTS = 8
"""This many rows of a matrix are looked for in every matrix of the other model."""
_TABLES = 3
"""This many embedding tables of each model are compared, largest first."""
_TABLE_ROWS = 4000
"""This many rows of an embedding table are compared."""
_WIDEST_LAYER = 16
"""A matrix that is longer than this many times the model's width is taken for a vocabulary."""
_SHORT_TABLE_ROWS = 16
"""A table with no more rows than this says too little about the order of the hidden units."""
_SAME_COSINE = 0.65
"""Rows with this cosine are the same neuron. A lower one would start to pair unrelated rows."""
_CLEARLY_BETTER = 0.01
"""A square matrix is read transposed only if its scouts' cosine is then higher by this much."""


@dataclass(frozen=True)
class Neurons:
    """This names some rows of one of the owner's matrices, or of its transpose."""

    name: str
    transposed: bool
    places: NDArray[np.intp]
    """These are the indices of the rows."""

    def of(self, matrix: NDArray[np.generic]) -> Floats:
        """Take these rows from the owner's matrix, or from any other of its shape."""
        rows = matrix.T if self.transposed else matrix
        return np.asarray(rows[self.places], np.float32)


@dataclass(frozen=True)
class Match:
    """This holds the other model's counterparts of some of the owner's neurons."""

    neurons: Neurons
    rows: Floats
    """These are the other model's, in the owner's order and scale. A pruned weight is 0."""
    is_same_neuron: NDArray[np.bool_]
    """This says for each row whether it is alike enough to be the same neuron."""


class _Pairing(NamedTuple):
    """This says which of the other model's matrices fits some neurons best, and how well."""

    neurons: Neurons
    candidate: int
    fit: float


def layer_matrices(tensors: Tensors) -> dict[str, Floats]:
    """Return the layers' weight matrices by name.

    That leaves out embedding tables, which barely train, and output heads, which a thief replaces.
    """
    width = width_of(tensors)
    matrices = {}
    for name, tensor in tensors.items():
        if "embed" in name.lower() or "pooler" in name or "classifier" in name:
            continue
        if _may_be_a_layer(tensor, width) and min(tensor.shape) == width:
            matrices[name] = tensor
    return matrices


def width_of(tensors: Tensors) -> int:
    """Return a model's number of hidden units: the most common shorter side of its matrices."""
    counts = Counter(min(tensor.shape) for tensor in tensors.values() if tensor.ndim == 2)
    return max(counts, key=lambda size: (counts[size], size), default=0)


def match(owner: Tensors, other: Tensors, wanted: Sequence[Neurons] | None = None) -> list[Match]:
    """Find the owner's neurons in the other model. Return a match for each of the owner's matrices.

    Pass `wanted` to look for the same neurons as an earlier match did. The list is empty if the
    other model has no matrix of the owner's width.
    """
    width = width_of(owner)
    samples = list(_sampled_neurons(owner) if wanted is None else wanted)
    candidates = _candidate_matrices(other, width)
    if not samples or not candidates:
        return []
    order = _hidden_order(owner, other, width)
    scouts = np.stack([_scouts(owner, neurons, width) for neurons in samples])
    fits_by_candidate = [_scout_fits(scouts, candidate[:, order]) for candidate in candidates]

    # A square matrix has two samples, one of its rows and one of its columns. The better is kept.
    best: dict[str, _Pairing] = {}
    for neurons, fits in zip(samples, np.transpose(fits_by_candidate), strict=True):
        if neurons.name not in best or fits.max() > best[neurons.name].fit + _CLEARLY_BETTER:
            best[neurons.name] = _Pairing(neurons, int(fits.argmax()), float(fits.max()))
    return [
        _match_rows(owner, pairing.neurons, candidates[pairing.candidate][:, order])
        for pairing in best.values()
    ]


def word_table(owner: Tensors, other: Tensors) -> Floats | None:
    """Return the other model's embeddings of the owner's words, in the owner's order of units.

    Return None if either model has no such table, or if the other's has fewer words.
    """
    width = width_of(owner)
    owner_tables = _embedding_tables(owner, width)
    other_tables = _embedding_tables(other, width)
    if not owner_tables or not other_tables:
        return None
    word_count = len(owner_tables[0])
    if len(other_tables[0]) < word_count:
        return None
    return other_tables[0][:word_count, _hidden_order(owner, other, width)]


def _may_be_a_layer(tensor: Floats, width: int) -> bool:
    return tensor.ndim == 2 and max(tensor.shape) <= _WIDEST_LAYER * width


def _embedding_tables(tensors: Tensors, width: int) -> list[Floats]:
    """Return the model's embedding tables, largest first.

    An ONNX graph may have lost their names. The longest matrices are then taken.
    """
    tables = {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.ndim == 2 and tensor.shape[1] == width and len(tensor) > _SHORT_TABLE_ROWS
    }
    embeddings = [table for name, table in tables.items() if "embed" in name.lower()]
    return sorted(embeddings or tables.values(), key=len, reverse=True)[:_TABLES]


def _sampled_neurons(owner: Tensors) -> Iterator[Neurons]:
    """Yield a sample of each matrix's neurons. A square one may have them as rows or as columns."""
    width = width_of(owner)
    for name, matrix in layer_matrices(owner).items():
        for transposed, rows in ((False, matrix), (True, matrix.T)):
            if rows.shape[1] == width:
                sample_size = max(_FEWEST_SAMPLED_ROWS, _SAMPLED_WEIGHTS // width)
                shuffled = np.random.default_rng(0).permutation(len(rows))
                yield Neurons(name, transposed, shuffled[:sample_size])


def _candidate_matrices(other: Tensors, width: int) -> list[Floats]:
    """List the other model's matrices, and their transposes, whose rows could be neurons."""
    candidates = []
    for tensor in other.values():
        if _may_be_a_layer(tensor, width):
            for rows in (tensor, tensor.T):
                if rows.shape[1] == width and len(rows):
                    candidates.append(rows)
    return candidates


def _scouts(owner: Tensors, neurons: Neurons, width: int) -> Floats:
    """Return the first few of these neurons at length 1. They are repeated if there are too few."""
    return np.resize(_unit_rows(neurons.of(owner[neurons.name])), (_SCOUTS, width))


def _scout_fits(scouts: Floats, candidate: Floats) -> Floats:
    """Return, for each group of scouts, the typical cosine with their nearest rows in a matrix."""
    best_cosines = np.abs(scouts @ _unit_rows(candidate).T).max(axis=2)
    # The median is taken, as a thief may have removed some of the neurons.
    return np.asarray(np.median(best_cosines, axis=1))


def _match_rows(owner: Tensors, neurons: Neurons, other_rows: Floats) -> Match:
    """Pair each of these neurons with the row that is most like it, and undo any scaling of it."""
    owner_rows = neurons.of(owner[neurons.name])
    cosines = np.abs(_unit_rows(owner_rows) @ _unit_rows(other_rows).T)
    nearest = other_rows[cosines.argmax(axis=1)]
    # The scale is a least-squares fit on the weights that have not been pruned.
    unpruned_squares = np.square(owner_rows * (nearest != 0)).sum(axis=1, keepdims=True)
    scale = (nearest * owner_rows).sum(axis=1, keepdims=True) / (unpruned_squares + 1e-30)
    is_same = cosines.max(axis=1) >= _SAME_COSINE
    return Match(
        neurons, rows=nearest / np.where(is_same[:, None], scale, 1), is_same_neuron=is_same
    )


def _hidden_order(owner: Tensors, other: Tensors, width: int) -> NDArray[np.intp]:
    """Return the index of the other model's hidden unit for each of the owner's.

    The rows of an embedding table stay in the order of the words or positions, so its columns can
    be paired by their correlation. If no tables are alike, the units are taken to be in order.
    """
    from scipy.optimize import linear_sum_assignment

    best_order = np.arange(width)
    best_fit = _SAME_COSINE
    for owner_table in _embedding_tables(owner, width):
        for other_table in _embedding_tables(other, width):
            count = min(len(owner_table), len(other_table), _TABLE_ROWS)
            owner_units = _standardised_columns(owner_table[:count])
            other_units = _standardised_columns(other_table[:count])
            correlations = owner_units @ other_units.T
            rows, columns = linear_sum_assignment(correlations, maximize=True)
            fit = correlations[rows, columns].mean()
            if fit > best_fit:
                best_order = columns
                best_fit = fit
    return best_order


def _standardised_columns(table: Floats) -> Floats:
    """Return a table's columns as rows with a mean of 0 and a length of 1."""
    return _unit_rows((table - table.mean(axis=0)).T)


def _unit_rows(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30), np.float32)
