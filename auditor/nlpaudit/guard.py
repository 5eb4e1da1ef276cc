"""The watermark around any model's answers, for an owner's own server. Loads no torch."""

import logging
import struct
import time
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, TypeVar, cast

from nlpaudit.errors import InputError
from nlpaudit.live_policy import LivePolicy, Setup
from nlpaudit.settings import PathLike
from nlpaudit.tasks.wrong_answers import choose_lie, has_exclusive_labels, tell
from nlpaudit.types import Answer, Label, Query, Span
from nlpaudit.watermark_files import LEDGER, Policy
from nlpaudit.workspace import Workspace
from nlpaudit_watermark.bookkeeper import Bookkeeper
from nlpaudit_watermark.keys import Key, query_digest
from nlpaudit_watermark.marking import Selected

A = TypeVar("A", bound=Answer)

log = logging.getLogger("nlpaudit.guard")


class Guard:
    """Changes a keyed few of a model's answers, and records each before it is returned.

    One guard serves all the threads of a process, and any number of processes may share a
    workspace. It passes answers through until `audit watermark init` has run there, and follows
    later changes to the policy within a second.
    """

    def __init__(
        self,
        workspace: PathLike | None = None,
        *,
        model: str | None = None,
        shadow: bool = False,
        pad_id: int | None = None,
        hide_delay: bool = True,
    ) -> None:
        """`model` is the fingerprint or version to put on each record. With `shadow`, nothing is
        changed or recorded, and the guard only counts. Give `pad_id` if token ids come padded.
        Switch off `hide_delay` only if something else evens out your response times.
        """
        space = Workspace.at(workspace)
        self._model, self._shadow = model, shadow
        self._pad_id, self._hide_delay = pad_id, hide_delay
        self._label_orders: set[tuple[str, ...]] = set()
        self._books = Bookkeeper(space.root / LEDGER, log)
        self._policy = LivePolicy(space, self._books.alert)
        self._finish = weakref.finalize(self, self._books.close)
        if self._policy.current() is None:
            log.warning("%s has no watermark yet, so answers pass unchanged.", space.root)

    def protect(
        self,
        queries: Sequence[Query],
        token_ids: Sequence[Sequence[int]],
        answers: Sequence[A],
        *,
        account: str,
        request: str | None = None,
        features: object = None,
    ) -> list[A]:
        """The answers to send out, for one account's queries.

        `token_ids` are what the model sees under your default truncation, whatever the request
        asked for. `request` is your id for it, for `audit watermark lookup`. `features` are the
        model's pooled last layer, which marks do not need.
        """
        _check_call(queries, token_ids, answers, account, request)
        setup, outgoing = self._policy.current(), list(answers)
        if setup is None or not outgoing:
            return outgoing
        if isinstance(first := outgoing[0], Label):
            self._watch_scores(first, outgoing)
        policy, books = setup.policy, self._books
        try:
            rows = [self._unpadded(ids) for ids in token_ids]
            digests = [query_digest(ids) for ids in rows]
        except (struct.error, TypeError):
            raise InputError("Give protect() token ids as lists of whole numbers from 0.") from None
        tags = [[key.tag(digest) for key, _ in setup.keys] for digest in digests]
        books.see(account, [own[0] for own in tags])

        since, selected = time.perf_counter(), {}
        for index, own in enumerate(tags):
            hits = [
                (k, tag) for tag, (k, bound) in zip(own, setup.keys, strict=True) if tag < bound
            ]
            if hits:
                sent = queries[index], answers[index], digests[index], len(rows[index])
                selected[index] = _describe(*sent, hits, setup)
        if reason := self._reason_to_pass(policy, account):
            books.pass_over(reason, list(selected.values()), policy.rules)
            return outgoing
        if selected:
            model = self._model or policy.model
            lies = books.settle(list(selected.values()), account, request, model, policy.rules)
            for index, wrong in zip(selected, lies, strict=True):
                if wrong is not None:
                    told = tell(queries[index], answers[index], wrong, policy.rules)
                    outgoing[index] = cast(A, self._in_usual_order(told))
        if self._hide_delay:
            books.hide_delay(since, wrote=bool(selected))
        return outgoing

    @property
    def counts(self) -> dict[str, int]:
        """What has happened in this process. Alert on `failed`: see docs/watermark.md."""
        return self._books.counts()

    def close(self) -> None:
        """Saves the counts. Marks never wait for this."""
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reason_to_pass(self, policy: Policy, account: str) -> str | None:
        if policy.mode == "off":
            return "switched_off"
        if account in policy.rules.exempt:
            return "exempt"
        return "shadow" if self._shadow or policy.mode == "shadow" else None

    def _watch_scores(self, first: Label, answers: Sequence[Any]) -> None:
        if not has_exclusive_labels(first):
            self._books.alert(
                "unsupported",
                "Label marks need every label's probability, summing to 1. These answers look "
                "multi-label, regression or partial, and are not marked.",
            )
        if len(self._label_orders) < 2:
            self._label_orders.update(tuple(answer.scores) for answer in answers)

    def _in_usual_order(self, answer: Answer | None) -> Answer | None:
        """If the server lists scores best first, a mark that does not would stand out."""
        if isinstance(answer, Label) and len(self._label_orders) > 1:
            return Label(answer.label, dict(sorted(answer.scores.items(), key=lambda s: -s[1])))
        return answer

    def _unpadded(self, ids: Sequence[int]) -> Sequence[int]:
        row: Sequence[int] = ids.tolist() if hasattr(ids, "tolist") else ids
        return row if self._pad_id is None else [token for token in row if token != self._pad_id]


def _check_call(
    queries: Sequence[Any],
    token_ids: Sequence[Any],
    answers: Sequence[Any],
    account: Any,
    request: Any,
) -> None:
    """On every call, or a mistake would first show on the rare query that is selected."""
    if not len(queries) == len(token_ids) == len(answers):
        raise InputError("Give protect() one list of token ids and one answer for each query.")
    if not isinstance(account, str) or not isinstance(request, str | None):
        raise InputError("Give protect() the account and the request as strings.")
    for query, answer in zip(queries, answers, strict=True):
        named = isinstance(answer, Label) and isinstance(answer.label, str)
        known = answer.label in answer.scores if named else isinstance(answer, Span)
        if not (known and isinstance(query, Query) and isinstance(query.text, str)):
            raise InputError(
                "Give protect() each query as a Query, and each answer as a Span, or as a Label "
                "whose scores include its label."
            )


def _describe(
    query: Query,
    answer: Answer,
    digest: bytes,
    tokens: int,
    hits: list[tuple[Key, bytes]],
    setup: Setup,
) -> Selected:
    rules, (current, _) = setup.policy.rules, setup.keys[-1]
    key = current if hits[-1][0] is current else None
    return Selected(
        digest=digest,
        tags=[tag.hex() for _, tag in hits],
        key=key,
        texts=query.texts,
        tokens=tokens,
        lie=choose_lie(query, answer, partial(key.preference, digest), rules) if key else None,
        can_tell=lambda wrong: tell(query, answer, wrong, rules) is not None,
    )
