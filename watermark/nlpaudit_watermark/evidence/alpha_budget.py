"""How alpha is shared among all that is tried, and all that a client could have chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nlpaudit_watermark.keys import MARK_SHARE

_WHOLE, _ACCOUNTS, _ERASURES = 0.4, 0.48, 0.25
"""_WHOLE * exp(_ERASURES) + _ACCOUNTS is under 1."""
_SECOND_STATISTIC = 0.1
_SIGNATURE = 0.5


@dataclass(frozen=True)
class AlphaBudget:
    """Gives each test's part of alpha, as a logarithm."""

    places: Mapping[str, int] = field(default_factory=dict)
    """Each account's place, from 1, in the order of their first records."""
    erased: Sequence[int] = ()
    """The places of accounts whose records are gone.

    A client with many accounts could have those erased that spoil its story, so each possible set
    of erased accounts has a part of its own in the test of the whole ledger.
    """
    contested: int = 0
    """Records that two replicas first saw at about the same time.

    The clocks cannot say which was first, so a client may have placed these knowing their kind.
    Each is charged the most that one bet can win.
    """
    second_statistic: bool = False
    """Whether the suspect's scores are being set aside for its labels."""
    beside_signature: bool = False
    """Whether there is a score signature, which has half of alpha."""

    def signature(self, place: int) -> float:
        """For the key with this place in the order of rotation, from 1."""
        return math.log(_SIGNATURE * _part(place) * self._statistic())

    def whole(self) -> float:
        erasures = sum(math.log(_ERASURES * _part(place)) for place in self.erased)
        return math.log(_WHOLE) + erasures + self._common()

    def account(self, name: str) -> float:
        return math.log(_ACCOUNTS * _part(self.places[name])) + self._common()

    def _common(self) -> float:
        marks = 1 - _SIGNATURE * self.beside_signature
        return math.log(marks * self._statistic()) + self.contested * math.log(MARK_SHARE)

    def _statistic(self) -> float:
        return _SECOND_STATISTIC if self.second_statistic else 1 - _SECOND_STATISTIC


def _part(place: int) -> float:
    """These sum to under 1, however many accounts come later."""
    return 1 / math.log2(place + 1) - 1 / math.log2(place + 2)
