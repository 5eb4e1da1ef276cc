"""Rate limits, shared by replicas. An account may use a minute's allowance at once."""

import math
import struct
import time
from collections.abc import Callable, Iterable

from nlpaudit.guarding.account_states import PATIENCE_SECONDS, AccountStates, Kind, open_states
from nlpaudit.serve.refusals import Refusal
from nlpaudit.storage.workspace import Workspace

_MINUTE = 60.0

Charge = tuple[float, float]
"""When, and how many seconds of the allowance."""


def _charged(paid_until: float, charges: Iterable[Charge]) -> float:
    for now, seconds in charges:
        paid_until = max(paid_until, now) + seconds
    return paid_until


_QUOTAS: Kind[float, Charge] = Kind(
    "quota",
    lambda stored: struct.unpack("<d", stored)[0] if stored else 0.0,
    lambda paid_until: struct.pack("<d", paid_until),
    _charged,
)


class Quota:
    """The generic cell rate algorithm. What replicas overspend within a second is owed after."""

    def __init__(self, workspace: Workspace, fault: Callable[[str], None]) -> None:
        self._states = AccountStates(open_states(workspace, PATIENCE_SECONDS), _QUOTAS, fault)
        self.knows, self.close = self._states.knows, self._states.close

    def charge(self, account: str, queries: int, limit: int) -> None:
        if queries > limit:
            raise Refusal("over_limit", f"Your limit is {limit:,} queries a minute. Send fewer.")
        charge = now, _ = time.time(), _MINUTE * queries / limit

        def wait(paid_until: float) -> float:
            return _charged(paid_until, [charge]) - now - _MINUTE - 1e-3

        before, _ = self._states.update(account, lambda paid: [] if wait(paid) > 0 else [charge])
        if wait(before) > 0:
            message = f"Your limit is {limit:,} queries a minute."
            raise Refusal("rate_limited", message, math.ceil(wait(before)))
