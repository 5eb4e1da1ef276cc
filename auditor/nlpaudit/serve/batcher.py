"""Dynamic batching. A batch is made of what queued while the model was busy, so nothing waits."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from nlpaudit.model.engine import Forward
from nlpaudit.serve.refusals import Refusal, overloaded
from nlpaudit.tasks.encoding import Window

Run = Callable[[Sequence[Window], bool], Sequence[Forward]]
"""Takes a batch, and whether it is the only work there is."""

_CANDIDATES = 512
_OVERHEAD = 1 / 16
"""What a batch costs before its first token, as a share of a full one."""


@dataclass(frozen=True)
class Pacing:
    token_budget: int
    max_tokens: int
    """A request is taken while fewer wait, however long it is itself.

    Each counts for at most a quarter of this, so that one large request shuts nobody out.
    """
    padding_cost: float = 1.0
    lanes: int = 1
    """How many batches may run at once."""


@dataclass(eq=False)
class _Job:
    """One request's rows."""

    rows: Sequence[Window]
    waiting: set[int]
    tokens: int = 0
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

    def submit(self, rows: Sequence[Window]) -> Future[list[Forward]]:
        """Cancelling the future drops the rows that have not run."""
        job = _Job(rows, set(range(len(rows))))
        with self._changed:
            if self.is_full:
                raise overloaded()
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
        while batch := self._next_batch():
            self._broken = not self._attempt(batch)
            if self._broken:
                self._broken = not self._attempt([(_Job([self._sound_row], set()), 0)])
                # One by one, so that a bad row fails only its own request.
                for job, index in batch:
                    if len(batch) == 1 or not (job.future.done() or self._attempt([(job, index)])):
                        with suppress(InvalidStateError):
                            job.future.set_exception(
                                Refusal("backend", "The model failed on this input.")
                            )

    def _next_batch(self) -> list[tuple[_Job, int]]:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._closed)
            self._idle -= 1
            if self._closed:
                return []
            waiting = ((job, index) for job in self._jobs for index in job.waiting)
            rows = list(islice(waiting, _CANDIDATES))
            lengths = [len(job.rows[index].ids) for job, index in rows]
            places = similar_lengths(lengths, self._pacing.token_budget, self._pacing.padding_cost)
            batch = [rows[place] for place in places]
            # Requests take turns to lead a batch, so a large one holds up no small one.
            self._jobs.rotate(-1)
            for job, index in batch:
                self._take(job, [index])
            return batch

    def _take(self, job: _Job, indices: Sequence[int]) -> None:
        with self._changed:
            if taken := job.waiting.intersection(indices):
                job.waiting -= taken
                self._count(job, -sum(len(job.rows[index].ids) for index in taken))
                if not job.waiting:
                    self._jobs.remove(job)

    def _count(self, job: _Job, tokens: int) -> None:
        most = math.ceil(self._pacing.max_tokens / 4)
        self._load += min(most, job.tokens + tokens) - min(most, job.tokens)
        self.queued_tokens += tokens
        job.tokens += tokens

    def _attempt(self, batch: Sequence[tuple[_Job, int]]) -> bool:
        alone = not self._jobs and self._idle == self._pacing.lanes - 1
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
