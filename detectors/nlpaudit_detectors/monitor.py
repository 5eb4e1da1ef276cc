"""This module raises an alert on an account that sends too much nonsense.

Each distinct query is one trial of a sequential test, and a nonsense query is an event. An
account's state takes a few kilobytes, and holds no text.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nlpaudit_detectors.sequential import Bet, Rule, SequentialTest

REMEMBERED_QUERIES = 1024
"""A repeated query counts again only once this many others have come since.

This is a judgement. A longer memory ignores more repeats, and makes every account's state larger.
"""
TOKEN_BYTES = 4
"""With tokens of this size, about one new query in a million is taken for a repeat."""
_THIEF_EXCESSES = (0.2, 0.45, 0.85)
"""Each bet expects a share of nonsense that is this part of the way from the tolerance up to 1.

These are a judgement. The low one catches a thief who dilutes, and the high one is the quickest to
catch a thief who does not. Any values between 0 and 1 keep the bound on false alerts.
"""
_LAYOUT = struct.Struct("<5Q3d")


@dataclass(frozen=True)
class Sensitivity:
    """The owner chooses how readily an alert is raised.

    The defaults are a judgement. A lower tolerance or a higher chance catches a thief sooner, and
    puts more honest accounts at risk.
    """

    tolerance: float = 0.25
    """An honest account may send up to this share of nonsense."""
    false_alerts: float = 1e-4
    """An honest account ever raises an alert with at most this chance."""


@lru_cache
def alert_rule(sensitivity: Sensitivity) -> Rule:
    """Make the rule for alerts. Each bet pays the likelihood ratio of a thief to a customer."""
    tolerance = sensitivity.tolerance
    bets = []
    for excess in _THIEF_EXCESSES:
        ratio_for_nonsense = 1 + excess * (1 - tolerance) / tolerance
        bets.append(Bet(pays_for_event=ratio_for_nonsense, pays_otherwise=1 - excess, price=1))
    return Rule(tuple(bets), sensitivity.false_alerts)


class Observation(NamedTuple):
    """This is all that the alert test needs of one query."""

    token: bytes
    """This names the query. It is a keyed hash, so that nobody can make two queries collide."""
    flagged: bool
    nonsense: bool
    time: int


class AlertState(NamedTuple):
    """This holds an account's counts of distinct queries, and how near it is to an alert."""

    test: SequentialTest = SequentialTest()
    flagged: int = 0
    recent_tokens: bytes = b""
    """These are the tokens of the account's latest distinct queries, end to end."""

    @property
    def queries(self) -> int:
        return self.test.trials

    @property
    def nonsense(self) -> int:
        return self.test.events

    @property
    def alert_at(self) -> int:
        """Return the number of the distinct query that raised the alert, or 0."""
        return self.test.fired_at

    @property
    def alert_time(self) -> int:
        return self.test.fired_time

    def is_repeat(self, observation: Observation) -> bool:
        """Say whether the account has sent this query lately."""
        # A token can also match across two others. That is rare, and as it does not depend on
        # whether the query is nonsense, it does not bias the test.
        return observation.token in self.recent_tokens

    def new_places(self, observations: Sequence[Observation]) -> list[int]:
        """Return one place in `observations` for each query that is no repeat."""
        place_of_token = {}
        for place, observation in enumerate(observations):
            if not self.is_repeat(observation):
                place_of_token[observation.token] = place
        return list(place_of_token.values())

    def after(self, observation: Observation, sensitivity: Sensitivity) -> "AlertState":
        """Return the state after one more query. A repeat changes nothing."""
        if self.is_repeat(observation):
            return self
        test = self.test.after(observation.nonsense, alert_rule(sensitivity), observation.time)
        flagged = self.flagged + 1 if observation.flagged else self.flagged
        tokens = self.recent_tokens + observation.token
        return AlertState(test, flagged, tokens[-REMEMBERED_QUERIES * TOKEN_BYTES :])

    def to_bytes(self) -> bytes:
        counts = (self.queries, self.flagged, self.nonsense, self.alert_at, self.alert_time)
        return _LAYOUT.pack(*counts, *self.test.wealth) + self.recent_tokens

    @classmethod
    def from_bytes(cls, stored: bytes) -> "AlertState":
        """Read a stored state. No bytes stand for an account that has sent nothing."""
        if not stored:
            return cls()
        queries, flagged, nonsense, alert_at, alert_time, *wealth = _LAYOUT.unpack_from(stored)
        test = SequentialTest(queries, nonsense, alert_at, alert_time, tuple(wealth))
        return cls(test, flagged, stored[_LAYOUT.size :])
