"""Splits real queries for training, calibration and testing, with no twins across the parts."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from nlpaudit_detectors.calibration import TooFewQueriesError, enough_queries, fewest_queries

FEWEST_TO_TRAIN, FEWEST_TO_TEST = 40, 20
_CALIBRATION, _MOST_CALIBRATION, _TEST = 0.3, 0.5, 0.2
_GROUPED_PER_USED = 10
_RUN = 3
_LIKENESS = 0.5
_BOILERPLATE_SHARE, _BOILERPLATE_COUNT = 0.02, 30
# Scripts without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")


class HasTexts(Protocol):
    @property
    def texts(self) -> Sequence[str]: ...


Q = TypeVar("Q", bound=HasTexts)


@dataclass(frozen=True)
class Split(Generic[Q]):
    training: list[Q]
    training_groups: list[int]
    calibration: list[Q]
    test: list[Q]


def split(queries: Sequence[Q], limit: int, rate: float, seed: int) -> Split[Q]:
    """Held-out parts take one query from a group, as the bound needs independent ones."""
    enough = enough_queries(rate)
    groups = _shuffled_groups(queries, max(limit, enough), seed)
    used = min(len(groups), limit)
    # Calibration grows at the others' cost only when there are no groups to spare.
    spare = max(len(groups) - used + int(_CALIBRATION * used), int(_MOST_CALIBRATION * used))
    calibrating = max(int(_CALIBRATION * used), min(enough, spare), fewest_queries(rate))
    testing = max(FEWEST_TO_TEST, min(int(_TEST * used), int(0.3 * (len(groups) - calibrating))))
    rest = groups[calibrating + testing :]
    if len(rest) < FEWEST_TO_TRAIN:
        raise TooFewQueriesError(len(groups), rate, FEWEST_TO_TRAIN + FEWEST_TO_TEST)
    # A first query from every group, then a second from those that have one, and so on.
    ranked = sorted((n, g) for g, group in enumerate(rest) for n in range(len(group)))
    kept = ranked[: max(FEWEST_TO_TRAIN, int(limit * (1 - _CALIBRATION - _TEST)))]
    held = [group[0] for group in groups[: calibrating + testing]]
    return Split(
        [rest[g][n] for n, g in kept], [g for _, g in kept], held[testing:], held[:testing]
    )


def unlearnt(
    queries: Sequence[Q], learnt: Callable[[Q], bool], limit: int, seed: int
) -> tuple[list[Q], int]:
    """One query from each group that training never touched, and how many others there were."""
    groups = _shuffled_groups(queries, limit, seed)
    fresh = [group[0] for group in groups if not any(map(learnt, group))]
    return fresh[:limit], len(groups) - len(fresh)


def group_alike(texts: Sequence[str]) -> list[list[int]]:
    """Indices, in groups. A text joins a longer one that has half of its three-word runs.

    Only a group's longest text attracts others, so groups do not chain into one. Runs that very
    many texts share are a template, and do not count.
    """
    runs = [_runs(text) for text in texts]
    uses = Counter(run for own in runs for run in own)
    common = max(_BOILERPLATE_COUNT, _BOILERPLATE_SHARE * len(texts))
    leaders_with: dict[tuple[str, ...], list[int]] = defaultdict(list)
    groups: dict[int, list[int]] = {}
    for index in sorted(range(len(texts)), key=lambda index: -len(runs[index])):
        telling = [run for run in runs[index] if uses[run] <= common] or list(runs[index])
        shared = Counter(leader for run in telling for leader in leaders_with.get(run, ())[:50])
        leader, count = max(shared.items(), key=lambda item: (item[1], -item[0]), default=(0, 0))
        if count >= _LIKENESS * len(telling):
            groups[leader].append(index)
        else:
            groups[index] = [index]
            for run in telling:
                leaders_with[run].append(index)
    return sorted(sorted(group) for group in groups.values())


def _shuffled_groups(queries: Sequence[Q], needed: int, seed: int) -> list[list[Q]]:
    distinct, rng = list(dict.fromkeys(queries)), random.Random(seed)
    most = min(len(distinct), _GROUPED_PER_USED * needed)
    sample = [distinct[i] for i in sorted(random.Random(0).sample(range(len(distinct)), most))]
    groups = group_alike(["\n".join(query.texts) for query in sample])
    rng.shuffle(groups)
    return [[sample[index] for index in rng.sample(group, len(group))] for group in groups]


def _runs(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold()) or [text]
    return {tuple(words[i : i + _RUN]) for i in range(max(1, len(words) - _RUN + 1))}
