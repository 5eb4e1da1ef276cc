"""These functions split real queries for training, calibration and testing.

Near-duplicates form a group, and a group is never split. Otherwise a held-out query would be as
good as trained on, and the detector would seem to raise fewer false alarms than it does.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from nlpaudit_detectors.calibration import TooFewQueriesError, enough_queries, fewest_queries

# The sizes of the parts are judgements. More for training gives a better detector, more for
# calibration a tighter bound on false alarms, and more for testing a surer measurement.
FEWEST_TO_TRAIN = 40
FEWEST_TO_TEST = 20
_CALIBRATION_SHARE = 0.3
_MOST_CALIBRATION_SHARE = 0.5
"""Calibration may grow to this share, if its usual share is too few for a tight bound."""
_TEST_SHARE = 0.2
_MOST_TEST_SHARE_OF_REST = 0.3
"""Testing takes at most this share of the groups that calibration leaves."""

# These are judgements too. Looser grouping leaks less between the parts, and leaves fewer groups.
_WORDS_IN_RUN = 3
_SHARED_RUNS = 0.5
"""A text is a near-duplicate of a longer one that has this share of its runs of words."""
_TEMPLATE_SHARE = 0.02
_TEMPLATE_COUNT = 30
"""A run is part of a template if more than this number and this share of the texts have it."""

# These two bound the time that grouping a large log takes.
_GROUPED_PER_NEEDED = 10
_LEADERS_PER_RUN = 50

# Scripts without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")

Run = tuple[str, ...]
"""A run is a few words in a row."""


class HasTexts(Protocol):
    """A query is anything hashable that has one or more texts."""

    @property
    def texts(self) -> Sequence[str]: ...


Q = TypeVar("Q", bound=HasTexts)


@dataclass(frozen=True)
class Split(Generic[Q]):
    """These are the three parts of the real queries."""

    training: list[Q]
    training_groups: list[int]
    """For each training query, this has the number of its group."""
    calibration: list[Q]
    test: list[Q]


def split(queries: Sequence[Q], limit: int, rate: float, seed: int) -> Split[Q]:
    """Split about `limit` of the queries, with enough to calibrate for the false-alarm `rate`.

    The held-out parts take only one query from a group, as the bound needs independent queries.
    """
    groups = _shuffled_groups(queries, max(limit, enough_queries(rate)), seed)
    calibration_size, test_size = _held_out_sizes(len(groups), limit, rate)
    held_out = [group[0] for group in groups[: calibration_size + test_size]]
    training_groups = groups[calibration_size + test_size :]
    if len(training_groups) < FEWEST_TO_TRAIN:
        raise TooFewQueriesError(len(groups), rate, FEWEST_TO_TRAIN + FEWEST_TO_TEST)

    # Take a first query from every group, then a second from those that have one, and so on.
    candidates = sorted(
        (place, number)
        for number, group in enumerate(training_groups)
        for place in range(len(group))
    )
    training_size = max(FEWEST_TO_TRAIN, int(limit * (1 - _CALIBRATION_SHARE - _TEST_SHARE)))
    chosen = candidates[:training_size]
    return Split(
        training=[training_groups[number][place] for place, number in chosen],
        training_groups=[number for _, number in chosen],
        calibration=held_out[test_size:],
        test=held_out[:test_size],
    )


def _held_out_sizes(group_count: int, limit: int, rate: float) -> tuple[int, int]:
    """Return how many groups go to calibration, and how many to testing."""
    within_limit = min(group_count, limit)
    beyond_limit = group_count - within_limit
    usual_size = int(_CALIBRATION_SHARE * within_limit)
    # Calibration grows at the other parts' cost only if there are too few groups beyond the limit.
    largest_size = max(usual_size + beyond_limit, int(_MOST_CALIBRATION_SHARE * within_limit))
    wanted_size = min(enough_queries(rate), largest_size)
    calibration_size = max(usual_size, wanted_size, fewest_queries(rate))

    largest_test_size = int(_MOST_TEST_SHARE_OF_REST * (group_count - calibration_size))
    test_size = min(int(_TEST_SHARE * within_limit), largest_test_size)
    return calibration_size, max(FEWEST_TO_TEST, test_size)


def unlearnt(
    queries: Sequence[Q], was_learnt: Callable[[Q], bool], limit: int, seed: int
) -> tuple[list[Q], int]:
    """Return one query from each group that training never touched, and the count of the others."""
    groups = _shuffled_groups(queries, limit, seed)
    untouched = [group[0] for group in groups if not any(was_learnt(query) for query in group)]
    return untouched[:limit], len(groups) - len(untouched)


def group_alike(texts: Sequence[str]) -> list[list[int]]:
    """Group the indices of near-duplicate texts.

    A text joins a longer one that has half of its three-word runs. Only a group's longest text, its
    leader, attracts others, so groups do not chain into one. A template's runs do not count.
    """
    runs_of_text = [_runs(text) for text in texts]
    uses = Counter(run for runs in runs_of_text for run in runs)
    most_uses = max(_TEMPLATE_COUNT, _TEMPLATE_SHARE * len(texts))
    leaders_with_run: dict[Run, list[int]] = defaultdict(list)
    group_of_leader: dict[int, list[int]] = {}
    longest_first = sorted(range(len(texts)), key=lambda index: -len(runs_of_text[index]))
    for index in longest_first:
        runs = [run for run in runs_of_text[index] if uses[run] <= most_uses]
        if not runs:
            runs = list(runs_of_text[index])
        shared_runs: Counter[int] = Counter()
        for run in runs:
            shared_runs.update(leaders_with_run.get(run, [])[:_LEADERS_PER_RUN])

        most_shared = max(shared_runs.values(), default=0)
        if most_shared >= _SHARED_RUNS * len(runs):
            nearest = min(leader for leader, count in shared_runs.items() if count == most_shared)
            group_of_leader[nearest].append(index)
        else:
            group_of_leader[index] = [index]
            for run in runs:
                leaders_with_run[run].append(index)
    return sorted(sorted(group) for group in group_of_leader.values())


def _shuffled_groups(queries: Sequence[Q], needed: int, seed: int) -> list[list[Q]]:
    """Group a sample of the distinct queries. The seed decides the order, and not the sample."""
    distinct = list(dict.fromkeys(queries))
    sample_size = min(len(distinct), _GROUPED_PER_NEEDED * needed)
    sampled_indices = random.Random(0).sample(range(len(distinct)), sample_size)
    sample = [distinct[index] for index in sorted(sampled_indices)]
    groups = group_alike(["\n".join(query.texts) for query in sample])
    rng = random.Random(seed)
    rng.shuffle(groups)
    return [[sample[index] for index in rng.sample(group, len(group))] for group in groups]


def _runs(text: str) -> set[Run]:
    """Return a text's runs of words. A text that is too short for any is one run."""
    words = _WORD.findall(text.casefold()) or [text]
    run_count = max(1, len(words) - _WORDS_IN_RUN + 1)
    return {tuple(words[start : start + _WORDS_IN_RUN]) for start in range(run_count)}
