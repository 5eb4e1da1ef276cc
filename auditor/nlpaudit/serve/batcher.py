"""Dynamic batching. A batch is made of what queued while the model was busy, so nothing waits."""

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

Run = Callable[[Sequence[Window]], Sequence[Forward]]

_CANDIDATES = 512
_OVERHEAD = 1 / 16
"""What a batch costs before its first token, as a share of a full one."""


@dataclass(eq=False)
class _Job:
    """One request's rows."""

    rows: Sequence[Window]
    waiting: set[int]
    done: dict[int, Forward] = field(default_factory=dict)
    future: Future[list[Forward]] = field(default_factory=Future)


def similar_lengths(lengths: Sequence[int], budget: int) -> list[int]:
    """The batch that holds the first row, and does the most real tokens for its cost."""
    order = np.argsort(lengths, kind="stable")
    sizes, first = np.asarray(lengths)[order], int(np.argmin(order))
    totals = np.concatenate([[0], np.cumsum(sizes)])
    low, high = np.arange(first + 1)[:, None], np.arange(first, len(sizes))
    padded = (high + 1 - low) * sizes[high]
    worth = (totals[high + 1] - totals[low]) / (padded + _OVERHEAD * budget)
    worth[(padded > budget) & (low != high)] = -1
    start, extra = np.unravel_index(worth.argmax(), worth.shape)
    return [int(index) for index in order[start : first + extra + 1]]


class Batcher:
    def __init__(self, run: Run, token_budget: int, max_tokens: int, workers: int = 1) -> None:
        """A request is taken while fewer than `max_tokens` wait, however long it is itself."""
        self._run, self._budget, self._max_tokens = run, token_budget, max_tokens
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.queued_tokens = 0
        self._workers = [
            threading.Thread(target=self._work, name="nlpaudit-model", daemon=True)
            for _ in range(workers)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def is_full(self) -> bool:
        return self.queued_tokens >= self._max_tokens

    @property
    def is_alive(self) -> bool:
        return all(worker.is_alive() for worker in self._workers)

    def submit(self, rows: Sequence[Window]) -> Future[list[Forward]]:
        """Cancelling the future drops the rows that have not run."""
        job = _Job(rows, set(range(len(rows))))
        with self._changed:
            if self.is_full:
                raise overloaded()
            self.queued_tokens += sum(len(row.ids) for row in rows)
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
            if not self._attempt(batch):
                # One by one, so that a bad row fails only its own request.
                for job, index in batch:
                    if len(batch) == 1 or not (job.future.done() or self._attempt([(job, index)])):
                        with suppress(InvalidStateError):
                            job.future.set_exception(
                                Refusal("backend", "The model failed on this input.")
                            )

    def _next_batch(self) -> list[tuple[_Job, int]]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                return []
            waiting = ((job, index) for job in self._jobs for index in job.waiting)
            rows = list(islice(waiting, _CANDIDATES))
            lengths = [len(job.rows[index].ids) for job, index in rows]
            batch = [rows[place] for place in similar_lengths(lengths, self._budget)]
            # Requests take turns to lead a batch, so a large one holds up no small one.
            self._jobs.rotate(-1)
            for job, index in batch:
                self._take(job, [index])
            return batch

    def _take(self, job: _Job, indices: Sequence[int]) -> None:
        with self._changed:
            if taken := job.waiting.intersection(indices):
                job.waiting -= taken
                self.queued_tokens -= sum(len(job.rows[index].ids) for index in taken)
                if not job.waiting:
                    self._jobs.remove(job)

    def _attempt(self, batch: Sequence[tuple[_Job, int]]) -> bool:
        try:
            results = self._run([job.rows[index] for job, index in batch])
        except Exception:  # The runtime's errors share no other base class.
            return False
        for (job, index), result in zip(batch, results, strict=True):
            job.done[index] = result
            if len(job.done) == len(job.rows):
                with suppress(InvalidStateError):
                    job.future.set_result([job.done[n] for n in range(len(job.rows))])
        return True
