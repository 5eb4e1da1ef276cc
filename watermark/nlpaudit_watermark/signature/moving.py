"""This module moves scores as far as the owner's limits allow, and no further.

Every promise to a customer about its scores is kept here, whatever the key and the text are. The
room that a score has, below it and above it, is worked out first. The key only decides how much of
that room to use. Each array has a row for each answer and a column for each score.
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
"""The best score and the second may each give up this share of the gap between them.

It is under a half, so the two can never meet and the label never changes.
"""
_ROUNDING = 1e-6
"""Relative to a score, this is more than rounding it to 32 bits can add to a move."""
_MINOR_GROWTH = math.e**2
"""A probability below the two best grows by this factor at most.

It is a judgement. More would carry more signature, but make an unlikely label look plausible.
"""


@dataclass(frozen=True)
class ScoreRange:
    """This has the lowest and the highest value that the model gave each score on real traffic."""

    lowest: Numbers
    highest: Numbers

    @classmethod
    def of(cls, scores: Numbers) -> "ScoreRange":
        """Measure the range of each column."""
        return cls(scores.min(axis=0), scores.max(axis=0))


def keeps_limits(true: Numbers, served: Numbers, limits: Limits) -> Flags:
    """Say for each row whether its scores are near the true ones, and cross no threshold."""
    is_within_limits = np.abs(served - true) <= limits.max_move - _ROUNDING
    for threshold in limits.thresholds:
        is_within_limits &= ~crossed(true, served, threshold)
    return np.asarray(is_within_limits.all(axis=1))


def crossed(true: Numbers, served: Numbers, threshold: float | Numbers) -> Flags:
    """Say for each score whether a customer who compares it with `threshold` decides otherwise.

    Scores are compared as 32-bit floats, which is how a customer may receive them.
    """
    true_side = np.sign(true.astype(np.float32).astype(float) - threshold)
    served_side = np.sign(served.astype(np.float32).astype(float) - threshold)
    return np.asarray(true_side != served_side)


def moved(
    scale: Scale, scores: Numbers, pushes: Numbers, reach: float, limits: Limits, usual: ScoreRange
) -> Numbers:
    """Move each score by its push: 1 uses all the room above it, and -1 all the room below.

    `reach` is the furthest that a score goes. For plain numbers it is in standard deviations.
    No move takes a score out of the `usual` range.
    """
    furthest = np.minimum(reach * np.array(scale.unit or 1.0), limits.max_move)
    below, above = _room(scale, scores, furthest, limits.thresholds, usual)
    moves = pushes * np.where(pushes > 0, above, below)
    if isinstance(scale, Softmax):
        moves = _summing_to_zero(scores, moves, below, above)
    return np.asarray(scores + moves)


def nearest(scale: Scale, true: Numbers, wanted: Numbers, limits: Limits) -> Numbers:
    """Move probabilities as near to the `wanted` ones as the limits allow."""
    any_probability = ScoreRange(lowest=np.zeros(1), highest=np.ones(1))
    furthest = np.array(limits.max_move)
    below, above = _room(scale, true, furthest, limits.thresholds, any_probability)
    moves = (wanted - true).clip(-below, above)
    if isinstance(scale, Softmax):
        moves = _summing_to_zero(true, moves, below, above)
    return np.asarray(true + moves)


def _room(
    scale: Scale, scores: Numbers, furthest: Numbers, thresholds: Sequence[float], usual: ScoreRange
) -> tuple[Numbers, Numbers]:
    """Return how far each score may fall, and how far it may rise."""
    are_probabilities = not isinstance(scale, Linear)
    if are_probabilities:
        thresholds = [*thresholds, 0.5]
    below = scores - usual.lowest
    above = usual.highest - scores
    for threshold in thresholds:
        distance = np.abs(scores - threshold)
        below = np.where(scores >= threshold, np.minimum(below, distance), below)
        above = np.where(scores <= threshold, np.minimum(above, distance), above)
    below = np.minimum(_SHARE_OF_ROOM * below, furthest)
    above = np.minimum(_SHARE_OF_ROOM * above, furthest)

    # The best score must stay the best.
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

    # The limits must still hold once the score has been rounded to 32 bits.
    size = np.abs(scores)
    below = below - _ROUNDING * (size + below)
    above = above - _ROUNDING * (size + above)
    return below.clip(0), above.clip(0)


def _summing_to_zero(scores: Numbers, moves: Numbers, below: Numbers, above: Numbers) -> Numbers:
    """Adjust each row's moves so that its probabilities still sum to 1.

    The best score gives up what the others gain, and gains what they give up. Where it has too
    little room for that, their moves are shrunk.
    """
    is_best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    rises = np.where(is_best, 0, moves.clip(0))
    falls = np.where(is_best, 0, (-moves).clip(0))
    total_rise = rises.sum(axis=1, keepdims=True)
    total_fall = falls.sum(axis=1, keepdims=True)
    rises *= _share_that_fits(total_rise, room=total_fall + below[is_best][:, None])
    falls *= _share_that_fits(total_fall, room=total_rise + above[is_best][:, None])
    other_moves = rises - falls
    return np.where(is_best, -other_moves.sum(axis=1, keepdims=True), other_moves)


def _share_that_fits(wanted: Numbers, room: Numbers) -> Numbers:
    """Return the share of each wanted move that there is room for, which is at most 1."""
    return np.asarray(np.divide(room, wanted, out=np.ones_like(room), where=wanted > room))
