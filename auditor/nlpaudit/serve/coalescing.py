"""This module lets requests that are ready at the same moment share one piece of work.

A group is whatever was submitted in one turn of the event loop, so nothing waits for it to fill.
The busier the loop is, the longer a turn takes, and the larger the groups become.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Coalescer(Generic[Item, Result]):
    """A coalescer runs a function on groups of items, and gives each submitter its own result.

    If a group fails, each of its items is run again alone, so a bad one fails only itself.
    """

    def __init__(
        self,
        run: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]],
        most: int,
        is_worth_splitting: Callable[[Exception], bool] = lambda _: True,
    ) -> None:
        """`run` gives a result for each item in order, and gets at most `most` at once.

        An error that is not worth splitting the group for goes to all of its submitters.
        """
        self._run = run
        self._most = most
        self._is_worth_splitting = is_worth_splitting
        self._open_groups: dict[Hashable, _Group[Item, Result]] = {}

    async def submit(self, item: Item, kind: Hashable = None) -> Result:
        """Give the item's result. Only items of the same `kind` share a group."""
        group = self._open_groups.get(kind)
        if group is None or len(group.entries) == self._most:
            group = self._open_groups[kind] = _Group()
            group.task = asyncio.create_task(self._run_group(group, kind))
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        group.entries.append(_Entry(item, future))
        try:
            return await future
        except _GroupError:
            [result] = await self._run([item])
            return result
        except asyncio.CancelledError:
            # The work goes on for as long as anyone still waits for it.
            if group.has_started and all(entry.future.cancelled() for entry in group.entries):
                group.task.cancel()
            raise

    async def _run_group(self, group: "_Group[Item, Result]", kind: Hashable) -> None:
        group.has_started = True
        if self._open_groups.get(kind) is group:
            del self._open_groups[kind]
        waiting = [entry for entry in group.entries if not entry.future.cancelled()]
        if not waiting:
            return
        try:
            results = await self._run([entry.item for entry in waiting])
            for entry, result in list(zip(waiting, results, strict=True)):
                if not entry.future.cancelled():
                    entry.future.set_result(result)
        except Exception as error:
            should_split = len(waiting) > 1 and self._is_worth_splitting(error)
            for entry in waiting:
                if not entry.future.cancelled():
                    entry.future.set_exception(_GroupError() if should_split else error)


class _Entry(NamedTuple, Generic[Item, Result]):
    """This is an item, with the future that its submitter waits for."""

    item: Item
    future: asyncio.Future[Result]


class _Group(Generic[Item, Result]):
    """This holds the items that run together, and the task that runs them."""

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.entries: list[_Entry[Item, Result]] = []
        self.has_started = False


class _GroupError(Exception):
    """A group has failed, perhaps because of another of its items."""
