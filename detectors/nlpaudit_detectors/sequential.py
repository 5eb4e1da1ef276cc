"""This is the sequential test behind alerts, watches, groups and drift.

Its null hypothesis is that each trial is an event with a chance of at most some tolerance, whatever
came before. The test bets against that. It stakes a part of one unit of wealth at every trial, so
that a thief cannot bank credit by behaving well at first, and it leaves its winnings on the table.

Every bet is fair at the tolerance and loses below it. So under the null hypothesis, the wealth and
the stakes still to come are a supermartingale that starts at 1. By Ville's inequality, the chance
that it ever reaches 1 / `false_alarms` is at most `false_alarms`, however long the test runs.
"""

import struct
from typing import NamedTuple

BET_COUNT = 3
"""Every rule makes this many bets, as the stored states have room for three."""
_LAYOUT = struct.Struct("<4Q3d")
STORED_BYTES = _LAYOUT.size


class Bet(NamedTuple):
    """A bet is a ticket that pays more if the trial is an event."""

    pays_for_event: float
    pays_otherwise: float
    price: float
    """This must be the ticket's mean payment when events come at exactly the tolerated rate."""


class Rule(NamedTuple):
    """A rule says how a test bets, and when it has won enough to fire."""

    bets: tuple[Bet, ...]
    """Each suits another rate of events. A rule with no bets never fires."""
    false_alarms: float
    """Under the null hypothesis, the test ever fires with at most this chance."""
    fewest_trials: int = 1
    """The test does not fire before this trial."""


class SequentialTest(NamedTuple):
    """This is the state of one test. Once it has fired it stays so, and only counts."""

    trials: int = 0
    events: int = 0
    fired_at: int = 0
    """This is the number of the trial at which the test fired, or 0."""
    fired_time: int = 0
    """This is when the test fired, in seconds since 1970, or 0."""
    wealth: tuple[float, ...] = (0.0,) * BET_COUNT
    """Each of the rule's bets keeps its own wealth, and the test goes by their mean."""

    def after(self, is_event: bool, rule: Rule, now: int) -> "SequentialTest":
        """Return the state after one more trial."""
        trials = self.trials + 1
        events = self.events + 1 if is_event else self.events
        if self.fired_at or not rule.bets:
            return SequentialTest(trials, events, self.fired_at, self.fired_time, self.wealth)

        # Over all trials, these stakes sum to 1.
        stake = 1 / (trials * (trials + 1))
        wealth = []
        for bet_wealth, bet in zip(self.wealth, rule.bets, strict=True):
            payment = bet.pays_for_event if is_event else bet.pays_otherwise
            wealth.append((bet_wealth + stake) * payment / bet.price)

        mean_wealth = sum(wealth) / len(wealth)
        if trials >= rule.fewest_trials and mean_wealth * rule.false_alarms >= 1:
            return SequentialTest(trials, events, trials, now, tuple(wealth))
        return SequentialTest(trials, events, wealth=tuple(wealth))

    @property
    def share(self) -> float:
        """Return the share of the trials that were events."""
        return self.events / max(1, self.trials)

    def to_bytes(self) -> bytes:
        return _LAYOUT.pack(self.trials, self.events, self.fired_at, self.fired_time, *self.wealth)

    @classmethod
    def from_bytes(cls, stored: bytes, offset: int = 0) -> "SequentialTest":
        """Read the state that starts at `offset`. No bytes stand for a new test."""
        if not stored:
            return cls()
        trials, events, fired_at, fired_time, *wealth = _LAYOUT.unpack_from(stored, offset)
        return cls(trials, events, fired_at, fired_time, tuple(wealth))
