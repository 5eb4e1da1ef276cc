"""Splits real queries for training, calibration and testing, with no twins across the parts."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.inputs import fixed_sample
from nlpaudit.storage.files import digest
from nlpaudit.types import Query
from nlpaudit_detectors.calibration import enough_queries, fewest_queries
from nlpaudit_detectors.duplicates import group_alike
from nlpaudit_watermark.records import text_id

FEWEST_TO_TRAIN, FEWEST_TO_TEST = 40, 20
_CALIBRATION, _MOST_CALIBRATION, _TEST = 0.3, 0.5, 0.2
_GROUPED_PER_USED = 10


@dataclass(frozen=True)
class Split:
    training: list[Query]
    training_groups: list[int]
    calibration: list[Query]
    test: list[Query]


def split(queries: Sequence[Query], limit: int, rate: float, seed: int) -> Split:
    """Held-out parts take one query from a group, as the bound needs independent ones."""
    rng, enough = random.Random(seed), enough_queries(rate)
    groups = _groups(queries, _GROUPED_PER_USED * max(limit, enough), rng)
    used = min(len(groups), limit)
    # Calibration grows at the others' cost only when there are no groups to spare.
    spare = max(len(groups) - used + int(_CALIBRATION * used), int(_MOST_CALIBRATION * used))
    calibrating = max(int(_CALIBRATION * used), min(enough, spare), fewest_queries(rate))
    testing = max(FEWEST_TO_TEST, min(int(_TEST * used), int(0.3 * (len(groups) - calibrating))))
    rest = groups[calibrating + testing :]
    if len(rest) < FEWEST_TO_TRAIN:
        raise too_few(len(groups), rate, FEWEST_TO_TRAIN + FEWEST_TO_TEST)
    # A first query from every group, then a second from those that have one, and so on.
    ranked = sorted((n, g) for g, group in enumerate(rest) for n in range(len(group)))
    kept = ranked[: max(FEWEST_TO_TRAIN, int(limit * (1 - _CALIBRATION - _TEST)))]
    held = [group[0] for group in groups[: calibrating + testing]]
    return Split(
        [rest[g][n] for n, g in kept], [g for _, g in kept], held[testing:], held[:testing]
    )


def unlearnt(
    queries: Sequence[Query], learnt: Callable[[Query], bool], limit: int, seed: int
) -> tuple[list[Query], int]:
    """One query from each group that training never touched, and how many others there were."""
    groups = _groups(queries, _GROUPED_PER_USED * limit, random.Random(seed))
    fresh = [group[0] for group in groups if not any(map(learnt, group))]
    return fresh[:limit], len(groups) - len(fresh)


def salted(query: Query, salt: str) -> str:
    return digest([salt, text_id(query.texts)])[:12]


def too_few(found: int, rate: float, besides: int = 0) -> TooLittleDataError:
    spare = found - besides
    supported = math.ceil(1000 / (spare + 1)) / 1000 if spare >= 9 else None
    other = f", or --false-alarms {supported:g}" if supported and supported > rate else ""
    return TooLittleDataError(
        f"The data has {found:,} different real queries, not counting near-duplicates. A "
        f"false-alarm rate of {100 * rate:g}% needs {fewest_queries(rate) + besides:,} at the very "
        f"least. Give --data more of your traffic{other}."
    )


def _groups(queries: Sequence[Query], most: int, rng: random.Random) -> list[list[Query]]:
    distinct = fixed_sample(list(dict.fromkeys(queries)), most)
    groups = group_alike(["\n".join(query.texts) for query in distinct])
    rng.shuffle(groups)
    return [[distinct[index] for index in rng.sample(group, len(group))] for group in groups]
