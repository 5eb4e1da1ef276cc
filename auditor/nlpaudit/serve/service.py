"""This module takes an account's queries to guarded answers. It knows no HTTP."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from nlpaudit.apis.proxying import Encoded
from nlpaudit.apis.refusals import Refusal, overloaded, too_many_inputs
from nlpaudit.apis.serving import Inference
from nlpaudit.call import Call, checked_call
from nlpaudit.guard import Guard, Review
from nlpaudit.model.normalizing.normalizer import Normalizer
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve.access import Caller
from nlpaudit.serve.allowances import Allowance, Allowances
from nlpaudit.serve.backend import Backend
from nlpaudit.serve.coalescing import Coalescer
from nlpaudit.serve.encoding import EncodedRequest, RequestEncoder
from nlpaudit.serve.settings import Limits
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.encoding import joined_ids
from nlpaudit.types import Answer, Query
from nlpaudit_watermark.marks.rules import Rules

T = TypeVar("T")

_QUICK_CHARS = 2000
"""Less text than this is tokenised sooner than a thread would wake."""
_MOST_REVIEWED_TOGETHER = 32
"""So many requests share one call to the guard. More would save little, and delay the first."""


class _Answered(NamedTuple):
    """This is a request that has its true answers, and has yet to go through the guard."""

    items: Sequence[Encoded]
    outputs: Sequence[Output]
    call: Call


class Service:
    """The service admits a request, tokenises it, runs the model and guards the answers.

    Its coroutines run on the event loop, and hand any work that could take long to a thread.
    """

    def __init__(
        self,
        model: NetworkModel,
        backend: Backend,
        guard: Guard,
        limits: Limits,
        normalizer: Normalizer | None = None,
    ) -> None:
        self.model = model
        self.backend = backend
        self.guard = guard
        self.limits = limits
        self._encoder = RequestEncoder(model, limits.max_windows, normalizer)
        self._allowances = Allowances(guard.state)
        # Each request can have a thread, so a stalled ledger holds up only those who wait on it.
        self._request_threads = ThreadPoolExecutor(limits.max_requests, "nlpaudit-request")
        # One thread tokenises all long texts, which bounds the cores and the memory that they take.
        self._tokenizer_thread = ThreadPoolExecutor(1, "nlpaudit-reader")
        self._reviews = Coalescer(self._review_together, _MOST_REVIEWED_TOGETHER)
        self._account_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def refuse_if_blocked(self, account: str) -> None:
        """Raise a refusal if the owner has blocked this account."""
        if self.guard.restriction(account).blocked:
            # The guard counts the refusal.
            self.guard.review([], [], [], account=account)
            raise Refusal("rejected", "The request was refused.")

    async def answer(
        self, inference: Inference, caller: Caller, request_id: str
    ) -> tuple[Any, Review[Answer]]:
        """Give the reply's JSON and the guard's review. The JSON is None if the guard rejects."""
        self._check_shape(inference.queries)
        work = partial(self._answer, inference, caller.account, request_id)
        return await self._within_allowance(inference.queries, caller, work)

    async def _answer(
        self, inference: Inference, account: str, request_id: str
    ) -> tuple[Any, Review[Answer]]:
        characters = sum(len(text) for query in inference.queries for text in query.texts)
        is_short = characters < _QUICK_CHARS
        if is_short:
            request = self._encode(inference)
        else:
            request = await self._in_tokenizer_thread(account, partial(self._encode, inference))
        decode = await self.backend.run(request.items, account)
        read = partial(self._read, request, decode, account, request_id)
        # Threads that take turns at such short work cost a third of a proxy's throughput.
        if is_short and not self.guard.may_wait(account):
            answered = read()
            return self._reply(inference, answered, await self._reviews.submit(answered.call))

        def finish_alone() -> tuple[Any, Review[Answer]]:
            answered = read()
            [review] = self.guard.review_each([answered.call])
            return self._reply(inference, answered, review)

        return await self._in_request_thread(finish_alone)

    async def answer_without_model(self, inference: Inference, caller: Caller) -> Any:
        """Answer a request that needs only the tokenizer. It still counts against the limits."""

        def respond() -> Any:
            tokenizer = self.model.tokenizer
            max_windows = self.limits.max_windows
            tokens_left = max(max_windows, len(inference.queries)) * tokenizer.max_tokens
            for query in inference.queries:
                tokens_left -= tokenizer.length(query)
                if tokens_left < 0:
                    raise Refusal(
                        "over_limit", f"The texts may fill {max_windows} of the model's windows."
                    )
            assert inference.without_model is not None
            return inference.without_model(inference.queries)

        work = partial(self._in_tokenizer_thread, caller.account, respond)
        return await self._within_allowance(inference.queries, caller, work)

    def close(self) -> None:
        """Stop the backend and the threads, and then have the guard save its state."""
        self.backend.close()
        self._tokenizer_thread.shutdown()
        self._request_threads.shutdown()
        self.guard.close()

    async def _within_allowance(
        self, queries: Sequence[Query], caller: Caller, work: Callable[[], Awaitable[T]]
    ) -> T:
        """Hold a request to the limits and its account's quotas. Every route comes through here.

        If the work raises a refusal, the queries do not count against the quotas.
        """
        self._check_size(queries)
        account = caller.account
        allowance = self._allowance_in_force(caller)
        charge = partial(self._allowances.charge, account, len(queries), allowance)
        if self._allowances.knows(account, allowance):
            charge()
        else:
            await self._in_request_thread(charge)
        try:
            return await work()
        except Refusal:
            self._allowances.refund(account, len(queries), allowance)
            raise

    def _allowance_in_force(self, caller: Caller) -> Allowance:
        """Add the workspace's restrictions to the allowance that the caller's key has."""
        allowance = caller.allowance
        throttle = self.guard.restriction(caller.account).rate_limit
        if throttle and (not allowance.rate_limit or throttle < allowance.rate_limit):
            allowance = replace(allowance, rate_limit=throttle)
        quota = self.guard.monthly_quota(caller.account)
        if quota and not allowance.has_quota:
            allowance = replace(allowance, monthly_quota=quota)
        return allowance

    def _check_size(self, queries: Sequence[Query]) -> None:
        limits = self.limits
        if len(queries) > limits.max_batch:
            raise too_many_inputs(limits.max_batch)
        if any(len(text) > limits.max_text_chars for query in queries for text in query.texts):
            raise Refusal("over_limit", f"A text may have {limits.max_text_chars:,} characters.")
        if self.backend.is_full:
            raise overloaded()

    def _check_shape(self, queries: Sequence[Query]) -> None:
        """Refuse single texts where the model needs pairs, and pairs where it cannot take them."""
        task = self.model.task
        if task.long_queries and any(query.pair is None for query in queries):
            raise Refusal(
                "malformed", "This model needs two texts, such as a question and a context."
            )
        takes_pairs = task.fields.pair or task.kind.fixed_classes
        if not takes_pairs and any(query.pair is not None for query in queries):
            raise Refusal("malformed", "This model takes single texts.")

    def _encode(self, inference: Inference) -> EncodedRequest:
        # The queue may have filled while this request waited for the tokenizer.
        if self.backend.is_full:
            raise overloaded()
        return self._encoder.encode(inference)

    def _read(
        self,
        request: EncodedRequest,
        decode: Callable[[], list[Output]],
        account: str,
        request_id: str,
    ) -> _Answered:
        """Decode the model's outputs, and make the call to the guard of them."""
        items, outputs = zip(*self._encoder.as_sent(request, decode()), strict=True)
        queries = [item.query for item in items]
        token_ids = [joined_ids(item.windows) for item in items]
        answers = [output.answer for output in outputs]
        call = checked_call(queries, token_ids, answers, account, request_id, pad_id=None)
        logits = [output.first_logits for output in outputs]
        features = [output.features for output in outputs]
        return _Answered(items, outputs, call._replace(logits=logits, features=features))

    async def _review_together(self, calls: Sequence[Call]) -> list[Review[Answer]]:
        return self.guard.review_each(calls)

    def _reply(
        self, inference: Inference, answered: _Answered, review: Review[Answer]
    ) -> tuple[Any, Review[Answer]]:
        """Write the reply from the guarded answers, unless the guard has rejected the request."""
        if review.rejected:
            return None, review
        return inference.render(self._served(answered.items, answered.outputs, review)), review

    def _served(
        self, items: Sequence[Encoded], outputs: Sequence[Output], review: Review[Answer]
    ) -> list[Served[Any]]:
        """Give one guarded answer for each of the request's queries, even if it had two items."""
        kind = self.model.task.kind
        function = self.model.task.head.function
        defences = self.guard.defences
        score_limits = self.guard.limits
        may_alter = defences["watermark"] == "on" or defences["detector"] == "decoy"
        served: list[Served[Any]] = []
        for index, (item, output) in enumerate(zip(items, outputs, strict=True)):
            answer = review.answers[index]
            if item.instead_of_last:
                usual_end_answer = served.pop().answer
                if kind.marking and index - 1 in review.replaced:
                    # The mark keeps this end's own scores, as two equal replies would reveal it.
                    wrong_text = kind.text(usual_end_answer)
                    marked = kind.marking.changed_to(item.query, answer, wrong_text, Rules())
                    answer = marked or answer
            logits = output.logits[0] if output.logits else np.zeros(0, np.float32)
            served.append(
                Served(
                    answer=answer,
                    true=output.answer,
                    logits=logits,
                    centred=may_alter and function == "softmax",
                    function=function,
                    tokens=len(joined_ids(self.model.task.answering_windows(item.windows))),
                    limits=score_limits,
                )
            )
        return served

    async def _in_tokenizer_thread(self, account: str, work: Callable[[], T]) -> T:
        """Run work in the tokenizer's thread, whose queue holds one request of each account."""
        turn = self._account_turns.setdefault(account, asyncio.Lock())
        async with turn:
            return await asyncio.wrap_future(self._tokenizer_thread.submit(work))

    async def _in_request_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._request_threads, work)
