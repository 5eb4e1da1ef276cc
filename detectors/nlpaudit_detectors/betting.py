"""A sequential test that some event is no more common than is tolerated.

As in `monitor`, a part of one unit of wealth is staked at each trial. If the event's chance is at
most `tolerance` whatever came before, the test ever fires with a chance of at most `FALSE_WATCHES`.
"""

import struct
from typing import NamedTuple

FALSE_WATCHES = 0.002
"""An account takes four such tests, so under 1 honest account in 100 is ever on watch."""
FEWEST_TRIALS = 30
_ODDS = (2.0, 6.0, 30.0)
"""A thief's odds of the event, as multiples of the tolerated ones."""
_FIELDS = struct.Struct("<4Q3d")


class RateTest(NamedTuple):
    trials: int = 0
    events: int = 0
    fired_at: int = 0
    """The number of the trial, or 0. A test that has fired stays so."""
    time: int = 0
    wealth: tuple[float, ...] = (0.0,) * len(_ODDS)

    def after(self, event: bool, tolerance: float, now: int) -> "RateTest":
        trials, events = self.trials + 1, self.events + event
        if self.fired_at or tolerance >= 1:
            return RateTest(trials, events, self.fired_at, self.time, self.wealth)
        stake = 1 / (trials * (trials + 1))
        wealth = tuple(
            (held + stake) * (odds if event else 1) / (1 + tolerance * (odds - 1))
            for held, odds in zip(self.wealth, _ODDS, strict=True)
        )
        fires = trials >= FEWEST_TRIALS and sum(wealth) / len(wealth) * FALSE_WATCHES >= 1
        return RateTest(trials, events, trials * fires, now * fires, wealth)

    @property
    def share(self) -> float:
        return self.events / max(1, self.trials)

    def to_bytes(self) -> bytes:
        return _FIELDS.pack(*self[:-1], *self.wealth)

    @classmethod
    def from_bytes(cls, stored: bytes, offset: int = 0) -> "RateTest":
        if not stored:
            return cls()
        trials, events, fired_at, time, *wealth = _FIELDS.unpack_from(stored, offset)
        return cls(trials, events, fired_at, time, tuple(wealth))


STORED_BYTES = _FIELDS.size
