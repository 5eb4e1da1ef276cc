"""The outbox holds webhook events in the replicas' shared database until they are delivered."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from nlpaudit.storage.account_states import Kind, drop_states, put_state, stored_states
from nlpaudit.storage.files import digest
from nlpaudit.storage.shared_state import SharedState

CLAIM_SECONDS = 15.0
"""No other process takes an event for this long, which is more than one try can last."""


@dataclass(frozen=True)
class Waiting:
    """This is an event that the webhook has not taken yet."""

    event: Mapping[str, Any]
    due: float = 0.0
    """The next try is at this time, in seconds since 1970."""
    tries: int = 0

    @property
    def name(self) -> str:
        """The same event always has the same name, so a receiver can drop a repeat."""
        return f"msg_{digest(self.event)[:32]}"


_EVENTS: Kind[Waiting, None] = Kind(
    "webhook",
    lambda stored: Waiting(**json.loads(bytes(stored))),
    lambda waiting: json.dumps(asdict(waiting)).encode(),
    lambda waiting, _: waiting,
)


class Outbox:
    """An outbox stores events over the process's one connection to the database.

    Each method raises `DatabaseError` if that fails.
    """

    def __init__(self, state: SharedState) -> None:
        self._store = state.accounts
        self._next_look = 0.0
        """Before this `time.monotonic()`, no event that this process has seen is due.

        It changes only inside a transaction, where threads take turns.
        """

    def put(self, waiting: Waiting) -> None:
        """Store an event, or the time of its next try."""
        with self._store.transaction() as execute:
            put_state(execute, _EVENTS, waiting.name, waiting)
            self._next_look = 0.0

    def claim(self) -> Waiting | None:
        """Take the event that has been due for longest, if any is.

        Each process delivers the events that it stores. So with none due, this asks the database
        only once in `CLAIM_SECONDS`, for those of a process that has ended.
        """
        if time.monotonic() < self._next_look or self._store.is_stalled:
            return None
        with self._store.transaction() as execute:
            stored = map(_EVENTS.decode, stored_states(execute, _EVENTS.name).values())
            first = min(stored, key=lambda waiting: waiting.due, default=None)
            now = time.time()
            if first is not None and first.due <= now:
                put_state(execute, _EVENTS, first.name, replace(first, due=now + CLAIM_SECONDS))
                return first
            pause = CLAIM_SECONDS
            if first is not None:
                pause = min(pause, first.due - now)
            self._next_look = time.monotonic() + pause
        return None

    def remove(self, waiting: Waiting) -> None:
        """Delete an event that has been delivered."""
        with self._store.transaction() as execute:
            drop_states(execute, waiting.name, _EVENTS.name)
