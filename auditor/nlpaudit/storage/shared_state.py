"""This module owns all that a running guard or server shares with other processes.

A workspace has up to three databases: the accounts' states, the ledger, and with PostgreSQL the
settings. A process keeps one connection to each, and one thread that does its recurring work. The
databases do not share a thread, because each can be locked for seconds. A revoked key must reach
every replica even while a command holds the ledger. A fleet adds a database of settings and one
of accounts' states.
"""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from nlpaudit.events import EventCounter
from nlpaudit.storage import following
from nlpaudit.storage.account_states import (
    PATIENCE_SECONDS,
    AccountStates,
    AccountStore,
    Kind,
    open_states,
)
from nlpaudit.storage.database.base import Database
from nlpaudit.storage.fleet import Fleet, read_fleet
from nlpaudit.storage.live_file import LiveFile
from nlpaudit.storage.merging import FLEET
from nlpaudit.storage.sharing import FleetSharing
from nlpaudit.storage.worker import Worker
from nlpaudit.storage.workspace import Workspace

S = TypeVar("S")
E = TypeVar("E")
T = TypeVar("T")


class SharedState:
    """This owns a process's connections, background threads and event counts for one workspace.

    Ask it for a `table` of account states, or to `follow` a file. It keeps them working across a
    fork, and saves what is unsaved when it is closed or the process exits.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        """Read settings from this one. It is a private copy if the given folder is read-only."""
        self.events = EventCounter()
        self._databases: list[Database] = []
        self._workers: list[Worker] = []
        self._tables: dict[tuple[str, Fleet | None], AccountStates[Any, Any]] = {}
        self._fleet_stores: dict[Fleet, AccountStore] = {}
        self._fleet_sharings: dict[Fleet, FleetSharing] = {}
        self._fork_steps: list[Callable[[], None]] = [self.events.reset]
        self._closing_steps = ExitStack()

        database = open_states(workspace, PATIENCE_SECONDS)
        self.adopt(database)
        worker = self.worker(
            "accounts",
            event="unshared",
            consequence="Account states are not being shared or saved.",
        )
        self.accounts = AccountStore(database, worker)
        try:
            self._follow_settings()
        except BaseException:
            self.close()
            raise
        with _fork_lock:
            _all_states.add(self)
        atexit.register(self.close)

    def fleet(self) -> Fleet | None:
        """Give the workspace's fleet, if any. It can join or leave one while this process runs."""
        return self._fleet_file.current()

    def table(self, kind: Kind[S, E], fleet: Fleet | None = None) -> AccountStates[S, E]:
        """Give the workspace's table of the accounts' states of one kind, or else the fleet's."""
        key = (kind.name, fleet)
        if key not in self._tables:
            with _fork_lock:
                if key not in self._tables:
                    store = self._fleet_store(fleet) if fleet else self.accounts
                    table = AccountStates(store, kind)
                    self.after_fork(table.reset)
                    self.on_close(table.sync)
                    self._tables[key] = table
        return self._tables[key]

    def follow(
        self,
        names: Sequence[str],
        load: Callable[[], T],
        fault: Callable[[str], None],
        optional: Sequence[str] = (),
        keeps_last: bool = False,
    ) -> LiveFile[T]:
        """Follow some of the workspace's files. `LiveFile` describes the arguments."""
        return LiveFile(self.workspace.root, names, load, fault, optional, keeps_last)

    def adopt(self, database: Database) -> None:
        """Keep a database's connection from crossing a fork, and close it at the end."""
        self._databases.append(database)
        self.on_close(database.close)

    def worker(self, name: str, event: str, consequence: str) -> Worker:
        """Make the thread for a database. Its failures count as `event`, and log `consequence`."""

        def report(reason: str) -> None:
            self.events.alert(event, f"{consequence} {reason}")

        worker = Worker(f"nlpaudit-{name}", report)
        self._workers.append(worker)
        self.after_fork(worker.reset)
        return worker

    def after_fork(self, step: Callable[[], None]) -> None:
        """Have every forked process run `step` first, to drop the locks and counts it inherits."""
        self._fork_steps.append(step)

    def on_close(self, step: Callable[[], None]) -> None:
        """Have `close` run `step`, before the steps that were added earlier."""
        self._closing_steps.callback(step)

    def close(self) -> None:
        """Stop the threads, save what is unsaved, and close the connections. Safe to repeat."""
        atexit.unregister(self.close)
        for worker in self._workers:
            worker.stop()
        self._closing_steps.close()

    def _follow_settings(self) -> None:
        """Fetch the settings from PostgreSQL and from the fleet, now and then every second.

        A forked process does not start this again. It reads the folder that its parent updates.
        """
        worker = self.worker(
            "settings",
            event="unsynced",
            consequence="Changes to keys and policies are not reaching this process.",
        )
        if self.workspace.ledger_url:
            follower = following.Follower(self.workspace)
            self.workspace = follower.workspace
            self.on_close(follower.delete_private_copy)
            self.adopt(follower.database)
            with worker.reporting_failure():
                follower.sync()
            worker.repeat(follower.sync, following.SYNC_SECONDS)
        root = self.workspace.root
        self._fleet_file = self.follow(
            [FLEET], lambda: read_fleet(root), worker.report, keeps_last=True
        )
        with worker.reporting_failure():
            self._share_with_fleet()
        worker.repeat(self._share_with_fleet, following.SYNC_SECONDS)
        if not self.workspace.is_scratch:
            worker.start()

    def _share_with_fleet(self) -> None:
        """Exchange keys and restrictions with the fleet, if the workspace is in one by now."""
        fleet = self.fleet()
        if fleet is None:
            return
        if fleet not in self._fleet_sharings:
            sharing = FleetSharing(self.workspace.root, fleet, following.PATIENCE_SECONDS)
            with _fork_lock:
                self.adopt(sharing.database)
            self._fleet_sharings[fleet] = sharing
        self._fleet_sharings[fleet].sync()

    def _fleet_store(self, fleet: Fleet) -> AccountStore:
        """Give the connection and the thread for a fleet's tables, which are made on first use."""
        if fleet not in self._fleet_stores:
            database = open_states(fleet, PATIENCE_SECONDS)
            self.adopt(database)
            worker = self.worker(
                "fleet",
                event="unshared",
                consequence="Usage and alerts are not being shared with the fleet, or saved.",
            )
            self._fleet_stores[fleet] = AccountStore(database, worker, is_fleets=True)
        return self._fleet_stores[fleet]


_all_states: weakref.WeakSet[SharedState] = weakref.WeakSet()
_fork_lock = threading.Lock()
"""This is held during a fork, and while a table or a connection is added to a running process."""
_held_for_fork = ExitStack()


def _before_fork() -> None:
    """Close every connection, as one that two processes share corrupts its database."""
    _fork_lock.acquire()
    for state in _all_states:
        for database in state._databases:
            _held_for_fork.enter_context(database.disconnected())


def _after_fork() -> None:
    _held_for_fork.close()
    _fork_lock.release()


def _after_fork_in_child() -> None:
    _after_fork()
    for state in _all_states:
        for step in state._fork_steps:
            step()


# Windows cannot fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
