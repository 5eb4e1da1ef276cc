"""From an account's queries to guarded answers. It knows no HTTP."""

import asyncio
import math
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from nlpaudit.guard import Guard, Review
from nlpaudit.guarding.account_states import PATIENCE_SECONDS, AccountStates, Kind, open_states
from nlpaudit.model.engine import Forward
from nlpaudit.model.runner import NetworkModel
from nlpaudit.serve.access import Caller
from nlpaudit.serve.batcher import Batcher
from nlpaudit.serve.dialects import Inference
from nlpaudit.serve.refusals import Refusal, overloaded, too_many_inputs
from nlpaudit.serve.settings import Limits
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.encoding import Window, joined_ids
from nlpaudit.tasks.kinds import Served
from nlpaudit.types import Answer, Query
from nlpaudit_watermark.rules import Rules

T = TypeVar("T")

_QUICK_CHARS = 2000
"""Less text than this is tokenised sooner than a thread would wake."""
_MINUTE = 60.0
_CLOCK_SKEW = 5.0
Charge = tuple[float, float]
"""When, and how many seconds of the allowance."""


class _Quota(NamedTuple):
    paid_until: float
    last_charge: float


def _charged(quota: _Quota, charges: Iterable[Charge]) -> _Quota:
    paid_until, last = quota
    for now, seconds in charges:
        if now < last - _CLOCK_SKEW:
            # The clock has stepped back. What was owed then is owed now, and no more.
            paid_until, last = paid_until - (last - now), now
        paid_until, last = max(paid_until, now) + seconds, max(last, now)
    return _Quota(paid_until, last)


def _stored_quota(stored: bytes) -> _Quota:
    """The first release stored only `paid_until`, which then stands for both."""
    return _Quota(*struct.unpack("<2d", (2 * stored or bytes(16))[:16]))


_QUOTAS: Kind[_Quota, Charge] = Kind(
    "quota", _stored_quota, lambda quota: struct.pack("<2d", *quota), _charged, idle_seconds=86400.0
)


@dataclass(frozen=True)
class _EncodedQuery:
    query: Query
    windows: Sequence[Window]
    instead_of_last: bool = False
    """Whether this is the other end of the query before it."""


