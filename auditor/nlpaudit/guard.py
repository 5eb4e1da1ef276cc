"""The watermark around any model's answers, for an owner's own server. Loads no torch."""

import logging
import os
import struct
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar, cast

from nlpaudit.errors import AuditError, InputError
from nlpaudit.settings import PathLike
from nlpaudit.tasks.wrong_answers import choose_lie, has_exclusive_labels, tell
from nlpaudit.types import Answer, Label, Query, Span
from nlpaudit.watermark_files import LEDGER, POLICY, Policy, policy_keys, read_policy
from nlpaudit.workspace import Workspace
from nlpaudit_watermark.bookkeeper import Bookkeeper
from nlpaudit_watermark.keys import Key, query_digest, selection_bound
from nlpaudit_watermark.ledger import Ledger
from nlpaudit_watermark.marking import Selected

A = TypeVar("A", bound=Answer)

RELOAD_SECONDS = 0.5

log = logging.getLogger("nlpaudit.guard")


@dataclass(frozen=True)
class _Setup:
    policy: Policy
    keys: Sequence[tuple[Key, bytes]]
    """Each with the bound below which it selects a tag."""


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
        self._workspace = Workspace.at(workspace)
        self._model, self._shadow, self._pad_id, self._hide_delay = (
            model,
            shadow,
            pad_id,
            hide_delay,
        )
        self._stamp: object = None
        self._label_orders: set[tuple[str, ...]] = set()
        self._setup: _Setup | None = None
        self._start()
        self._load()
        _GUARDS.add(self)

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
        setup, outgoing = self._current(), list(answers)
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

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._next_look = 0.0
        self._books = Bookkeeper(self._workspace.root / LEDGER, log)
        self._finish = weakref.finalize(self, self._books.close)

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

    def _current(self) -> _Setup | None:
        if time.monotonic() >= self._next_look:
            with self._lock:
                try:
                    self._load()
                except (AuditError, OSError) as error:
                    # The unread policy may be the kill switch, so marking stops until it reads.
                    self._setup = self._stamp = None
                    self._books.alert("bad_policy", f"Marking has stopped. {error}")
                self._next_look = time.monotonic() + RELOAD_SECONDS
        return self._setup

    def _load(self) -> None:
        path = self._workspace.root / POLICY
        if self._setup is None and not path.exists():
            return
        status = path.stat()
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._stamp:
            policy = read_policy(self._workspace)
            keys = policy_keys(self._workspace, policy)
            bounds = [(key, selection_bound(policy.rates[key.id])) for key in keys]
            self._setup, self._stamp = _Setup(policy, bounds), stamp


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
        known = isinstance(answer, Span) or (
            isinstance(answer, Label) and answer.label in answer.scores
        )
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
    setup: _Setup,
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


_GUARDS: "weakref.WeakSet[Guard]" = weakref.WeakSet()
"""A forked worker must not share its parent's connection, locks or counts."""


_SUSPENDED: list[Ledger] = []
_FORKING = threading.Lock()


def _before_fork() -> None:
    _FORKING.acquire()
    _SUSPENDED[:] = [guard._books.ledger for guard in _GUARDS]
    for ledger in _SUSPENDED:
        ledger.suspend()


def _after_fork() -> None:
    for ledger in _SUSPENDED:
        ledger.resume()
    _FORKING.release()


def _in_child() -> None:
    _after_fork()
    for guard in _GUARDS:
        guard._finish.detach()
        guard._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
