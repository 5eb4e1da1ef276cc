"""This module decides what becomes of a selected query, in the transaction that records it.

The test is valid only if marks and controls differ in nothing but their draw. So every rule is
applied, and the wrong answer is chosen, before the draw is made.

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
class WrongAnswer:
    """This is the wrong answer that a query gets if it is drawn as a mark.

    The fields mean what those of `Record` do.
    """

    span: bool
    truth: str
    wrong: str
    margin: float


@dataclass(frozen=True)
class Selected:
    """This is a query that at least one of the owner's keys selects."""

    digest: bytes
    keys: Sequence[Key]
    """These are the keys that select it, oldest first."""
    key: Key | None
    """This is the current key, if it selects the query. An old key makes no new record."""
    texts: tuple[str, ...]
    tokens: int
    """This is the query's length in tokens."""
    wrong_answer: WrongAnswer | None
    """This is None if the query can get no wrong answer, as when the rules forbid them all."""
    can_give: Callable[[str], bool]
    """This says whether a wrong answer that was recorded earlier can still be given."""

    def is_eligible(self, rules: Rules) -> bool:
        """Say whether it may get a record, by the rules that need no ledger."""
        if self.tokens < rules.min_tokens or text_id(self.texts) in rules.protected:
            return False
        return self.key is not None and self.wrong_answer is not None

    def tags(self, account: str) -> list[str]:
        """List the tags that its record may have. Release 0.1 had one record for all accounts."""
        for_everyone = [key.tag(self.digest) for key in self.keys]
        for_account = [key.account_tag(self.digest, account) for key in self.keys]
        return [tag.hex() for tag in (*for_everyone, *for_account)]


@dataclass(frozen=True)
class Sender:
    """This says who sent a query, in which request, and to which version of the model."""

    account: str
    request: str | None
    model: str
    seen: bytes
    """This is the sketch of those of the account's queries that the ledger has not counted yet."""
    most_wrong: float
    """Marks may have given the account at most this many wrong answers by the end of this call."""


def settle(
    entries: Entries, query: Selected, sender: Sender, rules: Rules
) -> tuple[str, str | None]:
    """Find or make the query's record. Return the event to count, and any wrong answer to send.

    The events are:

    - `altered`: the query is a mark, and gets its wrong answer.
    - `control`: it is a control.
    - `passed_over`: it has no record, and gets none.
    - `retired`: it has been sent so often that it now gets the true answer.
    - `over_limit`: it is a mark, but the account has had all the wrong answers that it may.
    - `unaltered`: it is a mark, but its wrong answer cannot be given for the query as it stands.
    """
    tags = query.tags(sender.account)
    # This depends only on earlier draws, so it leaves the test valid.
    may_answer_wrongly = entries.wrong_answers(sender.account) + 1 <= sender.most_wrong
    record = _existing_record(entries, tags)
    if record is None:
        if any(entries.is_closed(tag) for tag in tags) or query.key is None:
            return "passed_over", None
        if may_answer_wrongly:
            record = _new_record(entries, query, sender, rules)
        if record is None:
            # The query stays unmarked for good. Otherwise a retry could get another answer, once
            # the account's limits have more room.
            entries.close(tags[-1])
            return "passed_over", None
    elif record.account != sender.account and not record.shared:
        entries.share(record.tag)

    # A retired record stays in the test. How often a query is sent may depend on whether it is a
    # mark, so leaving out the popular ones would bias the rest.
    earlier_calls, now_ns = entries.next_call(record.tag)
    if rules.retire_after and earlier_calls >= rules.retire_after:
        return "retired", None
    altered = record.marked and may_answer_wrongly and query.can_give(record.wrong)
    call = Call(
        tag=record.tag,
        time_ns=now_ns,
        account=sender.account,
        request=sender.request,
        altered=altered,
        text_id=text_id(query.texts),
    )
    entries.add_call(call)
    if altered:
        entries.count_wrong_answer(sender.account)
        return "altered", record.wrong
    if not record.marked:
        return "control", None
    if not may_answer_wrongly:
        return "over_limit", None
    return "unaltered", None


def _existing_record(entries: Entries, tags: Sequence[str]) -> Record | None:
    """Return the record of the first of these tags that has one."""
    for tag in tags:
        record = entries.record(tag)
        if record is not None:
            return record
    return None


def _new_record(entries: Entries, query: Selected, sender: Sender, rules: Rules) -> Record | None:
    """Draw and store a record for the query. Return None if the rules do not allow one."""
    if query.key is None or query.wrong_answer is None or not query.is_eligible(rules):
        return None
    account = entries.account(sender.account)
    now_ns = entries.now()
    distinct_queries = 0.0
    if rules.caps:
        distinct_queries = sketch.count(sketch.union(account.seen, sender.seen))
    if not rules.has_room(sender.account, account.selected, distinct_queries):
        return None

    entries.grow_account(
        Account(sender.account, seen=sender.seen, selected=account.selected + 1, first_ns=now_ns)
    )
    salt = FRESH + secrets.token_bytes(16).hex()
    record = Record(
        tag=query.key.account_tag(query.digest, sender.account).hex(),
        digest=query.digest.hex(),
        key_id=query.key.id,
        model=sender.model,
        account=sender.account,
        time_ns=now_ns,
        texts=query.texts,
        salt=salt,
        span=query.wrong_answer.span,
        truth=query.wrong_answer.truth,
        wrong=query.wrong_answer.wrong,
        margin=query.wrong_answer.margin,
        # The draw comes last, when everything else about the record is settled.
        marked=query.key.is_mark(query.digest, salt),
    )
    entries.put(record)
    return record
