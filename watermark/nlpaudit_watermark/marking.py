"""Decides what becomes of a selected query, inside the transaction that makes it durable."""

import secrets
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from nlpaudit_watermark import sketch
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.ledger import Account, Call, Entries
from nlpaudit_watermark.records import Record, text_id
from nlpaudit_watermark.rules import Rules


@dataclass(frozen=True)
class Lie:
    """The wrong answer that a query gets if it turns out to be a mark."""

    span: bool
    truth: str
    wrong: str
    margin: float


@dataclass(frozen=True)
class Selected:
    digest: bytes
    tags: Sequence[str]
    """Under each key that selects it, oldest first."""
    key: Key | None
    """The current key, if it is one of those. Old keys only replay."""
    texts: tuple[str, ...]
    tokens: int
    lie: Lie | None
    can_tell: Callable[[str], bool]
    """Whether a recorded wrong answer can be given for the query as it stands now."""

    def is_eligible(self, rules: Rules) -> bool:
        """By the rules that need no ledger."""
        plain = self.tokens >= rules.min_tokens and text_id(self.texts) not in rules.protected
        return self.key is not None and self.lie is not None and plain


@dataclass(frozen=True)
class Sender:
    account: str
    request: str | None
    model: str
    seen: bytes
    """The sketch of the account's queries that is not in the ledger yet."""


def settle(
    entries: Entries, query: Selected, sender: Sender, rules: Rules, stopped: Container[str] = ()
) -> tuple[str, str | None]:
    """What happened, as an event to count, and the wrong answer to give if there is one.

    The `stopped` keys have a hole in their history, and only replay.
    """
    record = next(filter(None, map(entries.record, query.tags)), None)
    if record is None:
        if any(map(entries.is_closed, query.tags)) or query.key is None:
            return "passed_over", None
        if query.key.id in stopped:
            return "failed", None
        record = _admit(entries, query, sender, rules)
        if record is None:
            # For good, or a retry under a cap with more room would get another answer.
            entries.close(query.tags[-1])
            return "passed_over", None
    elif record.account != sender.account and not record.shared:
        entries.share(record.tag)

    # A retired record stays in the test: how often it was asked may depend on its kind.
    calls, now = entries.next_call(record.tag)
    if rules.retire_after and calls >= rules.retire_after:
        return "retired", None
    altered = record.marked and query.can_tell(record.wrong)
    asked = sender.account, sender.request, altered, text_id(query.texts)
    entries.add_call(Call(record.tag, now, *asked))
    if not record.marked:
        return "control", None
    return ("altered", record.wrong) if altered else ("unaltered", None)


def _admit(entries: Entries, query: Selected, sender: Sender, rules: Rules) -> Record | None:
    if not (query.key and query.lie and query.is_eligible(rules)):
        return None
    known, now = entries.account(sender.account), entries.now()
    distinct = sketch.count(sketch.union(known.seen, sender.seen)) if rules.caps else 0.0
    if not rules.has_room(sender.account, known.selected, distinct):
        return None
    entries.grow_account(Account(sender.account, sender.seen, known.selected + 1, now))
    record = Record(
        tag=query.tags[-1],
        digest=query.digest.hex(),
        key_id=query.key.id,
        model=sender.model,
        account=sender.account,
        time_ns=now,
        texts=query.texts,
        salt=secrets.token_hex(16),
        **vars(query.lie),
        # Only now, with everything else settled.
        marked=query.key.is_mark(query.digest),
    )
    entries.put(record)
    return record
