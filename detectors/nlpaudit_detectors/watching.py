"""Reasons to look at an account that sends no nonsense, kept in under 2 KB."""

import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlpaudit_detectors.betting import STORED_BYTES, RateTest
from nlpaudit_detectors.detector import Head, Rows
from nlpaudit_detectors.words import BUCKETS, Words

TESTS = UNLIKE, TOPICS, BOUNDARY, EDITS = "unlike", "topics", "boundary", "edits"
VOLUME, GROUP = "volume", "group"
REASONS = {
    UNLIKE: "many of its queries are unlike your traffic",
    TOPICS: "it covers far more topics than a customer does",
    BOUNDARY: "its queries crowd the decision boundary",
    EDITS: "it sends near-duplicates with small edits",
    VOLUME: "it has sent enough unfamiliar queries to make the copy that your scan found",
    GROUP: "it is one of many small accounts whose queries are unlike your traffic",
}
TOPIC_COUNT = 127
FREE_TOPICS = 40
"""An account may cover this many before any counts against it."""
SMALL_ACCOUNT = 100
"""Queries. A larger account is judged alone."""
_HASHES, _ALIKE_HASHES, _COMPARED, _FEWEST_WORDS = 16, 13, 32, 5
_HOURS = 48
_HOUR, _COUNTS = struct.Struct("<3I"), struct.Struct("<16s2H")


@dataclass(frozen=True)
class Norms:
    """What the owner's own traffic is like."""

    unlike: Head
    """On words alone: the owner's queries against all other text."""
    topics: NDArray[np.uint8]
    """For each word's bucket, the one topic of the corpus that it belongs to, or 0."""
    unsure: float
    """Few real queries get a lower top score."""
    usual: Mapping[str, float]
    """For each test, the share of real queries that count toward it."""
    tolerances: Mapping[str, float]


class Sighting(NamedTuple):
    """All that is kept of one query."""

    time: int
    unlike: bool
    topic: int
    unsure: bool
    sketch: bytes


def sightings(
    norms: Norms, rows: Rows, flagged: Iterable[bool], scores: Iterable[float], seed: int, now: int
) -> list[Sighting]:
    unlike = norms.unlike(rows.only_words()) > norms.unlike.threshold
    return [
        Sighting(
            now, bool(odd or flag), topic(norms.topics, w), top < norms.unsure, sketch(w, seed)
        )
        for w, odd, flag, top in zip(rows.words, unlike, flagged, scores, strict=True)
    ]


def topic(topics: NDArray[np.uint8], words: Words) -> int:
    table = topics.data
    votes = Counter(filter(None, (table[n % BUCKETS] for own in words.ids for n in own)))
    return max(votes, key=votes.__getitem__, default=0)


def sketch(words: Words, seed: int) -> bytes:
    """MinHash (Broder, 1997), a byte a hash. Each text has its own, so a shared passage is no edit.

    It is empty for a query so short that unrelated ones would look alike.
    """
    if sum(map(len, words.ids)) < _FEWEST_WORDS:
        return b""
    factors = _factors(seed)[: _HASHES // len(words.ids)]
    least = ((np.array(own or [0], np.uint64) * factors).min(axis=1) for own in words.ids)
    return b"".join((own >> np.uint64(32)).astype(np.uint8).tobytes() for own in least)


@lru_cache(4)
def _factors(seed: int) -> NDArray[np.uint64]:
    numbers = np.random.default_rng(seed).integers(2**64, size=(_HASHES, 1), dtype=np.uint64)
    return numbers | np.uint64(1)


def is_edit(own: bytes, earlier: bytes) -> bool:
    if not (own and earlier):
        return False
    known = np.frombuffer(earlier, np.uint8).reshape(-1, _HASHES)
    return bool((known == np.frombuffer(own, np.uint8)).sum(axis=1).max() >= _ALIKE_HASHES)


def remembering(earlier: bytes, own: bytes) -> bytes:
    return (earlier + own)[-_COMPARED * _HASHES :]


class Hour(NamedTuple):
    number: int
    """Since 1970."""
    queries: int
    unlike: int


@dataclass(frozen=True)
class Profile:
    tests: Sequence[RateTest] = (RateTest(),) * len(TESTS)
    topics: int = 0
    """A bit for each that its unfamiliar queries have touched."""
    sketches: bytes = b""
    hours: Sequence[Hour] = ()
    """The latest in which it sent anything."""

    @property
    def queries(self) -> int:
        return self.tests[0].trials

    def after(self, seen: Iterable[Sighting], tolerances: Mapping[str, float]) -> "Profile":
        tests, topics, sketches, hours = self.tests, self.topics, self.sketches, list(self.hours)
        limits = [tolerances[name] for name in TESTS]
        for one in seen:
            wider = topics | (one.unlike and one.topic and 1 << one.topic)
            roams = wider != topics and topics.bit_count() >= FREE_TOPICS
            events = one.unlike, roams, one.unsure, is_edit(one.sketch, sketches)
            tests = [
                test.after(event, limit, one.time)
                for test, event, limit in zip(tests, events, limits, strict=True)
            ]
            topics, sketches, hour = wider, remembering(sketches, one.sketch), one.time // 3600
            last = hours.pop() if hours and hours[-1].number == hour else Hour(hour, 0, 0)
            hours.append(Hour(hour, last.queries + 1, last.unlike + one.unlike))
        return Profile(tests, topics, sketches, hours[-_HOURS:])

    def reasons(self, norms: Norms, copy_queries: int | None, group: bool) -> list[str]:
        """`group` says whether small accounts as a whole are on watch."""
        found = [name for name, test in zip(TESTS, self.tests, strict=True) if test.fired_at]
        own = self.tests[0]
        # Beyond the tolerated share, or every customer would get here in the end.
        excess = own.events - norms.tolerances[UNLIKE] * own.trials
        if own.fired_at and copy_queries and excess >= copy_queries:
            found.append(VOLUME)
        if group and 3 <= own.trials <= SMALL_ACCOUNT and own.share > 2 / 3:
            found.append(GROUP)
        return found

    def to_bytes(self) -> bytes:
        counts = _COUNTS.pack(self.topics.to_bytes(16), len(self.sketches), len(self.hours))
        tests, hours = map(RateTest.to_bytes, self.tests), (_HOUR.pack(*h) for h in self.hours)
        return b"".join([*tests, counts, self.sketches, *hours])

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Profile":
        if not stored:
            return cls()
        start = STORED_BYTES * len(TESTS)
        tests = [RateTest.from_bytes(stored, at) for at in range(0, start, STORED_BYTES)]
        topics, size, hours = _COUNTS.unpack_from(stored, start)
        layout = f"<{size - size % _HASHES}s{hours * _HOUR.size}s"
        sketches, times = struct.unpack(layout, stored[start + _COUNTS.size :])
        return cls(
            tests, int.from_bytes(topics), sketches, [*map(Hour._make, _HOUR.iter_unpack(times))]
        )
