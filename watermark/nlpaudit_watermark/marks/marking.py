"""Decides what becomes of a selected query, inside the transaction that makes it durable.

Each account has its own record of a query, and each record has its own draw. So any part of a
ledger's history can be tested alone: what a client saw from another replica, under another account
or before a rollback tells it nothing about the next draw.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nlpaudit_watermark.evidence.records import FRESH, Record, text_id
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks import sketch
from nlpaudit_watermark.marks.ledger import Account, Call, Entries
from nlpaudit_watermark.marks.rules import Rules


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
    keys: Sequence[Key]
    """The keys that select it, oldest first."""
    key: Key | None
    """The current key, if it is one of those. Old keys only replay."""
    texts: tuple[str, ...]
    tokens: int
    lie: Lie | None
    can_tell: Callable[[str], bool]
    """Whether a recorded wrong answer can be given for the query as it stands now."""

    def is_eligible(self, rules: Rules) -> bool:
        """Say whether it may get a record, by the rules that need no ledger."""
        plain = self.tokens >= rules.min_tokens and text_id(self.texts) not in rules.protected
        return self.key is not None and self.lie is not None and plain

    def tags(self, account: str) -> list[str]:
        """List the tags that its record may have. Release 0.1 had one record for all accounts."""
        for_everyone = [key.tag(self.digest) for key in self.keys]
        for_account = [key.account_tag(self.digest, account) for key in self.keys]
        return [tag.hex() for tag in (*for_everyone, *for_account)]


@dataclass(frozen=True)
class Sender:
    account: str
    request: str | None
    model: str
    seen: bytes
    """The sketch of the account's queries that is not in the ledger yet."""
    most_wrong: float
    """How many wrong answers marks may have given the account by the end of this call."""


def settle(
    entries: Entries, query: Selected, sender: Sender, rules: Rules
) -> tuple[str, str | None]:
    """Give the event to count, and the wrong answer to send if there is one."""
    tags = query.tags(sender.account)
    # This depends only on earlier draws, so it leaves the test valid.
    has_room = entries.wrong_answers(sender.account) + 1 <= sender.most_wrong
    record = next(filter(None, map(entries.record, tags)), None)
    if record is None:
        if any(map(entries.is_closed, tags)) or query.key is None:
            return "passed_over", None
        record = _admit(entries, query, sender, rules) if has_room else None
        if record is None:
            # For good, or a retry under a cap with more room would get another answer.
            entries.close(tags[-1])
            return "passed_over", None
    elif record.account != sender.account and not record.shared:
        entries.share(record.tag)

    # A retired record stays in the test: how often it was asked may depend on its kind.
    calls, now = entries.next_call(record.tag)
    if rules.retire_after and calls >= rules.retire_after:
        return "retired", None
    altered = record.marked and has_room and query.can_tell(record.wrong)
    asked = sender.account, sender.request, altered, text_id(query.texts)
    entries.add_call(Call(record.tag, now, *asked))
    if altered:
        entries.count_wrong_answer(sender.account)
        return "altered", record.wrong
    if not record.marked:
        return "control", None
    return "unaltered" if has_room else "over_limit", None


def _admit(entries: Entries, query: Selected, sender: Sender, rules: Rules) -> Record | None:
    if not (query.key and query.lie and query.is_eligible(rules)):
        return None
    known, now = entries.account(sender.account), entries.now()
    distinct = sketch.count(sketch.union(known.seen, sender.seen)) if rules.caps else 0.0
    if not rules.has_room(sender.account, known.selected, distinct):
        return None
    entries.grow_account(Account(sender.account, sender.seen, known.selected + 1, now))
    salt = FRESH + secrets.token_bytes(16).hex()
    record = Record(
        tag=query.key.account_tag(query.digest, sender.account).hex(),
        digest=query.digest.hex(),
        key_id=query.key.id,
        model=sender.model,
        account=sender.account,
        time_ns=now,
        texts=query.texts,
        salt=salt,
        **vars(query.lie),
        # Only now, with everything else settled.
        marked=query.key.is_mark(query.digest, salt),
    )
    entries.put(record)
    return record
