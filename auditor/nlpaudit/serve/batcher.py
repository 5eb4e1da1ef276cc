"""Dynamic batching. A batch is made of what queued while the model was busy, so nothing waits.

Accounts share the model by tokens. One with more waiting than a batch holds is "heavy". While any
other account is about, heavy ones keep out of its batches, and leave it a lane and half the cores.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from nlpaudit.apis.refusals import Refusal, overloaded
from nlpaudit.model.run.engine import Forward
from nlpaudit.tasks.encoding import Window

Run = Callable[[Sequence[Window], bool], Sequence[Forward]]
"""Takes a batch, and whether it is the only work there is."""

_CANDIDATES = 512
_OVERHEAD = 1 / 16
"""What a batch costs before its first token, as a share of a full one."""
_ABOUT_SECONDS = 30.0
"""An account counts as about for this long after its last request."""


@dataclass(frozen=True)
class Pacing:
    token_budget: int
    max_tokens: int
    """A request is taken while fewer wait, however long it is itself.

    Each account counts for at most a quarter of this, so that it shuts nobody else out. Each
    request without an account counts as an account of its own.
    """
    padding_cost: float = 1.0
    lanes: int = 1
    """How many batches may run at once."""


@dataclass(eq=False)
class _Job:
    """One request's rows."""

    rows: Sequence[Window]
    waiting: set[int]
    owner: object = field(default_factory=object)
    """Its account, or something of its own."""
    done: dict[int, Forward] = field(default_factory=dict)
    future: Future[list[Forward]] = field(default_factory=Future)


def similar_lengths(lengths: Sequence[int], budget: int, padding_cost: float = 1) -> list[int]:
    """The batch that holds the first row, and does the most real tokens for its cost."""
    order = np.argsort(lengths, kind="stable")
    sizes, first = np.asarray(lengths)[order], int(np.argmin(order))
    totals = np.concatenate([[0], np.cumsum(sizes)])
    low, high = np.arange(first + 1)[:, None], np.arange(first, len(sizes))
    real = totals[high + 1] - totals[low]
    cost = real + padding_cost * ((high + 1 - low) * sizes[high] - real)
    worth = real / (cost + _OVERHEAD * budget)
    worth[(cost > budget) & (low != high)] = -1
    start, extra = np.unravel_index(worth.argmax(), worth.shape)
    return [int(index) for index in order[start : first + extra + 1]]


class Batcher:
    def __init__(self, run: Run, pacing: Pacing, sound_row: Window) -> None:
        """`sound_row` is one that a working model never fails on."""
        self._run, self._pacing, self._sound_row = run, pacing, sound_row
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = self._broken = False
        self.queued_tokens = self._load = self._idle = 0
        self._tokens: Counter[object] = Counter()
        """How many tokens each owner has waiting."""
        self._last_seen: dict[str, float] = {}
        """When each of the last two accounts sent a request."""
        self._heavy_lanes = 0
        self._workers = [
            threading.Thread(target=self._work, name="nlpaudit-model", daemon=True)
            for _ in range(pacing.lanes)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def is_full(self) -> bool:
        return self._load >= self._pacing.max_tokens

    @property
    def is_healthy(self) -> bool:
        return all(worker.is_alive() for worker in self._workers) and not self._broken

    def submit(self, rows: Sequence[Window], account: str | None = None) -> Future[list[Forward]]:
        """Cancelling the future drops the rows that have not run."""
        job = _Job(rows, set(range(len(rows))), account or object())
        with self._changed:
            if self.is_full or self._tokens[job.owner] >= self._pacing.max_tokens:
                raise overloaded()
            if account:
                others = [item for item in self._last_seen.items() if item[0] != account]
                self._last_seen = dict([*others[-1:], (account, time.monotonic())])
            self._count(job, sum(len(row.ids) for row in rows))
            self._jobs.append(job)
            self._changed.notify_all()
        job.future.add_done_callback(lambda _: self._take(job, list(job.waiting)))
        return job.future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _work(self) -> None:
        while True:
            batch, is_held_back = self._next_batch()
            if not batch:
                return
            self._broken = not self._attempt(batch, is_held_back)
            if is_held_back:
                with self._changed:
                    self._heavy_lanes -= 1
                    self._changed.notify_all()
            if self._broken:
                self._broken = not self._attempt([(_Job([self._sound_row], set()), 0)])
                # One by one, so that a bad row fails only its own request.
                for job, index in batch:
                    if len(batch) == 1 or not (job.future.done() or self._attempt([(job, index)])):
                        with suppress(InvalidStateError):
                            job.future.set_exception(
                                Refusal("backend", "The model failed on this input.")
                            )

    def _next_batch(self) -> tuple[list[tuple[_Job, int]], bool]:
        """Give a batch, and whether it is of an account that is held back for others' sake."""
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._closed or self._leader())
            self._idle -= 1
            leader = self._leader()
            if self._closed or leader is None:
                return [], False
            is_held_back = self._is_held_back(leader)
            if is_held_back:
                self._heavy_lanes += 1
            alike = [job for job in self._jobs if self._is_held_back(job) == is_held_back]
            alike.remove(leader)
            waiting = ((job, index) for job in (leader, *alike) for index in job.waiting)
            rows = list(islice(waiting, _CANDIDATES))
            lengths = [len(job.rows[index].ids) for job, index in rows]
            places = similar_lengths(lengths, self._pacing.token_budget, self._pacing.padding_cost)
            batch = [rows[place] for place in places]
            # Owners take turns to lead a batch, however many requests each has waiting.
            self._jobs.remove(leader)
            self._jobs.append(leader)
            self._jobs = deque(sorted(self._jobs, key=lambda job: job.owner == leader.owner))
            for job, index in batch:
                self._take(job, [index])
            return batch, is_held_back

    def _leader(self) -> _Job | None:
        has_room = self._heavy_lanes < max(1, self._pacing.lanes - 1)
        return next((job for job in self._jobs if has_room or not self._is_held_back(job)), None)

    def _is_held_back(self, job: _Job) -> bool:
        if not isinstance(job.owner, str) or self._tokens[job.owner] <= self._pacing.token_budget:
            return False
        since = time.monotonic() - _ABOUT_SECONDS
        light = (
            name for name in self._last_seen if self._tokens[name] <= self._pacing.token_budget
        )
        return any(self._last_seen[name] > since for name in light)

    def _take(self, job: _Job, indices: Sequence[int]) -> None:
        with self._changed:
            if taken := job.waiting.intersection(indices):
                job.waiting -= taken
                self._count(job, -sum(len(job.rows[index].ids) for index in taken))
                if not job.waiting:
                    self._jobs.remove(job)

    def _count(self, job: _Job, tokens: int) -> None:
        most = math.ceil(self._pacing.max_tokens / 4)
        before = self._tokens.pop(job.owner, 0)
        self._load += min(most, before + tokens) - min(most, before)
        self.queued_tokens += tokens
        if before + tokens:
            self._tokens[job.owner] = before + tokens

    def _attempt(self, batch: Sequence[tuple[_Job, int]], is_held_back: bool = False) -> bool:
        alone = not (self._jobs or is_held_back) and self._idle == self._pacing.lanes - 1
        try:
            results = self._run([job.rows[index] for job, index in batch], alone)
        except Exception:  # The runtime's errors share no other base class.
            return False
        for (job, index), result in zip(batch, results, strict=True):
            job.done[index] = result
            if len(job.done) == len(job.rows):
                with suppress(InvalidStateError):
                    job.future.set_result([job.done[n] for n in range(len(job.rows))])
        return True
