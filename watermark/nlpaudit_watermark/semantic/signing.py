"""Adds the signature to answers, and picks its strength within the owner's limits on cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic.scales import Flags, Numbers, Scale

LARGEST_MOVE = 1.0
"""In units of the score vectors' spread on the probes. More would mostly spoil the answers."""
MOST_CHANGED_IF_FLAGGED = 0.18
"""Of the labels of text that is quite unlike real traffic. An honest newcomer pays up to this."""
_UNFAMILIAR, _RELEASED = (-2.0, 2.0), (0.0, 4.0)
"""Ramps in the detector's log odds above its threshold. No label changes at or below that."""
_ALIKE = (-7.0, -3.0)
"""Below this ramp, a query is as familiar as most of real traffic."""
_SATURATED = (90, 98)
"""A ramp in percentiles of the model's certainty on the probes."""
_NARROWEST = 0.3
"""Of that ramp, in units of the spread, for a model that is certain of everything."""
_LONGEST_MOVE = 3.5
_MARGIN = 0.9
"""The share of a limit to aim at, as other traffic and later keys differ a little."""


Harm = Callable[[Numbers, Numbers], float]
"""From true and signed vectors to the share of something that has changed."""


@dataclass(frozen=True)
class Strength:
    gentle: float
    """The standard deviation of the move, on a query like real traffic."""
    reach: float
    """How far a move of that size may take one of its scores.

    A certain answer's log odds can go far for little. So most of the signal rides on those.
    """
    strong: float
    """The standard deviation of the move, on a query quite unlike real traffic."""
    released: float
    """The share of the strong move that may change a label."""
    saturation: tuple[float, float]


@dataclass(frozen=True)
class Answers:
    vectors: Numbers
    features: Numbers
    suspicion: Numbers | None
    """The detector's log odds above its threshold. None if it did not run."""
    harm: Harm | None = None
    """In place of the share of rows whose label has changed."""


@dataclass(frozen=True)
class Cost:
    changed: Flags
    shift: Numbers


def directions(key: Key, features: int, columns: int) -> Numbers:
    """(2, features, columns) of independent normal numbers (Box and Muller, 1958)."""
    count = 2 * features * columns
    whole = np.frombuffer(key.signature_stream(16 * count), ">u8") >> np.uint64(11)
    radius, angle = ((whole + 0.5) / 2**53).reshape(2, 2, features, columns)
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


def sign(
    scale: Scale, answers: Answers, directions: Numbers, strength: Strength
) -> tuple[Numbers, Numbers]:
    """The signed vectors, and the same for an answer whose labels must stay."""
    return _moved(scale, answers, _moves(scale, answers, directions, strength), strength)


def cost(scale: Scale, answers: Answers, directions: Numbers, strength: Strength) -> Cost:
    signed, _ = sign(scale, answers, directions, strength)
    return Cost(scale.changed(answers.vectors, signed), scale.shift(answers.vectors, signed))


