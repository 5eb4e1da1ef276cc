"""From an account's queries to guarded answers. It knows no HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from nlpaudit.apis.proxying import Encoded
from nlpaudit.apis.refusals import Refusal, overloaded, too_many_inputs
from nlpaudit.apis.serving import Inference
from nlpaudit.guard import Guard, Review
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve.access import Caller
from nlpaudit.serve.allowances import Allowances
from nlpaudit.serve.backend import Backend
from nlpaudit.serve.settings import Limits
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.encoding import joined_ids
from nlpaudit.types import Answer, Query
from nlpaudit_watermark.marks.rules import Rules

T = TypeVar("T")

_QUICK_CHARS = 2000
"""Less text than this is tokenised sooner than a thread would wake."""


class Service:
    def __init__(self, model: NetworkModel, backend: Backend, guard: Guard, limits: Limits) -> None:
        self.model, self.backend, self.guard, self.limits = model, backend, guard, limits
        self._allowances = Allowances(guard.state)
        # A thread for each request, so that a stalled ledger holds up only those who wait on it.
        self._threads = ThreadPoolExecutor(limits.max_requests, "nlpaudit-request")
        # Only one, which bounds the cores and the memory that long texts can take.
        self._reader = ThreadPoolExecutor(1, "nlpaudit-reader")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def refuse_if_blocked(self, account: str) -> None:
        if self.guard.restriction(account).blocked:
            # The guard counts the refusal.
            self.guard.review([], [], [], account=account)
            raise Refusal("rejected", "The request was refused.")

    async def answer(
        self, asked: Inference, caller: Caller, request: str
    ) -> tuple[Any, Review[Answer]]:
        """Give the response, which is None if the guard rejects the request."""
        self._check_shape(asked.queries)
        account = caller.account
        async with self._admitted(asked.queries, caller):
            short = sum(len(t) for query in asked.queries for t in query.texts) < _QUICK_CHARS
            items = self._encode(asked) if short else await self._read(account, self._encode, asked)
            call = asked, items, await self.backend.run(items, account), account, request
            # Threads that take turns at such short work cost a third of a proxy's throughput.
            if short and not self.guard.may_wait(account):
                return self._finish(*call)
            return await self._in_thread(self._finish, *call)

    async def answer_without_model(self, asked: Inference, caller: Caller) -> Any:
        def respond() -> Any:
            tokenizer, most = self.model.tokenizer, self.limits.max_windows
            room = max(most, len(asked.queries)) * tokenizer.max_tokens
            for query in asked.queries:
                room -= tokenizer.length(query)
                if room < 0:
                    raise Refusal(
                        "over_limit", f"The texts may fill {most} of the model's windows."
                    )
            return asked.without_model and asked.without_model()

        async with self._admitted(asked.queries, caller):
            return await self._read(caller.account, respond)

    @asynccontextmanager
    async def _admitted(self, queries: Sequence[Query], caller: Caller) -> AsyncIterator[None]:
        """Hold a request to the limits and its account's quotas. Every route comes through here."""
        self._check_size(queries)
        allowed = caller.allowance
        if throttle := self.guard.restriction(caller.account).rate_limit:
            allowed = replace(allowed, rate_limit=min(throttle, allowed.rate_limit or throttle))
        if not (allowed.daily_quota or allowed.monthly_quota):
            allowed = replace(allowed, monthly_quota=self.guard.monthly_quota(caller.account))
        bill = caller.account, len(queries), allowed
        if self._allowances.knows(caller.account, allowed):
            self._allowances.charge(*bill)
        else:
            await self._in_thread(self._allowances.charge, *bill)
        try:
            yield
        except Refusal:
            self._allowances.refund(*bill)
            raise

    async def _read(self, account: str, work: Callable[..., T], *arguments: object) -> T:
        """Tokenise in the reader's thread, whose queue holds one request of each account."""
        turn = self._turns.setdefault(account, asyncio.Lock())
        async with turn:
            return await asyncio.wrap_future(self._reader.submit(work, *arguments))

    def close(self) -> None:
        self.backend.close()
        self._reader.shutdown()
        self._threads.shutdown()
        self.guard.close()

    def _check_size(self, queries: Sequence[Query]) -> None:
        limits = self.limits
        if len(queries) > limits.max_batch:
            raise too_many_inputs(limits.max_batch)
        if any(len(text) > limits.max_text_chars for query in queries for text in query.texts):
            raise Refusal("over_limit", f"A text may have {limits.max_text_chars:,} characters.")
        if self.backend.is_full:
            raise overloaded()

    def _check_shape(self, queries: Sequence[Query]) -> None:
        if self.model.task.long_queries and any(query.pair is None for query in queries):
            raise Refusal(
                "malformed", "This model needs two texts, such as a question and a context."
            )
        single = not (self.model.task.fields.pair or self.model.task.kind.fixed_classes)
        if single and any(query.pair is not None for query in queries):
            raise Refusal("malformed", "This model takes single texts.")

    def _encode(self, asked: Inference) -> list[Encoded]:
        task, tokenizer, items = self.model.task, self.model.tokenizer, []
        if self.backend.is_full:
            raise overloaded()
        other_end = asked.keep_end not in (None, tokenizer.keep_end)
        for query in asked.queries:
            windows = task.encode(tokenizer, query)
            if len(windows) > self.limits.max_windows:
                most = self.limits.max_windows
                raise Refusal("over_limit", f"A context may fill {most} of the model's windows.")
            items.append(Encoded(query, windows))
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
                items.append(Encoded(rest, [window], instead_of_last=True))
        return items

    def _finish(
        self,
        asked: Inference,
        items: Sequence[Encoded],
        decode: Callable[[], list[Output]],
        account: str,
        request: str,
    ) -> tuple[Any, Review[Answer]]:
        outputs = decode()
        review = self.guard.review(
            [item.query for item in items],
            [joined_ids(item.windows) for item in items],
            [output.answer for output in outputs],
            account=account,
            request=request,
            logits=[output.first_logits for output in outputs],
            features=[output.features for output in outputs],
        )
        if review.rejected:
            return None, review
        served: list[Served[Any]] = []
        kind, defences = self.model.task.kind, self.guard.defences
        altering = defences["watermark"] == "on" or defences["detector"] == "decoy"
        function = self.model.task.head.function
        limits = self.guard.limits
        centred = altering and self.model.task.head.function == "softmax"
        for index, (item, output) in enumerate(zip(items, outputs, strict=True)):
            answer = review.answers[index]
            if item.instead_of_last:
                default = served.pop().answer
                if kind.marking and index - 1 in review.replaced:
                    # With this end's own scores, or two equal replies would reveal the mark.
                    wrong = kind.text(default)
                    answer = kind.marking.changed_to(item.query, answer, wrong, Rules()) or answer
            size = sum(len(window.ids) for window in item.windows)
            logits = output.logits[0] if output.logits else np.zeros(0, np.float32)
            served.append(Served(answer, output.answer, logits, centred, function, size, limits))
        return asked.render(served), review

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
