"""Tells objects about `os.fork`, which servers use to start workers from a loaded parent."""

import os
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self, in_child: bool) -> None: ...


_watched: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()
_forking: list[ForkAware] = []
_lock = threading.Lock()


def watch(item: ForkAware) -> None:
    with _lock:
        _watched.add(item)


def _before() -> None:
    _lock.acquire()
    _forking.extend(_watched)
    for item in _forking:
        item.before_fork()


def _after(in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
