"""This module runs a model at a low precision, and its close calls again at a higher one.

A low precision adds a little noise to every logit. That changes an answer only where the next best
was nearly as good, and such rows are few and easy to tell.
"""

from collections.abc import Callable
from functools import cached_property

from nlpaudit.model.run.engine import Batch, Engine, Forward, pad
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window

IsCloseCall = Callable[[Window, Floats], bool]


class RecheckingEngine(Engine):
    """This engine takes its settings from the quick one, which does most of the work."""

    def __init__(self, quick: Engine, exact: Engine, is_close: IsCloseCall, pad_id: int) -> None:
        self._quick = quick
        self._exact = exact
        self._is_close = is_close
        self._pad_id = pad_id
        self.description = quick.description
        self.provider = quick.provider
        self.precisions = quick.precisions
        self.token_budget = quick.token_budget
        self.padding_cost = quick.padding_cost
        self.splits_cores = quick.splits_cores and exact.splits_cores

    def with_threads(self, threads: int) -> Engine:
        quick = self._quick.with_threads(threads)
        exact = self._exact.with_threads(threads)
        return RecheckingEngine(quick, exact, self._is_close, self._pad_id)

    def lanes(self, tokens: int) -> tuple[Engine, int]:
        quick, lanes = self._quick.lanes(tokens)
        if lanes == 1:
            return self, 1
        return RecheckingEngine(quick, self._exact_lane, self._is_close, self._pad_id), lanes

    @cached_property
    def _exact_lane(self) -> Engine:
        return self._exact.with_threads(1)

    def warm_up(self, shortest_row: Batch) -> bool:
        return self._quick.warm_up(shortest_row) and self._exact.warm_up(shortest_row)

    def run(self, batch: Batch) -> Forward:
        result = self._quick.run(batch)
        close_calls = [
            index
            for index, window in enumerate(batch.windows)
            if self._is_close(window, result.logits[index])
        ]
        if not close_calls:
            return result
        again = self._exact.run(pad([batch.windows[index] for index in close_calls], self._pad_id))
        logits = result.logits.copy()
        # Logits for each token reach only as far as the longest row that was run again.
        logits[close_calls, : again.logits.shape[1]] = again.logits
        return Forward(logits, result.features)
