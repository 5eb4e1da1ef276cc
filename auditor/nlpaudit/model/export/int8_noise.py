"""This module plans how one tensor and its weights are put in 8 bits, and predicts the error.

Eight bits lose little if all values are of a like size, and a transformer's are not. Two changes
even them out, and neither alters the product in exact arithmetic:

- Centring subtracts each channel's mean. The mean's product is added back as a bias.
- Smoothing divides each channel by a factor, and multiplies its weights by the same factor
  (SmoothQuant: Xiao et al., 2022).
"""

from dataclasses import dataclass

import numpy as np

from nlpaudit.tasks.base import Floats

_SMOOTHINGS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
"""One of these powers of a channel's peak goes into its weights."""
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
    """A plan says how a tensor becomes 8-bit levels: `(values - mean) / divisors / step`."""

    mean: Floats
    divisors: Floats
    step: float
    zero_point: int
    noise: float
    """This is the predicted variance of the product's error, as a share of the product's own."""


def best_plan(channels: Channels, weights: Floats) -> Plan:
    """Choose the smoothing that gives the least error. `weights` has a row for each channel."""
    mean = channels.mean
    variance = channels.variance
    peaks = np.maximum(mean - channels.low, channels.high - mean)
    # A channel that stayed small on the sample may well be larger on other text.
    peaks = np.maximum(peaks, np.median(peaks) + _TINY)
    weight_sizes = np.abs(weights)
    weight_peaks = weight_sizes.max(axis=1) + _TINY
    weight_energies = np.square(weights).sum(axis=1)
    signal = float(variance @ weight_energies) + _TINY

    plans = []
    for smoothing in _SMOOTHINGS:
        divisors = (peaks**smoothing / weight_peaks ** (1 - smoothing)).astype(np.float32)
        bottom = min(0.0, float(((channels.low - mean) / divisors).min()))
        top = max(_TINY, float(((channels.high - mean) / divisors).max()))
        step = (top - bottom) / 255
        weight_steps = (weight_sizes * divisors[:, None]).max(axis=0) / 127
        # Rounding to a step adds an error whose variance is a twelfth of the step's square.
        from_values = step**2 / 12 * (divisors**2 @ weight_energies)
        from_weights = np.square(weight_steps).sum() / 12 * (variance / divisors**2).sum()
        noise = float(from_values + from_weights) / signal
        plans.append(Plan(mean, divisors, step, round(-bottom / step), noise))
    return min(plans, key=lambda plan: plan.noise)