def choose_strength(
    scale: Scale,
    real: Answers,
    probes: Answers,
    keys: Sequence[Numbers],
    max_changed: float,
    max_shift: float,
) -> Strength:
    """The limits hold on `real` under the first key, and on average under all of them."""
    spread = float(np.sqrt(probes.vectors.var(axis=0).mean()))
    low, high = np.percentile(scale.certainty(probes.vectors), _SATURATED)
    saturation = float(low), float(max(high, low + _NARROWEST * spread + 1e-6))
    best = Strength(LARGEST_MOVE * spread, 0.0, 0.0, 0.0, saturation)
    flagged = replace(probes, suspicion=np.full(len(probes.vectors), np.inf))
    on_real, on_flagged = ([_moves(scale, a, key, best) for key in keys] for a in (real, flagged))

    def harm(answers: Answers, moves: Numbers, strength: Strength) -> float:
        pair = answers.vectors, _moved(scale, answers, moves, strength)[0]
        return answers.harm(*pair) if answers.harm else float(scale.changed(*pair).mean())

    def shift(answers: Answers, moves: Numbers, strength: Strength) -> float:
        return float(
            scale.shift(answers.vectors, _moved(scale, answers, moves, strength)[0]).mean()
        )

    def paid(measure: Callable[[Answers, Numbers, Strength], float], strength: Strength) -> float:
        each = [measure(real, moves, strength) for moves in on_real]
        return max(each[0], float(np.mean(each))) / _MARGIN

    def allowed(strength: Strength, share: float = 1.0) -> bool:
        if paid(shift, strength) > share * max_shift:
            return False
        if not (strength.released or real.harm):
            return True
        newcomer = 0.0
        if real.suspicion is not None:
            newcomer = float(np.mean([harm(flagged, m, strength) for m in on_flagged[:3]]))
        # As if one more row had been flagged, so that few rows do not pass for a low cost.
        changed = paid(harm, strength) + newcomer / len(real.vectors)
        return changed <= share * max_changed + 1e-9 and newcomer <= MOST_CHANGED_IF_FLAGGED

    if real.suspicion is not None:
        # Up to half of each limit goes on the few real queries that look unfamiliar.
        strong = _largest(LARGEST_MOVE * spread, lambda v: allowed(replace(best, strong=v), 0.5))
        best = replace(best, strong=strong)
        released = _largest(float(max_changed > 0), lambda v: allowed(replace(best, released=v)))
        best = replace(best, released=released)
    # Bounded, so that familiar traffic on which the model is less sure than on `real` pays alike.
    reach = _largest(max_shift, lambda value: allowed(replace(best, reach=value)))
    best = replace(best, reach=reach)
    if not real.harm:
        return best
    # Scores near 0 change places within any reach, so a ranking may afford only smaller moves.
    wide = replace(best, reach=max_shift)
    small = replace(wide, gentle=_largest(best.gentle, lambda v: allowed(replace(wide, gentle=v))))

    def signal(own: Strength) -> float:
        return float(np.abs(_moved(scale, real, on_real[0], own)[0] - real.vectors).mean())

    return max(best, small, key=signal)


def _moves(scale: Scale, answers: Answers, directions: Numbers, strength: Strength) -> Numbers:
    """Of unit size. `directions` is (2, features, columns), from the key.

    A thief can pin the model at full certainty with a few telling words, and read the signature
    off what is left. So answers that are certain, or familiar, carry the second direction, which
    says nothing of the first.
    """
    features = answers.features / np.sqrt(directions.shape[1])
    first, second = (np.einsum("ij,jk->ik", features, own) for own in directions)
    share = 1 - _ramp(scale.certainty(answers.vectors), strength.saturation)
    if answers.suspicion is not None:
        share = share * _ramp(answers.suspicion, _ALIKE)
    angle = share * np.pi / 2
    moves = scale.visible(np.sin(angle) * first + np.cos(angle) * second)
    return moves.clip(-_LONGEST_MOVE, _LONGEST_MOVE)


def _moved(
    scale: Scale, answers: Answers, moves: Numbers, strength: Strength
) -> tuple[Numbers, Numbers]:
    true, suspicion = answers.vectors, answers.suspicion
    gentle = scale.within(true, true + strength.gentle * moves, strength.reach * np.abs(moves))
    if suspicion is None:
        held = scale.held(true, gentle)
        return held, held
    unfamiliar = _ramp(suspicion, _UNFAMILIAR)
    moves = (1 - unfamiliar) * (gentle - true) + unfamiliar * strength.strong * moves
    free = strength.released * _ramp(suspicion, _RELEASED)
    signed = scale.held(true, true + (1 - free) * moves) + free * moves
    return signed, scale.held(true, true + moves)


def _ramp(values: Numbers, ends: tuple[float, float]) -> Numbers:
    """A column, from 0 to 1. Smooth, so that a score's last digits cannot change an answer."""
    way = ((values - ends[0]) / (ends[1] - ends[0])).clip(0, 1)[:, None]
    return np.asarray(way * way * (3 - 2 * way))


def _largest(most: float, allowed: Callable[[float], bool]) -> float:
    if allowed(most):
        return most
    low, high = 0.0, most
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if allowed(middle) else (low, middle)
    return low
