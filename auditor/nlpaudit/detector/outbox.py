"""Holds webhook events until they are delivered, in the database that replicas share."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from nlpaudit.storage.account_states import (
    PATIENCE_SECONDS,
    Kind,
    drop_states,
    open_states,
    put_state,
    stored_states,
)
from nlpaudit.storage.files import digest
from nlpaudit.storage.workspace import Workspace

CLAIM_SECONDS = 15.0
"""No other process takes an event for this long, which is more than one try can last."""


@dataclass(frozen=True)
class Waiting:
    event: Mapping[str, Any]
    due: float = 0.0
    tries: int = 0

    @property
    def name(self) -> str:
        return f"msg_{digest(self.event)[:32]}"


_EVENTS: Kind[Waiting, None] = Kind(
    "webhook",
    lambda stored: Waiting(**json.loads(bytes(stored))),
    lambda waiting: json.dumps(asdict(waiting)).encode(),
    lambda waiting, _: waiting,
)


class Outbox:
    """Each method raises `DatabaseError` while the database is away."""

    def __init__(self, workspace: Workspace) -> None:
        self._database = open_states(workspace, PATIENCE_SECONDS)
        self._database.survive_forks(lambda: None)
        self.close = self._database.close

    def put(self, waiting: Waiting) -> None:
        self._database.create()
        with self._database.transaction() as execute:
            put_state(execute, _EVENTS, waiting.name, waiting)

    def claim(self) -> Waiting | None:
        """Take the event that has been due for longest, if any is."""
        self._database.create()
        with self._database.transaction() as execute:
            stored = map(_EVENTS.decode, stored_states(execute, _EVENTS.name).values())
            first = min(stored, key=lambda waiting: waiting.due, default=None)
            if first is None or first.due > time.time():
                return None
            put_state(execute, _EVENTS, first.name, replace(first, due=time.time() + CLAIM_SECONDS))
        return first

    def remove(self, waiting: Waiting) -> None:
        with self._database.transaction() as execute:
            drop_states(execute, waiting.name, _EVENTS.name)
