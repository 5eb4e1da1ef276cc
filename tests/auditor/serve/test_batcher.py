import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit.apis.refusals import Refusal
from nlpaudit.serve.batcher import Batcher, Pacing, similar_lengths
from nlpaudit.tasks.encoding import Window


def rows(name, *lengths):
    return [Window([name] * length, []) for length in lengths]


class Held:
    """A model that is busy with a first request until it is released."""

    dead = False

    def __init__(self, max_tokens=1000):
        self.batches, self.busy, self.free = [], threading.Event(), threading.Event()
        self.batcher = Batcher(self.run, Pacing(100, max_tokens), *rows("sound", 1))
        self.batcher.submit(rows("first", 5))
        assert self.busy.wait(10)

    def run(self, batch, alone):
        self.busy.set()
        assert self.free.wait(10)
        self.batches.append([row.ids[0] for row in batch])
        if "bad" in self.batches[-1] or self.dead:
            raise RuntimeError
        return [(row.ids[0], len(row.ids)) for row in batch]


@given(st.lists(st.integers(1, 600), min_size=1, max_size=60), st.integers(1, 2000))
def test_a_batch_holds_the_oldest_row_and_keeps_to_the_budget(lengths, budget):
    batch = similar_lengths(lengths, budget)
    assert 0 in batch
    assert len(set(batch)) == len(batch)
    assert len(batch) == 1 or len(batch) * max(lengths[index] for index in batch) <= budget


def test_what_queued_meanwhile_is_batched_by_length():
    held = Held()
    futures = [held.batcher.submit(rows(n, length)) for n, length in enumerate([9, 45, 10, 44, 9])]
    held.free.set()
    assert [future.result(10) for future in futures][1] == [(1, 45)]
    assert [sorted(batch) for batch in held.batches[1:]] == [[0, 2, 4], [1, 3]]


def test_a_large_request_does_not_hold_up_a_small_one():
    held = Held()
    large, _ = held.batcher.submit(rows("large", *[90] * 9)), held.batcher.submit(rows("small", 4))
    held.free.set()
    assert len(large.result(10)) == 9
    assert held.batches[2] == ["small"]


def test_two_lanes_run_side_by_side():
    both = threading.Barrier(2)

    def run(batch, alone):
        both.wait(10)
        return [alone] * len(batch)

    batcher = Batcher(run, Pacing(100, 1000, lanes=2), *rows("sound", 1))
    assert batcher.submit(rows("long", 90, 90)).result(10) == [False, False]
    batcher.close()


def test_a_bad_row_fails_only_its_own_request():
    held = Held()
    good, bad = (held.batcher.submit(rows(name, 8, 8)) for name in ("good", "bad"))
    held.free.set()
    assert good.result(10) == [("good", 8)] * 2
    assert bad.exception(10).kind == "backend"
    assert held.batcher.submit(rows("later", 3)).result(10) == [("later", 3)]
    assert held.batcher.is_healthy
    held.dead = True
    assert held.batcher.submit(rows("good", 3)).exception(10)
    assert not held.batcher.is_healthy


def test_the_queue_is_bounded_and_an_abandoned_request_leaves_it():
    held = Held(max_tokens=50)
    gone = [held.batcher.submit(rows("gone", 40, 40)) for _ in range(4)]
    with pytest.raises(Refusal, match="capacity"):
        held.batcher.submit(rows("refused", 1))
    for future in gone:
        future.cancel()
    kept = held.batcher.submit(rows("kept", 40))
    held.free.set()
    kept.result(10)
    held.batcher.close()
    assert (held.batches, held.batcher.queued_tokens) == ([["first"], ["kept"]], 0)
