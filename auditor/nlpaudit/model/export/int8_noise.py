"""This module plans how one tensor and its weights are put in 8 bits, and predicts the error.

Eight bits lose little if all values are of a like size, and a transformer's are not. Three changes
even them out, and none alters the product in exact arithmetic:

- Each channel's levels start at its own lowest value. What that takes away comes back as a bias.
- Each channel has its own step between levels, and its weights are scaled to make up for that
  (SmoothQuant: Xiao et al., 2022).
- A channel with a very wide range gets copies, and each copy's levels cover one part of the range.
  A few such channels cause most of the error.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nlpaudit.tasks.base import Floats

_TOP_LEVEL = 255
_TOP_WEIGHT_LEVEL = 127
_EVENINGS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
"""At 0, each channel has its finest step. At 1, all channels' weights would be equally large."""
_CHANNELS_A_COPY = 48
"""A tensor gains one copy for this many channels. More would lose less, and run slower."""
_LEAST_GAIN_FROM_COPIES = 2
"""Copies are made only if they divide the error's variance by this much. It is a judgement."""
_TINY = 1e-6
"""This is added to a size before dividing by it, as a channel may be always zero."""


class Channels:
    """This gathers the range, the mean and the variance of each channel of a tensor."""

    def __init__(self, width: int) -> None:
        self.low = np.full(width, np.inf, np.float32)
        self.high = np.full(width, -np.inf, np.float32)
        self._count = 0
        self._sums = np.zeros(width)
        self._sums_of_squares = np.zeros(width)

    def add(self, values: Floats) -> None:
        """Take in some tokens' values, shaped (tokens, channels)."""
        self.low = np.minimum(self.low, values.min(axis=0))
        self.high = np.maximum(self.high, values.max(axis=0))
        self._count += len(values)
        self._sums += values.sum(axis=0)
        self._sums_of_squares += np.square(values).sum(axis=0)

    @property
    def mean(self) -> Floats:
        return (self._sums / self._count).astype(np.float32)

    @property
    def variance(self) -> Floats:
        mean_square = self._sums_of_squares / self._count
        variance: Floats = np.maximum(mean_square - self.mean**2, 0).astype(np.float32)
        return variance


@dataclass(frozen=True)
class Plan:
    """A plan says how a tensor becomes 8-bit levels. Each array has an item for each channel."""

    mean: Floats
    bottoms: Floats
    """These are the values that level 0 stands for."""
    steps: Floats
    copy_counts: NDArray[np.int64]
    """Each channel takes this many columns of levels, which is 1 for most."""
    noise: float
    """This is the predicted variance of the product's error, as a share of the product's own."""

    @property
    def sources(self) -> NDArray[np.int64]:
        """This gives each column of levels the channel that it is a copy of."""
        return self._columns()[0]

    @property
    def column_bottoms(self) -> Floats:
        """Each copy starts where the one before ends, so that their levels add up to the value."""
        sources, earlier_copies = self._columns()
        bottoms = self.bottoms[sources] + earlier_copies * _TOP_LEVEL * self.steps[sources]
        return np.asarray(bottoms, np.float32)

    def _columns(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Give each column's channel, and how many copies of that channel come before it."""
        sources = np.repeat(np.arange(len(self.steps)), self.copy_counts)
        places = np.arange(len(sources))
        earlier_copies = places - np.searchsorted(sources, sources)
        if earlier_copies.any():
            # Copies have large weights, so no two of them may share a pair: see `weight_steps`.
            places = np.argsort(places % math.ceil(len(places) / 2), kind="stable")
        return sources[places], earlier_copies[places]


def weight_steps(weights: Floats) -> Floats:
    """Return the step between the int8 levels of each column of a matrix.

    A CPU without VNNI adds the products of each pair of rows in 16 bits, and cuts off a larger sum.
    So the sum of such a pair's weights must fit the levels too.
    """
    pair_sums = weights[:-1:2] + weights[1::2]
    peaks = np.maximum(np.abs(weights).max(axis=0), np.abs(pair_sums).max(axis=0, initial=0))
    return np.asarray(peaks / _TOP_WEIGHT_LEVEL + 1e-12, np.float32)


def best_plan(channels: Channels, weights: Floats, can_copy: bool) -> Plan:
    """Choose the plan that gives the least error. `weights` has a row for each channel."""
    copy_counts = np.ones(len(weights), np.int64)
    plain = _plan_with(channels, weights, copy_counts.copy())
    if not can_copy:
        return plain
    errors = (channels.high - channels.low) * np.linalg.norm(weights, axis=1)
    for _ in range(len(weights) // _CHANNELS_A_COPY):
        copy_counts[np.argmax(errors / copy_counts)] += 1
    with_copies = _plan_with(channels, weights, copy_counts)
    if with_copies.noise * _LEAST_GAIN_FROM_COPIES < plain.noise:
        return with_copies
    return plain


def _plan_with(channels: Channels, weights: Floats, copy_counts: NDArray[np.int64]) -> Plan:
    """Choose the steps that give the least error, with these numbers of copies."""
    mean = channels.mean
    variance = channels.variance
    below = mean - channels.low
    above = channels.high - mean
    # A channel that stayed small on the sample may well be larger on other text.
    below = np.maximum(below, np.median(below)) + _TINY
    above = np.maximum(above, np.median(above)) + _TINY
    # One step is kept spare, so that the bottom can be moved down to a whole number of steps.
    step_counts = copy_counts * _TOP_LEVEL - 1
    finest_steps = (below + above) / step_counts

    weight_energies = np.square(weights).sum(axis=1)
    scaled_peaks = finest_steps * (np.abs(weights).max(axis=1) + _TINY)
    signal = float(variance @ weight_energies) + _TINY

    plans = []
    for evening in _EVENINGS:
        steps = (finest_steps * (scaled_peaks.max() / scaled_peaks) ** evening).astype(np.float32)
        # Most of a neuron's values are almost 0, so one level stands for exactly that.
        bottoms = np.floor(mean / steps - below / finest_steps) * steps
        plan = Plan(mean, bottoms.astype(np.float32), steps, copy_counts, noise=0.0)
        column_steps = weight_steps((weights * steps[:, None])[plan.sources])
        # Rounding to a step adds an error whose variance is a twelfth of the step's square.
        from_values = steps**2 @ weight_energies / 12
        from_weights = np.square(column_steps).sum() / 12 * (variance / steps**2).sum()
        plans.append(replace(plan, noise=float(from_values + from_weights) / signal))
    return min(plans, key=lambda plan: plan.noise)
