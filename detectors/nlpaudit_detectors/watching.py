"""This module finds reasons to look at an account that sends no nonsense.

An account takes four sequential tests, each on one sign that a query can show. If any of them
fires, the account is on watch. Its state takes under 2 KB, and holds no text.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nlpaudit_detectors.detector import Head, Rows
from nlpaudit_detectors.sequential import STORED_BYTES, Bet, Rule, SequentialTest
from nlpaudit_detectors.sketches import SKETCH_BYTES, add_sketch, is_edit, sketch
from nlpaudit_detectors.words import BUCKETS, Words

UNLIKE = "unlike"
TOPICS = "topics"
BOUNDARY = "boundary"
EDITS = "edits"
VOLUME = "volume"
GROUP = "group"
TESTS = (UNLIKE, TOPICS, BOUNDARY, EDITS)
"""These reasons each have a test. A profile stores the tests in this order."""
REASONS = {
    UNLIKE: "many of its queries are unlike your traffic",
    TOPICS: "it covers far more topics than a customer does",
    BOUNDARY: "its queries crowd the decision boundary",
    EDITS: "it sends near-duplicates with small edits",
    VOLUME: "it has sent enough unfamiliar queries to make the copy that your scan found",
    GROUP: "it is one of many small accounts whose queries are unlike your traffic",
}

FALSE_WATCHES = 0.002
"""An account takes four tests, so under 1 in 100 that keep to the tolerances ever fires one."""
TOPIC_COUNT = 127
"""Topics are numbered from 1, and a stored profile has 128 bits for them."""

# The next six constants are judgements. Lower values put a thief on watch sooner, and more honest
# accounts with it, unless a constant says otherwise.
FEWEST_TRIALS = 30
"""No test fires before an account has sent this many distinct queries."""
FREE_TOPICS = 40
"""An account may cover this many topics before a further one counts against it."""
_FEWEST_QUERIES_IN_GROUP = 3
"""A smaller account is not named as a group's member, as so few queries show too little."""
_UNLIKE_SHARE_IN_GROUP = 2 / 3
"""More than this share of a group member's queries are unlike the owner's traffic."""
_MOST_QUERIES_IN_GROUP = 100
"""A larger account is judged alone. A higher value would name more accounts as members."""
_THIEF_ODDS = (2.0, 6.0, 30.0)
"""Each bet expects the odds of a sign to be this multiple of the tolerated odds.

The low one catches a slight excess in the end, and the high one catches a gross excess quickly.
"""

SECONDS_IN_HOUR = 3600
_HOURS_KEPT = 48
"""An account keeps its counts for this many active hours. More would enlarge its stored state."""
_TOPIC_BYTES = 16
"""A stored account has this many bytes for the topics that it covered, with a bit for each."""
_HOUR_LAYOUT = struct.Struct("<3I")
_SIZES_LAYOUT = struct.Struct(f"<{_TOPIC_BYTES}s2H")
"""This holds the topics, the number of bytes of sketches, and the number of hours."""


@lru_cache
def watch_rule(tolerance: float) -> Rule:
    """Make the rule for a watch, a group or drift, which tolerates this share of events."""
    if tolerance >= 1:
        return Rule((), FALSE_WATCHES)
    bets = tuple(
        Bet(pays_for_event=odds, pays_otherwise=1, price=1 + tolerance * (odds - 1))
        for odds in _THIEF_ODDS
    )
    return Rule(bets, FALSE_WATCHES, FEWEST_TRIALS)


@dataclass(frozen=True)
class Norms:
    """The norms say what the owner's own traffic is like."""

    unlike: Head
    """This head reads words alone, and tells the owner's queries from all other text."""
    topics: NDArray[np.uint8]
    """For each word's bucket, this gives the one topic of the corpus that it belongs to, or 0."""
    unsure: float
    """Few real queries get a lower top score from the model than this."""
    usual: Mapping[str, float]
    """For each test, this share of real queries show its sign."""
    tolerances: Mapping[str, float]
    """For each test, an account may show its sign in up to this share of its queries."""


class Sighting(NamedTuple):
    """This is all that the four tests need of one query."""

    time: int
    unlike: bool
    topic: int
    """This is 0 for a query that has no word of any topic."""
    unsure: bool
    sketch: bytes


def sightings(
    norms: Norms,
    rows: Rows,
    flagged: Iterable[bool],
    top_scores: Iterable[float],
    seed: int,
    now: int,
) -> list[Sighting]:
    """Make a sighting of each query. A flagged query always counts as unlike the traffic."""
    unlike_in_words = norms.unlike(rows.only_words()) > norms.unlike.threshold
    queries = zip(rows.words, unlike_in_words, flagged, top_scores, strict=True)
    return [
        Sighting(
            time=now,
            unlike=bool(is_unlike_in_words or is_flagged),
            topic=_main_topic(norms.topics, words),
            unsure=top_score < norms.unsure,
            sketch=sketch(words, seed),
        )
        for words, is_unlike_in_words, is_flagged, top_score in queries
    ]


