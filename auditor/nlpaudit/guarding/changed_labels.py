"""How many of each account's labels the guard has changed.

An honest customer from a new domain looks like a thief to the signature, and pays like one.
"""

import logging
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from nlpaudit.guarding.account_states import (
    PATIENCE_SECONDS,
    AccountStates,
    Kind,
    open_states,
    stored_states,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.records import storable

WARNING_SHARE = 0.02
_FEWEST_ANSWERS = 100
_RECENT_ACCOUNTS = 1000
_FIELDS = struct.Struct("<2Q")

log = logging.getLogger("nlpaudit.guard")


class Changes(NamedTuple):
    answers: int = 0
    changed: int = 0

    @property
    def share(self) -> float:
        return self.changed / max(1, self.answers)

    @property
    def is_high(self) -> bool:
        return self.answers >= _FEWEST_ANSWERS and self.share > WARNING_SHARE

    def plus(self, more: Iterable["Changes"]) -> "Changes":
        return Changes(*map(sum, zip(self, *more, strict=True)))


_KIND: Kind[Changes, Changes] = Kind(
    "changed labels",
    lambda stored: Changes(*_FIELDS.unpack(stored)) if stored else Changes(),
    lambda changes: _FIELDS.pack(*changes),
    Changes.plus,
)


class ChangedLabels:
    def __init__(self, workspace: Workspace, fault: Callable[[str], None]) -> None:
        self._states = AccountStates(open_states(workspace, PATIENCE_SECONDS), _KIND, fault)
        self._recent: OrderedDict[str, tuple[Changes, bool]] = OrderedDict()
        """With whether this process has warned of the account."""

    def add(self, account: str, more: Changes) -> None:
        name, (_, total) = storable(account), self._states.update(account, lambda _: [more])
        _, warned = self._recent.pop(name, (total, False))
        self._recent[name] = total, warned or total.is_high
        if len(self._recent) > _RECENT_ACCOUNTS:
            self._recent.popitem(last=False)
        if total.is_high and not warned:
            log.warning(
                "%.1f%% of the labels given to the account %r were changed. If it is honest, "
                "exempt it.",
                *(100 * total.share, account),
                extra={"fields": {"event": "changed_labels", "account": account}},
            )

    def recent(self) -> dict[str, Changes]:
        return {name: changes for name, (changes, _) in self._recent.copy().items()}

    def close(self) -> None:
        self._states.close()


def stored_changes(workspace: Workspace) -> dict[str, Changes]:
    """Over all processes and replicas. A damaged entry starts anew, as it does in the guard."""
    found = {}
    with closing(open_states(workspace)) as database:
        database.create()
        with database.transaction(write=False) as execute:
            for account, stored in stored_states(execute, _KIND.name).items():
                with suppress(struct.error, TypeError):
                    found[account] = _KIND.decode(stored)
    return found
