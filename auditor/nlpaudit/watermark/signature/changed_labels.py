"""This module counts what the guard has changed in each account's answers.

In shadow mode it counts, apart from those, the changes that the guard would have made.
"""

import logging
import struct
from collections import OrderedDict
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from nlpaudit.storage.account_states import DAMAGE, Kind, open_states, stored_states
from nlpaudit.storage.database.base import storable
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.upgrades.serving import upgrade_changes
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.signature.signer import WATCHED_THRESHOLDS, Signed

WARNING_SHARE = 0.02
"""The owner is warned of an account that has had more than this share of its labels changed.

It is a judgement: a lower share shows harm to an honest customer sooner, and warns more often.
"""
_FEWEST_ANSWERS = 100
"""An account with fewer answers gets no warning, as a few changes would make a high share."""
_RECENT_ACCOUNTS = 1000
"""A process remembers this many accounts, and whether it has warned of each."""
_FIELDS = struct.Struct(f"<2Q2d{len(WATCHED_THRESHOLDS)}Q")
"""This is how `Changes` is stored, so its layout must stay as it is."""

log = logging.getLogger("nlpaudit.guard")


class Changes(NamedTuple):
    """These are the totals of what was changed in one call's answers, or in all of an account's."""

    answers: int = 0
    changed: int = 0
    """This counts the answers whose label was changed."""
    total_shift: float = 0.0
    largest_move: float = 0.0
    crossings: tuple[int, ...] = (0,) * len(WATCHED_THRESHOLDS)
    """This counts, for each watched threshold, the answers in which a score crossed it."""

    @classmethod
    def of(cls, answers: int, changed: int, signed: Collection[Signed]) -> "Changes":
        """Sum up a call that had this many answers, and this many changed labels."""
        crossed = [threshold for answer in signed for threshold in answer.crossed]
        return cls(
            answers=answers,
            changed=changed,
            total_shift=sum(answer.shift for answer in signed),
            largest_move=max((answer.largest_move for answer in signed), default=0.0),
            crossings=tuple(map(crossed.count, WATCHED_THRESHOLDS)),
        )

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Changes":
        if not stored:
            return cls()
        fields = _FIELDS.unpack(upgrade_changes(stored))
        answers, changed, total_shift, largest_move, *crossings = fields
        return cls(answers, changed, total_shift, largest_move, tuple(crossings))

    def to_bytes(self) -> bytes:
        return _FIELDS.pack(
            self.answers, self.changed, self.total_shift, self.largest_move, *self.crossings
        )

    @property
    def mean_shift(self) -> float:
        return self.total_shift / max(1, self.answers)

    @property
    def crossed_shares(self) -> dict[str, float]:
        """This maps each watched threshold to the share of answers in which a score crossed it."""
        counts = zip(WATCHED_THRESHOLDS, self.crossings, strict=True)
        return {f"{threshold:g}": count / max(1, self.answers) for threshold, count in counts}

    @property
    def share(self) -> float:
        """This is the share of the answers whose label was changed."""
        return self.changed / max(1, self.answers)

    @property
    def is_high(self) -> bool:
        return self.answers >= _FEWEST_ANSWERS and self.share > WARNING_SHARE

    def plus(self, more: Iterable["Changes"]) -> "Changes":
        answers, changed, shifts, largest_moves, crossings = zip(self, *more, strict=True)
        return Changes(
            answers=sum(answers),
            changed=sum(changed),
            total_shift=sum(shifts),
            largest_move=max(largest_moves),
            crossings=tuple(map(sum, zip(*crossings, strict=True))),
        )


_SERVED = Kind("changed labels", Changes.from_bytes, Changes.to_bytes, Changes.plus)
_SHADOWED = replace(_SERVED, name="changes in shadow")


class ChangedLabels:
    """This keeps each account's totals for a guard, and warns of an account that pays too much."""

    def __init__(self, state: SharedState, shadow: bool = False) -> None:
        self._states = state.table(_SHADOWED if shadow else _SERVED)
        self._shadow = shadow
        self._recent: OrderedDict[str, tuple[Changes, bool]] = OrderedDict()
        """This maps an account to its totals, and to whether this process has warned of it."""

    def so_far(self, account: str) -> Changes:
        """Return the account's totals, without changing them."""
        before, _ = self._states.update(account, lambda _: ())
        return before

    def add(self, account: str, more: Changes) -> None:
        """Add a call's changes to the account's totals, and warn once if they are high."""
        name = storable(account)
        _, total = self._states.update(account, lambda _: [more])
        _, warned = self._recent.pop(name, (total, False))
        self._recent[name] = total, warned or total.is_high
        if len(self._recent) > _RECENT_ACCOUNTS:
            self._recent.popitem(last=False)
        if total.is_high and not (warned or self._shadow):
            log.warning(
                "%.1f%% of the labels given to the account %r were changed. If it is honest, "
                "exempt it.",
                100 * total.share,
                account,
                extra={"fields": {"event": "changed_labels", "account": account}},
            )

    def recent(self) -> dict[str, Changes]:
        """Return the totals of the accounts that this process has served most recently."""
        return {name: changes for name, (changes, _) in self._recent.copy().items()}


def stored_changes(workspace: Workspace, shadow: bool = False) -> dict[str, Changes]:
    """Read the totals of all replicas. A damaged entry starts anew, as it does in the guard."""
    kind = _SHADOWED if shadow else _SERVED
    changes_by_account = {}
    with closing(open_states(workspace)) as database:
        database.create()
        with database.transaction(write=False) as execute:
            for account, stored in stored_states(execute, kind.name).items():
                with suppress(*DAMAGE):
                    changes_by_account[account] = kind.decode(stored)
    return changes_by_account
