"""This module shares alpha among all the tests that an owner may try on one suspect.

Each test is another chance of a false accusation, and those chances at worst add up. So each test
has a share of alpha that is fixed in advance, and the shares sum to at most 1. A test's p-value is
divided by its share. The owner may then try every key and every account, and report the smallest
result. Choices that a client could have made to frame a suspect count as tries too.

The sizes of the shares are judgements. They decide which test is the most sensitive, and any that
sum to at most 1 would be valid. Published p-values depend on them, so they cannot change.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nlpaudit_watermark.keys import MARK_SHARE

_SIGNATURE_SHARE = 0.5
"""A signature has this share of alpha, and the marks have the rest."""
_WHOLE_LEDGER_SHARE = 0.4
"""The test of all records together has this much of the marks' share."""
_ACCOUNTS_SHARE = 0.48
"""The tests of single accounts divide this much of the marks' share among them."""
_ERASURE_FACTOR = 0.25
"""Each erased account multiplies the whole ledger's share by this, and by its place's share.

Over all possible sets of erased accounts, those products sum to less than exp(0.25). The marks'
shares therefore total less than 0.4 * exp(0.25) + 0.48, which is under 1.
"""
_SECOND_STATISTIC_SHARE = 0.1
"""Testing a suspect's labels, when it also gave scores, is a second try with this share."""
EARLY_LOOKS = (1 / 8, 1 / 4, 1 / 2)
"""A signature may also be tested on these first parts of its probes, to stop asking sooner."""
EARLY_LOOK_SHARE = 0.002
"""Each early look has this much of its signature's share, on top of that share.

The looks add 3 * 0.002 * 0.5 = 0.003 in all. The marks leave more than that unspent, namely
0.5 * (1 - 0.4 * exp(0.25) - 0.48) = 0.0032. So the test of all the probes loses nothing to them.
"""


@dataclass(frozen=True)
class AlphaBudget:
    """A budget gives each test its share of alpha.

    The shares are logarithms, because many erasures would make a plain number underflow.
    """

    places: Mapping[str, int] = field(default_factory=dict)
    """This numbers the accounts from 1, in the order of their first records."""
    erased: Sequence[int] = ()
    """These are the places of the accounts whose records are gone.

    A client with many accounts could ask to erase just those that would clear a suspect. So each
    possible set of erased accounts has a share of its own in the test of the whole ledger.
    """
    contested: int = 0
    """This counts the records that two replicas first saw at about the same time.

    The clocks cannot say which was first, so a client may have placed such a record knowing
    whether it was a mark. Each is charged the most that one bet can win, which is 1 / MARK_SHARE.
    """
    second_statistic: bool = False
    """This says whether the suspect gave scores, but only its labels are being tested."""
    beside_signature: bool = False
    """This says whether there is a signature too. If so, marks get only half of alpha."""

    def signature(self, place: int) -> float:
        """Return the log share of a signature's test. Those are numbered from 1 as keys rotate."""
        return math.log(_SIGNATURE_SHARE * _share_of_place(place) * self._statistic_share())

    def whole(self) -> float:
        """Return the log share of the test of all the ledger's records together."""
        log_erasure_factors = [
            math.log(_ERASURE_FACTOR * _share_of_place(place)) for place in self.erased
        ]
        return math.log(_WHOLE_LEDGER_SHARE) + sum(log_erasure_factors) + self._log_marks_share()

    def account(self, name: str) -> float:
        """Return the log share of the test of one account's records."""
        share = _ACCOUNTS_SHARE * _share_of_place(self.places[name])
        return math.log(share) + self._log_marks_share()

    def _log_marks_share(self) -> float:
        """Return the log share that all the tests of marks have between them."""
        share = 1 - _SIGNATURE_SHARE if self.beside_signature else 1.0
        log_contested_factor = self.contested * math.log(MARK_SHARE)
        return math.log(share * self._statistic_share()) + log_contested_factor

    def _statistic_share(self) -> float:
        if self.second_statistic:
            return _SECOND_STATISTIC_SHARE
        return 1 - _SECOND_STATISTIC_SHARE


def _share_of_place(place: int) -> float:
    """Return the share of the item in this place, from 1, of a list that may grow without end.

    Each share subtracts the term that the next one adds. So they sum to under 1 however many
    accounts or keys come later, and a newcomer takes nothing from those before it.
    """
    return 1 / math.log2(place + 1) - 1 / math.log2(place + 2)
