"""This module runs the rows of many requests through the model together, and shares it fairly.

A batch is made of what was queued while the model was busy, so no row waits for a batch to fill.
Accounts take turns to lead a batch: it holds one of the leader's rows, and others of a like length.
Each lane is a thread that runs one batch at a time.

An account is heavy if it has more tokens waiting than a batch holds. While a light account is
active, heavy ones are held back. They keep out of its batches, and leave it a lane and half the
cores.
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
"""This function runs a batch. Its second argument says that no other work needs the cores."""

_MAX_CANDIDATES = 512
"""A batch is chosen from this many waiting rows. More would pack better, but slow the choice."""
_OVERHEAD = 1 / 16
"""A batch is taken to cost this share of a full one before its first token.

A larger value prefers fewer batches, with more padding in them.
"""
_ACTIVE_SECONDS = 30.0
"""An account counts as active for this long after its last request.

A longer time keeps a lane free for an occasional customer, and slows a heavy one for longer.
"""


@dataclass(frozen=True)
class Pacing:
    """This sets the size of the batches and of the queue."""

    token_budget: int
    """A batch holds this many tokens at most, unless a single row has more."""
    max_tokens: int
    """A request is taken while fewer tokens than this wait, however long it is itself.

    Each account counts for at most a quarter of this, so that it shuts nobody else out. Each
    request without an account counts as an account of its own.
    """
    padding_cost: float = 1.0
    """A token of padding costs the engine this share of what a real token does."""
    lanes: int = 1
    """This many batches may run at once."""


@dataclass(eq=False)
class _Job:
    """A job holds one request's rows, and their results as they come."""

    rows: Sequence[Window]
    waiting: set[int]
    """These are the indexes of the rows that no batch has taken yet."""
    owner: object = field(default_factory=object)
    """This is the account's name, or a unique object if the request has no account."""
    results: dict[int, Forward] = field(default_factory=dict)
    future: Future[list[Forward]] = field(default_factory=Future)


_Batch = list[tuple[_Job, int]]
"""A batch lists each of its rows as a job and an index into that job's rows."""


def similar_lengths(lengths: Sequence[int], budget: int, padding_cost: float = 1) -> list[int]:
    """Choose the batch that holds row 0 and runs the most real tokens for its cost.

    With the rows sorted by length, each run of neighbours that includes row 0 is a candidate. Its
    cost counts the padding up to its longest row. Give the indexes of the best candidate's rows.
    """
    order = np.argsort(lengths, kind="stable")
    sorted_lengths = np.asarray(lengths)[order]
    leader_position = int(np.argmin(order))
    running_totals = np.concatenate([[0], np.cumsum(sorted_lengths)])

    # The arrays below have a row for each first position of a run, and a column for each last one.
    firsts = np.arange(leader_position + 1)[:, None]
    lasts = np.arange(leader_position, len(sorted_lengths))
    real_tokens = running_totals[lasts + 1] - running_totals[firsts]
    padded_tokens = (lasts + 1 - firsts) * sorted_lengths[lasts]
    cost = real_tokens + padding_cost * (padded_tokens - real_tokens)
    efficiency = real_tokens / (cost + _OVERHEAD * budget)
    # Row 0 by itself is allowed even if it is over the budget.
    efficiency[(cost > budget) & (firsts != lasts)] = -1

    first, rows_after_leader = np.unravel_index(efficiency.argmax(), efficiency.shape)
    last = leader_position + rows_after_leader
    return [int(index) for index in order[first : last + 1]]