class Service:
    def __init__(
        self, model: NetworkModel, batcher: Batcher, guard: Guard, space: Workspace, limits: Limits
    ) -> None:
        self.model, self.batcher, self.guard, self.limits = model, batcher, guard, limits
        self._quotas = AccountStates(
            open_states(space, PATIENCE_SECONDS), _QUOTAS, guard.count_unshared
        )
        # A thread for each request, so that a stalled ledger holds up only those who wait on it.
        self._threads = ThreadPoolExecutor(limits.max_requests, "nlpaudit-request")
        # Only one, which bounds the cores and the memory that long texts can take.
        self._reader = ThreadPoolExecutor(1, "nlpaudit-reader")

    async def answer(
        self, asked: Inference, caller: Caller, request: str
    ) -> tuple[Any, Review[Answer]]:
        """The response, which is None if the guard rejects the request."""
        self._check(asked.queries)
        if caller.rate_limit:
            charge = partial(self._charge, caller.account, len(asked.queries), caller.rate_limit)
            if self._quotas.knows(caller.account):
                charge()
            else:
                await self._in_thread(charge)
        if sum(len(text) for query in asked.queries for text in query.texts) < _QUICK_CHARS:
            items = self._encode(asked)
        else:
            items = await asyncio.wrap_future(self._reader.submit(self._encode, asked))
        rows = [window for item in items for window in item.windows]
        passes = await asyncio.wrap_future(self.batcher.submit(rows))
        return await self._in_thread(self._finish, asked, items, passes, caller.account, request)

    def close(self) -> None:
        self.batcher.close()
        self._reader.shutdown()
        self._threads.shutdown()
        self._quotas.close()
        self.guard.close()

    def _check(self, queries: Sequence[Query]) -> None:
        limits = self.limits
        if len(queries) > limits.max_batch:
            raise too_many_inputs(limits.max_batch)
        if any(len(text) > limits.max_text_chars for query in queries for text in query.texts):
            raise Refusal("over_limit", f"A text may have {limits.max_text_chars:,} characters.")
        if self.model.task.long_queries and any(query.pair is None for query in queries):
            raise Refusal(
                "malformed", "This model needs two texts, such as a question and a context."
            )
        single = not (self.model.task.fields.pair or self.model.task.kind.fixed_classes)
        if single and any(query.pair is not None for query in queries):
            raise Refusal("malformed", "This model takes single texts.")
        if self.batcher.is_full:
            raise overloaded()

    def _charge(self, account: str, queries: int, limit: int) -> None:
        """The generic cell rate algorithm: an account may use a minute's allowance at once.

        Replicas share it, and what they overspend within a second is owed after.
        """
        if queries > limit:
            raise Refusal("over_limit", f"Your limit is {limit:,} queries a minute. Send fewer.")
        charge = now, _ = time.time(), _MINUTE * queries / limit

        def wait(quota: _Quota) -> float:
            return _charged(quota, [charge]).paid_until - now - _MINUTE - 1e-3

        def charges(quota: _Quota) -> list[Charge]:
            """A refusal is free, but must record a step of the clock, or the wait never ends."""
            if wait(quota) <= 0:
                return [charge]
            return [(now, 0.0)] if now < quota.last_charge - _CLOCK_SKEW else []

        before, _ = self._quotas.update(account, charges)
        if wait(before) > 0:
            message = f"Your limit is {limit:,} queries a minute."
            raise Refusal("rate_limited", message, math.ceil(wait(before)))

    def _encode(self, asked: Inference) -> list[_EncodedQuery]:
        task, tokenizer, items = self.model.task, self.model.tokenizer, []
        if self.batcher.is_full:
            raise overloaded()
        other_end = asked.keep_end not in (None, tokenizer.keep_end)
        for query in asked.queries:
            windows = task.encode(tokenizer, query)
            if len(windows) > self.limits.max_windows:
                most = self.limits.max_windows
                raise Refusal("over_limit", f"A context may fill {most} of the model's windows.")
            items.append(_EncodedQuery(query, windows))
            full = task.truncates and len(windows[0].ids) >= tokenizer.max_tokens
            if full and (other_end or not asked.truncate):
                if tokenizer.length(query) <= tokenizer.max_tokens:
                    continue
                if not asked.truncate:
                    most = tokenizer.max_tokens
                    raise Refusal("over_limit", f"Without truncation, {most} tokens is the limit.")
                # Both ends go through the guard. Were it only the default one, a fixed opening
                # would hide every query. Were it only the other, it would undo a mark.
                rest, window = tokenizer.other_end(query)
                items.append(_EncodedQuery(rest, [window], instead_of_last=True))
        return items

    def _finish(
        self,
        asked: Inference,
        items: Sequence[_EncodedQuery],
        passes: Sequence[Forward],
        account: str,
        request: str,
    ) -> tuple[Any, Review[Answer]]:
        remaining = iter(passes)
        outputs = [
            self.model.output(item.query, item.windows, list(islice(remaining, len(item.windows))))
            for item in items
        ]
        review = self.guard.review(
            [item.query for item in items],
            [joined_ids(item.windows) for item in items],
            [output.answer for output in outputs],
            account=account,
            request=request,
            logits=[output.logits[0] for output in outputs],
            features=[output.features for output in outputs],
        )
        if review.rejected:
            return None, review
        served: list[Served[Any]] = []
        kind, defences = self.model.task.kind, self.guard.defences
        altering = defences["watermark"] == "on" or defences["detector"] == "decoy"
        function = self.model.task.head.function
        centred = altering and self.model.task.head.shift_invariant
        for index, (item, output) in enumerate(zip(items, outputs, strict=True)):
            answer = review.answers[index]
            if item.instead_of_last:
                default = served.pop().answer
                if index - 1 in review.replaced:
                    # With this end's own scores, or two equal replies would reveal the mark.
                    answer = kind.tell(item.query, answer, kind.text(default), Rules()) or answer
            size = sum(len(window.ids) for window in item.windows)
            served.append(Served(answer, output.answer, output.logits[0], centred, function, size))
        return asked.render(served), review

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
