"""Finds a model's neurons among another's, whatever their names, order or scale.

A neuron is a row of weights as long as the model is wide. A thief can shuffle neurons, heads and
the hidden units for free, but cannot change a row's direction without changing the model.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tensors = Mapping[str, Floats]

_SAMPLED_WEIGHTS = 200_000
"""Of each matrix."""
_SCOUTS = 8
"""Rows that look for the right matrix."""
_ALIKE = 0.65
_TABLE_ROWS, _WIDEST_LAYER = 4000, 16


@dataclass(frozen=True)
class Neurons:
    """Some rows of one of the owner's matrices, or of its transpose."""

    name: str
    transposed: bool
    places: NDArray[np.intp]

    def of(self, matrix: NDArray[np.generic]) -> Floats:
        return np.asarray((matrix.T if self.transposed else matrix)[self.places], np.float32)


@dataclass(frozen=True)
class Match:
    neurons: Neurons
    rows: Floats
    """The other model's, in the owner's order and at the owner's scale. A pruned weight is 0."""
    found: NDArray[np.bool_]


def layer_matrices(tensors: Tensors) -> dict[str, Floats]:
    """Without embedding tables, which barely train, and heads, which a thief replaces."""
    width = width_of(tensors)
    return {
        name: own
        for name, own in tensors.items()
        if own.ndim == 2 and min(own.shape) == width and max(own.shape) <= _WIDEST_LAYER * width
        if "embed" not in name.lower() and not any(w in name for w in ("pooler", "classifier"))
    }


def width_of(tensors: Tensors) -> int:
    sizes = Counter(min(own.shape) for own in tensors.values() if own.ndim == 2)
    return max(sizes, key=lambda size: (sizes[size], size), default=0)


def match(owner: Tensors, other: Tensors, wanted: Sequence[Neurons] | None = None) -> list[Match]:
    """One for each of the owner's matrices, or for each of `wanted`."""
    width = width_of(owner)
    views = list(_views(owner) if wanted is None else wanted)
    candidates = [
        side
        for own in other.values()
        if own.ndim == 2 and max(own.shape) <= _WIDEST_LAYER * width
        for side in (own, own.T)
        if side.shape[1] == width and len(side)
    ]
    if not (views and candidates):
        return []
    order = _hidden_order(owner, other, width)
    scouts = np.stack([np.resize(_unit(v.of(owner[v.name])), (_SCOUTS, width)) for v in views])
    # The median, as a thief may have removed some of the neurons.
    fits = [
        np.median(np.abs(scouts @ _unit(c[:, order]).T).max(axis=2), axis=1) for c in candidates
    ]
    best: dict[str, tuple[float, Neurons, int]] = {}
    for view, fit in zip(views, np.transpose(fits), strict=True):
        if view.name not in best or fit.max() > best[view.name][0] + 0.01:
            best[view.name] = float(fit.max()), view, int(fit.argmax())
    return [_matched(v, v.of(owner[v.name]), candidates[n][:, order]) for _, v, n in best.values()]


def word_table(owner: Tensors, other: Tensors) -> Floats | None:
    """The other model's word embeddings, in the owner's order of hidden units."""
    width, ours = width_of(owner), _embeddings(owner, width_of(owner))
    theirs = _embeddings(other, width)
    if not (ours and theirs) or len(theirs[0]) < len(ours[0]):
        return None
    return theirs[0][: len(ours[0]), _hidden_order(owner, other, width)]


def _embeddings(tensors: Tensors, width: int) -> list[Floats]:
    """The largest first. An ONNX graph may have lost their names."""
    tables = {
        n: t for n, t in tensors.items() if t.ndim == 2 and t.shape[1] == width and len(t) > 16
    }
    named = [table for name, table in tables.items() if "embed" in name.lower()]
    return sorted(named or tables.values(), key=len, reverse=True)[:3]


def _views(owner: Tensors) -> Iterator[Neurons]:
    """A square matrix can have its neurons either way."""
    width = width_of(owner)
    for name, matrix in layer_matrices(owner).items():
        for transposed in (False, True):
            count, length = matrix.shape[:: -1 if transposed else 1]
            if length == width:
                places = np.random.default_rng(0).permutation(count)
                yield Neurons(name, transposed, places[: max(64, _SAMPLED_WEIGHTS // width)])


def _matched(view: Neurons, ours: Floats, theirs: Floats) -> Match:
    cosines = np.abs(_unit(ours) @ _unit(theirs).T)
    rows = theirs[cosines.argmax(axis=1)]
    kept = np.square(ours * (rows != 0)).sum(axis=1, keepdims=True)
    scale = (rows * ours).sum(axis=1, keepdims=True) / (kept + 1e-30)
    found = cosines.max(axis=1) >= _ALIKE
    return Match(view, rows / np.where(found[:, None], scale, 1), found)


def _hidden_order(owner: Tensors, other: Tensors, width: int) -> NDArray[np.intp]:
    """From the embedding tables, whose rows stay in the order of the words or positions."""
    from scipy.optimize import linear_sum_assignment

    order, best = np.arange(width), _ALIKE
    for ours in _embeddings(owner, width):
        for theirs in _embeddings(other, width):
            count = min(len(ours), len(theirs), _TABLE_ROWS)
            one, two = (_unit((t[:count] - t[:count].mean(axis=0)).T) for t in (ours, theirs))
            rows, columns = linear_sum_assignment(fits := one @ two.T, maximize=True)
            if (fit := fits[rows, columns].mean()) > best:
                order, best = columns, fit
    return order


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30), np.float32)