class Batcher:
    """The batcher queues requests' rows, and runs them in batches on a thread for each lane."""

    def __init__(self, run: Run, pacing: Pacing, sound_row: Window) -> None:
        """Start the lanes' threads. `sound_row` is a row on which a working model never fails."""
        self._run = run
        self._pacing = pacing
        self._sound_row = sound_row
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        """This guards the queue and its counts. A thread that holds it may take it again."""
        self._is_closed = False
        self._is_broken = False
        self.queued_tokens = 0
        self._capped_tokens = 0
        """This counts the tokens that wait, but no owner for more than a quarter of the queue."""
        self._tokens_by_owner: Counter[object] = Counter()
        self._last_seen: dict[str, float] = {}
        """This says when each of the last two accounts sent a request."""
        self._idle_lanes = 0
        self._held_back_lanes = 0
        """This many lanes are running a batch of accounts that are held back."""
        self._workers = [
            threading.Thread(target=self._work, name="nlpaudit-model", daemon=True)
            for _ in range(pacing.lanes)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def is_full(self) -> bool:
        return self._capped_tokens >= self._pacing.max_tokens

    @property
    def is_healthy(self) -> bool:
        return all(worker.is_alive() for worker in self._workers) and not self._is_broken

    def submit(self, rows: Sequence[Window], account: str | None = None) -> Future[list[Forward]]:
        """Queue a request's rows, or raise a refusal if there is no room.

        The future gives a result for each row. Cancelling it drops the rows that have not run.
        """
        job = _Job(rows, waiting=set(range(len(rows))), owner=account or object())
        with self._changed:
            if self.is_full or self._tokens_by_owner[job.owner] >= self._pacing.max_tokens:
                raise overloaded()
            if account:
                self._note_seen(account)
            self._count_tokens(job, sum(len(row.ids) for row in rows))
            self._jobs.append(job)
            self._changed.notify_all()
        job.future.add_done_callback(lambda _: self._dequeue(job, list(job.waiting)))
        return job.future

    def close(self) -> None:
        """Wait for the batches that are running, and start no other."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _note_seen(self, account: str) -> None:
        """Remember this account's request, and that of the latest other account."""
        others = [(name, seen_at) for name, seen_at in self._last_seen.items() if name != account]
        self._last_seen = dict(others[-1:])
        self._last_seen[account] = time.monotonic()

    def _work(self) -> None:
        """Run one lane's batches until the batcher is closed."""
        while True:
            batch, is_held_back = self._next_batch()
            if not batch:
                return
            self._is_broken = not self._attempt(batch, is_held_back)
            if is_held_back:
                with self._changed:
                    self._held_back_lanes -= 1
                    self._changed.notify_all()
            if self._is_broken:
                self._recover(batch)

    def _recover(self, failed_batch: _Batch) -> None:
        """Find out whether the model itself is broken, and then try the batch's rows one by one.

        A bad row thus fails only its own request.
        """
        health_check = _Job([self._sound_row], waiting=set())
        self._is_broken = not self._attempt([(health_check, 0)])
        for job, index in failed_batch:
            is_worth_retrying = len(failed_batch) > 1
            if is_worth_retrying and (job.future.done() or self._attempt([(job, index)])):
                continue
            with suppress(InvalidStateError):
                job.future.set_exception(Refusal("backend", "The model failed on this input."))

    def _next_batch(self) -> tuple[_Batch, bool]:
        """Wait for a batch, and say whether its accounts are held back. It is empty on closing."""
        with self._changed:
            self._idle_lanes += 1
            self._changed.wait_for(lambda: self._is_closed or self._leader())
            self._idle_lanes -= 1
            leader = self._leader()
            if self._is_closed or leader is None:
                return [], False
            is_held_back = self._is_held_back(leader)
            if is_held_back:
                self._held_back_lanes += 1

            peers = [job for job in self._jobs if self._is_held_back(job) == is_held_back]
            peers.remove(leader)
            waiting_rows = ((job, index) for job in (leader, *peers) for index in job.waiting)
            candidates = list(islice(waiting_rows, _MAX_CANDIDATES))
            lengths = [len(job.rows[index].ids) for job, index in candidates]
            chosen = similar_lengths(lengths, self._pacing.token_budget, self._pacing.padding_cost)
            batch = [candidates[position] for position in chosen]

            # All of this owner's jobs go to the back, so that owners take turns to lead a batch,
            # however many requests each has waiting.
            self._jobs.remove(leader)
            self._jobs.append(leader)
            self._jobs = deque(sorted(self._jobs, key=lambda job: job.owner == leader.owner))
            for job, index in batch:
                self._dequeue(job, [index])
            return batch, is_held_back

    def _leader(self) -> _Job | None:
        """Give the first job that may run. Held-back ones leave a lane free, if there are two."""
        has_lane_for_held_back = self._held_back_lanes < max(1, self._pacing.lanes - 1)
        for job in self._jobs:
            if has_lane_for_held_back or not self._is_held_back(job):
                return job
        return None

    def _is_held_back(self, job: _Job) -> bool:
        """Say whether the job's account is heavy while a light account is active."""
        has_account = isinstance(job.owner, str)
        if not has_account or not self._is_heavy(job.owner):
            return False
        active_since = time.monotonic() - _ACTIVE_SECONDS
        return any(
            seen_at > active_since and not self._is_heavy(account)
            for account, seen_at in self._last_seen.items()
        )

    def _is_heavy(self, owner: object) -> bool:
        return self._tokens_by_owner[owner] > self._pacing.token_budget

    def _dequeue(self, job: _Job, indexes: Sequence[int]) -> None:
        """Take those of these rows that still wait out of the queue."""
        with self._changed:
            taken = job.waiting.intersection(indexes)
            if not taken:
                return
            job.waiting -= taken
            self._count_tokens(job, -sum(len(job.rows[index].ids) for index in taken))
            if not job.waiting:
                self._jobs.remove(job)

    def _count_tokens(self, job: _Job, change: int) -> None:
        """Add to the counts of waiting tokens, or take from them if `change` is negative."""
        cap = math.ceil(self._pacing.max_tokens / 4)
        before = self._tokens_by_owner.pop(job.owner, 0)
        after = before + change
        self._capped_tokens += min(cap, after) - min(cap, before)
        self.queued_tokens += change
        if after:
            self._tokens_by_owner[job.owner] = after

    def _attempt(self, batch: _Batch, is_held_back: bool = False) -> bool:
        """Run a batch, and finish each job that it completes. Say whether the model ran."""
        other_lanes_are_idle = self._idle_lanes == self._pacing.lanes - 1
        is_alone = not self._jobs and not is_held_back and other_lanes_are_idle
        try:
            results = self._run([job.rows[index] for job, index in batch], is_alone)
        except Exception:  # The runtime's errors share no other base class.
            return False
        for (job, index), result in zip(batch, results, strict=True):
            job.results[index] = result
            if len(job.results) == len(job.rows):
                in_order = [job.results[position] for position in range(len(job.rows))]
                # The request may have been cancelled meanwhile.
                with suppress(InvalidStateError):
                    job.future.set_result(in_order)
        return True
