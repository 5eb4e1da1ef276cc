"""Moves scores as far as the owner's limits allow, and no further.

Every promise to a customer about its scores is kept here, whatever the key and the text are.
Each array has a row for each answer and a column for each score.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.scales import Flags, Linear, Numbers, Scale, Softmax

_SHARE_OF_ROOM = 0.99
"""A score goes at most this share of the way to a limit, so it never arrives."""
_SHARE_OF_LEAD = 0.45
"""The best score and the second may each give up this share of the gap between them."""
_ROUNDING = 1e-6
"""Relative to a score, this is more than rounding it to 32 bits can add to a move."""
_MINOR_GROWTH = math.e**2
"""A probability below the two best grows by this factor at most, so that it stays minor."""


@dataclass(frozen=True)
class ScoreRange:
    """The lowest and the highest value that the model gave each score on real traffic."""

    lowest: Numbers
    highest: Numbers

    @classmethod
    def of(cls, scores: Numbers) -> "ScoreRange":
        return cls(scores.min(axis=0), scores.max(axis=0))


def keeps_limits(true: Numbers, served: Numbers, limits: Limits) -> Flags:
    """Say for each row whether its scores are near the true ones, and cross no threshold."""
    is_kept = np.abs(served - true) <= limits.max_move - _ROUNDING
    for threshold in limits.thresholds:
        is_kept &= ~crossed(true, served, threshold)
    return np.asarray(is_kept.all(axis=1))


def crossed(true: Numbers, served: Numbers, threshold: float | Numbers) -> Flags:
    """Say for each score whether a customer who compares it with `threshold` decides otherwise."""
    true_side = np.sign(true.astype(np.float32).astype(float) - threshold)
    served_side = np.sign(served.astype(np.float32).astype(float) - threshold)
    return np.asarray(true_side != served_side)


def moved(
    scale: Scale, scores: Numbers, pushes: Numbers, reach: float, limits: Limits, usual: ScoreRange
) -> Numbers:
    """Move each score by its push: 1 uses all the room above it, and -1 all the room below.

    `reach` is the furthest that a score goes. For plain numbers it is in standard deviations.
    """
    furthest = np.minimum(reach * np.array(scale.unit or 1.0), limits.max_move)
    below, above = _room(scale, scores, furthest, limits.thresholds, usual)
    moves = pushes * np.where(pushes > 0, above, below)
    if isinstance(scale, Softmax):
        moves = _summing_to_zero(scores, moves, below, above)
    return np.asarray(scores + moves)


def nearest(scale: Scale, true: Numbers, wanted: Numbers, limits: Limits) -> Numbers:
    """Move probabilities as near to the `wanted` ones as the limits allow."""
    any_probability = ScoreRange(np.zeros(1), np.ones(1))
    furthest = np.array(limits.max_move)
    below, above = _room(scale, true, furthest, limits.thresholds, any_probability)
    moves = (wanted - true).clip(-below, above)
    if isinstance(scale, Softmax):
        moves = _summing_to_zero(true, moves, below, above)
    return np.asarray(true + moves)


def _room(
    scale: Scale, scores: Numbers, furthest: Numbers, thresholds: Sequence[float], usual: ScoreRange
) -> tuple[Numbers, Numbers]:
    """Give how far each score may fall, and how far it may rise."""
    are_probabilities = not isinstance(scale, Linear)
    below = scores - usual.lowest
    above = usual.highest - scores
    for threshold in (*thresholds, *([0.5] if are_probabilities else [])):
        distance = np.abs(scores - threshold)
        below = np.where(scores >= threshold, np.minimum(below, distance), below)
        above = np.where(scores <= threshold, np.minimum(above, distance), above)
    below = np.minimum(_SHARE_OF_ROOM * below, furthest)
    above = np.minimum(_SHARE_OF_ROOM * above, furthest)

    if scores.shape[1] > 1:
        ranked = np.sort(scores, axis=1)
        best = ranked[:, -1:]
        second = ranked[:, -2:-1]
        spare_lead = _SHARE_OF_LEAD * (best - second)
        below = np.where(scores == best, np.minimum(below, spare_lead), below)
        above = np.where(scores == best, above, np.minimum(above, second - scores + spare_lead))
        # A server may have broken a tie in any way, so tied best scores stay tied.
        above = np.where(best == second, 0, above)
        if are_probabilities:
            minor_room = (_MINOR_GROWTH - 1) * scores
            above = np.where(scores < second, np.minimum(above, minor_room), above)

    size = np.abs(scores)
    return (
        (below - _ROUNDING * (size + below)).clip(0),
        (above - _ROUNDING * (size + above)).clip(0),
    )


def _summing_to_zero(scores: Numbers, moves: Numbers, below: Numbers, above: Numbers) -> Numbers:
    """Let the best score pay for the others' moves. Shrink those where it has too little room."""
    is_best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    rises = np.where(is_best, 0, moves.clip(0))
    falls = np.where(is_best, 0, (-moves).clip(0))
    risen = rises.sum(axis=1, keepdims=True)
    fallen = falls.sum(axis=1, keepdims=True)
    rises *= _share_that_fits(risen, fallen + below[is_best][:, None])
    falls *= _share_that_fits(fallen, risen + above[is_best][:, None])
    others = rises - falls
    return np.where(is_best, -others.sum(axis=1, keepdims=True), others)


def _share_that_fits(wanted: Numbers, room: Numbers) -> Numbers:
    return np.asarray(np.divide(room, wanted, out=np.ones_like(room), where=wanted > room))