def _main_topic(topics: NDArray[np.uint8], words: Words) -> int:
    """Return the topic to which the most of a query's words belong, or 0."""
    # A memoryview is quicker than an array to index one item at a time, and gives plain integers.
    topic_of_bucket = topics.data
    votes: dict[int, int] = {}
    for text_ids in words.ids:
        for word_id in text_ids:
            if topic := topic_of_bucket[word_id % BUCKETS]:
                votes[topic] = votes.get(topic, 0) + 1
    return max(votes, key=votes.__getitem__, default=0)


class Hour(NamedTuple):
    """This counts an account's distinct queries in one hour."""

    number: int
    """Hours are counted from 1970."""
    queries: int
    unlike: int


@dataclass(frozen=True)
class Profile:
    """A profile holds an account's four tests, and what they remember of its queries."""

    tests: Sequence[SequentialTest] = (SequentialTest(),) * len(TESTS)
    topics: int = 0
    """This has a bit for each topic that the account's unfamiliar queries have touched."""
    sketches: bytes = b""
    hours: Sequence[Hour] = ()
    """These are the latest hours in which the account sent anything."""

    def test(self, name: str) -> SequentialTest:
        """Return the test for one of the reasons in `TESTS`."""
        return self.tests[TESTS.index(name)]

    @property
    def queries(self) -> int:
        return self.test(UNLIKE).trials

    @property
    def first_fired_at(self) -> int | None:
        """Return the number of the distinct query at which a test first fired, if any has."""
        return min((test.fired_at for test in self.tests if test.fired_at), default=None)

    def after(self, sighting: Sighting, tolerances: Mapping[str, float]) -> "Profile":
        """Return the profile after one more distinct query."""
        topics = self.topics
        if sighting.unlike and sighting.topic:
            topics |= 1 << sighting.topic
        signs = {
            UNLIKE: sighting.unlike,
            TOPICS: topics != self.topics and self.topics.bit_count() >= FREE_TOPICS,
            BOUNDARY: sighting.unsure,
            EDITS: is_edit(sighting.sketch, self.sketches),
        }
        tests = [
            test.after(signs[name], watch_rule(tolerances[name]), sighting.time)
            for name, test in zip(TESTS, self.tests, strict=True)
        ]
        sketches = add_sketch(self.sketches, sighting.sketch)
        return Profile(tests, topics, sketches, self._hours_after(sighting))

    def _hours_after(self, sighting: Sighting) -> list[Hour]:
        hours = list(self.hours)
        number = sighting.time // SECONDS_IN_HOUR
        if hours and hours[-1].number == number:
            hour = hours.pop()
        else:
            hour = Hour(number, queries=0, unlike=0)
        unlike = hour.unlike + 1 if sighting.unlike else hour.unlike
        hours.append(Hour(number, hour.queries + 1, unlike))
        return hours[-_HOURS_KEPT:]

    def reasons(self, norms: Norms, copy_queries: int | None, group_on_watch: bool) -> list[str]:
        """List the reasons why the account is on watch.

        `copy_queries` is how many queries a simulated thief needed for a copy, if that is known.
        `group_on_watch` says whether small accounts as a whole are on watch.
        """
        reasons = [name for name, test in zip(TESTS, self.tests, strict=True) if test.fired_at]
        unlike = self.test(UNLIKE)
        # Only queries beyond the tolerated share count, or every customer would get there at last.
        excess = unlike.events - norms.tolerances[UNLIKE] * unlike.trials
        if unlike.fired_at and copy_queries and excess >= copy_queries:
            reasons.append(VOLUME)
        is_small = _FEWEST_QUERIES_IN_GROUP <= unlike.trials <= _MOST_QUERIES_IN_GROUP
        if group_on_watch and is_small and unlike.share > _UNLIKE_SHARE_IN_GROUP:
            reasons.append(GROUP)
        return reasons

    def to_bytes(self) -> bytes:
        tests = b"".join(test.to_bytes() for test in self.tests)
        topics = self.topics.to_bytes(_TOPIC_BYTES)
        sizes = _SIZES_LAYOUT.pack(topics, len(self.sketches), len(self.hours))
        hours = b"".join(_HOUR_LAYOUT.pack(*hour) for hour in self.hours)
        return tests + sizes + self.sketches + hours

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Profile":
        """Read a stored profile. No bytes stand for an account that has sent nothing."""
        if not stored:
            return cls()
        end_of_tests = STORED_BYTES * len(TESTS)
        offsets = range(0, end_of_tests, STORED_BYTES)
        tests = [SequentialTest.from_bytes(stored, offset) for offset in offsets]
        topics, sketch_bytes, hour_count = _SIZES_LAYOUT.unpack_from(stored, end_of_tests)

        # Unpacking raises unless the rest is exactly these whole sketches and whole hours.
        whole_sketch_bytes = sketch_bytes - sketch_bytes % SKETCH_BYTES
        layout = f"<{whole_sketch_bytes}s{hour_count * _HOUR_LAYOUT.size}s"
        sketches, packed_hours = struct.unpack(layout, stored[end_of_tests + _SIZES_LAYOUT.size :])
        hours = [Hour(*fields) for fields in _HOUR_LAYOUT.iter_unpack(packed_hours)]
        return cls(tests, int.from_bytes(topics), sketches, hours)
