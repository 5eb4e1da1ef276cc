"""The detector and the watermark around any model's answers, for any server. Loads no torch."""

import logging
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

from nlpaudit.call import Call, checked_call
from nlpaudit.detector.restrictions import RESTRICTIONS, Restriction, read_restrictions
from nlpaudit.detector.screen import Finding, Screen
from nlpaudit.detector.webhook import Webhook
from nlpaudit.errors import RejectedError
from nlpaudit.events import EventCounter
from nlpaudit.settings import ACTIONS, PathLike, require_choice
from nlpaudit.storage.following import Follower
from nlpaudit.storage.live_file import LiveFile
from nlpaudit.storage.parts import check_parts
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.heads import kind_of
from nlpaudit.types import Answer, Query
from nlpaudit.watermark.files import KEYS, LEDGER, POLICY
from nlpaudit.watermark.marker import SHADOW, WORD_VOTES_RETIRED, Marker, Setup
from nlpaudit.watermark.marks.ledger_writer import LedgerWriter
from nlpaudit.watermark.signature.changed_labels import ChangedLabels, Changes
from nlpaudit.watermark.signature.files import SEMANTIC, SIGNER
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits

A = TypeVar("A", bound=Answer)

log = logging.getLogger("nlpaudit.guard")


@dataclass(frozen=True)
class Review(Generic[A]):
    """What the guard made of a call. Only `answers` may reach the customer."""

    answers: list[A]
    """Empty if the call is rejected."""
    rejected: bool = False
    replaced: frozenset[int] = frozenset()
    """The places of the marks and decoys."""
    scores: Sequence[float] = ()
    """The detector's, if it ran."""
    flagged: Sequence[bool] = ()
    under_alert: bool = False
    watch: Sequence[str] = ()
    """Why the account is on watch, if it is."""


class Guard:
    """Screens queries, and changes a keyed few of the answers, recording each before it returns.

    One guard serves all the threads of a process, and any number of processes may share a
    workspace. It does what the workspace is set up for, and follows changes within a second.
    """

    def __init__(
        self,
        workspace: PathLike | Workspace | None = None,
        *,
        model: str | None = None,
        shadow: bool = False,
        pad_id: int | None = None,
        hide_delay: bool = True,
        on_flag: str | None = None,
        ledger: str | None = None,
        text_only: bool = False,
        webhook: bool = True,
    ) -> None:
        """`model` goes on each record, and must be the model's fingerprint for the detector to
        have its full strength.

        With `shadow`, no answer is changed or refused, and the guard only counts. Give `pad_id` if
        token ids come padded. Switch off `hide_delay` only if something else evens out your
        response times. `on_flag` holds until `audit detector set --on-flag` is next run. With
        `text_only`, the detector goes by each query's text, and needs no fingerprint or features.
        Without `webhook`, nothing is sent to `AUDIT_WEBHOOK_URL`.
        """
        if on_flag is not None:
            require_choice("on_flag", on_flag, ACTIONS)
        given = workspace if isinstance(workspace, Workspace) else Workspace.at(workspace, ledger)
        self._follower = Follower(given)
        space = self.workspace = self._follower.workspace
        self._shadow, self._pad_id, self._text_only = shadow, pad_id, text_only
        self._label_orders: set[tuple[str, ...]] = set()
        events = self._events = EventCounter()
        self._ledger = LedgerWriter(space.database(LEDGER), events)
        hook = Webhook(space, partial(events.alert, "unsent")) if webhook else None
        try:
            check_parts(space.root)
            self._screen = Screen(space, events, model, on_flag, hook)
            self._setup = LiveFile(
                [space.root / POLICY],
                partial(Setup.load, space, model),
                lambda reason: events.alert("bad_policy", f"Marking has stopped. {reason}"),
                [space.root / name for name in (KEYS, SEMANTIC, SIGNER)],
            )
            self._restrictions = LiveFile(
                [space.root / RESTRICTIONS],
                partial(read_restrictions, space),
                lambda reason: events.alert(
                    "bad_policy", f"The last blocks stay in force. {reason}"
                ),
                keeps_last=True,
            )
        except BaseException:
            self._follower.close()
            raise
        if hook:
            hook.start()
        self._marker = Marker(self._ledger, events, model, shadow, hide_delay)
        self._changes = ChangedLabels(space, self.count_unshared)
        self._shadow_changes = ChangedLabels(space, self.count_unshared, shadow=True)
        parts = (
            self._screen,
            self._changes,
            self._shadow_changes,
            hook,
            self._ledger,
            self._follower,
        )
        self._finish = weakref.finalize(self, _close, *parts)
        if not any(self.defences.values()):
            log.warning("%s has no watermark or detector, so answers pass unchanged.", space.root)
        setup = self._setup.current()
        if setup and setup.policy.has_only_word_votes:
            log.warning(WORD_VOTES_RETIRED)

    def protect(
        self,
        queries: Sequence[Query],
        token_ids: Sequence[Sequence[int]] | None,
        answers: Sequence[A],
        *,
        account: str,
        request: str | None = None,
        features: object = None,
        logits: object = None,
    ) -> list[A]:
        """The answers to send out, for one account's queries. May raise `RejectedError`.

        `token_ids` are what the model sees under your default truncation, whatever the request
        asked for. `request` is your id for it, for `audit watermark lookup`. The detector needs
        each query's `logits`, and as `features` the last layer's first position and then its mean.
        With None for `token_ids`, it goes by the text.
        """
        review = self.review(
            queries,
            token_ids,
            answers,
            account=account,
            request=request,
            features=features,
            logits=logits,
        )
        if review.rejected:
            raise RejectedError("The request was refused.")
        return review.answers

    def review(
        self,
        queries: Sequence[Query],
        token_ids: Sequence[Sequence[int]] | None,
        answers: Sequence[A],
        *,
        account: str,
        request: str | None = None,
        features: object = None,
        logits: object = None,
    ) -> Review[A]:
        """As `protect`, with what the detector found, and without raising for a rejection."""
        call = checked_call(queries, token_ids, answers, account, request, self._pad_id)
        if self.restriction(account).blocked:
            self._events.count("rejected", len(call.answers))
            return Review([], rejected=True)
        text_only = self._text_only or (call.by_words and features is None)
        finding = self._screen.examine(call, logits, features, text_only)
        outgoing, replaced = self._answer(call, finding)
        review: Review[A] = Review(outgoing or [], outgoing is None, frozenset(replaced))
        if finding is None:
            return review
        scores, flagged = finding.screening.scores.tolist(), finding.screening.flagged.tolist()
        alert, watch = finding.under_alert, finding.watch
        return replace(review, scores=scores, flagged=flagged, under_alert=alert, watch=watch)

    def restriction(self, account: str) -> Restriction:
        """The guard refuses a `blocked` account itself. A `rate_limit` is the server's to apply."""
        known = None if self._shadow else self._restrictions.current()
        return (known and known.accounts.get(account)) or Restriction()

    def monthly_quota(self, account: str) -> int | None:
        """Give the quota that `audit keys quota` has set for it, which is the server's to apply."""
        known = None if self._shadow else self._restrictions.current()
        return known.quota_of(account) if known else None

    def may_wait(self, account: str) -> bool:
        """Whether a call may sleep or ask the database. Only raising an alert does so otherwise."""
        setup = self._setup.current()
        return bool(setup and setup.policy.is_marking) or not self._screen.knows(account)

    def has_lost_a_part(self) -> bool:
        """Say whether a defence that it had has gone, or no longer reads."""
        self._setup.current()
        self._restrictions.current()
        return self._setup.faulty or self._restrictions.faulty or self._screen.is_faulty()

    def stopped(self) -> str | None:
        """Which defence is missing or failing, if any. The kill switch is no failure."""
        if self.has_lost_a_part():
            return "a file of the workspace is lost or damaged"
        setup = self._setup.current()
        if setup is None or not (setup.policy.rate or setup.signer):
            return "there is no watermark"
        if self._screen.action() is None:
            return "there is no detector"
        marking = setup.policy.mode == "on" and setup.policy.rate
        return "the ledger cannot be written" if marking and self._ledger.is_failing() else None

    @property
    def counts(self) -> dict[str, int]:
        """What has happened in this process. docs/runbook.md lists those to alert on."""
        behind = self._follower.failures
        return self._events.totals() | ({"unsynced": behind} if behind else {})

    @property
    def changed_labels(self) -> dict[str, Changes]:
        """For the accounts that were last signed for: `answers`, `changed`, `share`, `is_high`."""
        return self._changes.recent()

    @property
    def limits(self) -> Limits:
        """The owner's limits on each score: `max_move` and `thresholds`."""
        setup = self._setup.current()
        return setup.policy.limits if setup else Limits()

    @property
    def defences(self) -> dict[str, str | None]:
        """The watermark's mode and the detector's action. None for one that is not at work."""
        setup = self._setup.current()
        return {
            "watermark": setup.policy.mode if setup else None,
            "detector": self._screen.action(),
        }

    def count_unshared(self, reason: str) -> None:
        """Logs and counts a failure to share an account's state, such as its rate limit."""
        self._events.alert("unshared", reason)

    def close(self) -> None:
        """Saves the counts and the accounts' states. Marks never wait for this."""
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(
        self, call: Call, finding: Finding | None
    ) -> tuple[list[Any] | None, Iterable[int]]:
        """The answers, or None for a rejection, and the places of the marks and decoys."""
        action = finding.action if finding and finding.affected and not self._shadow else "log"
        if action == "reject":
            self._events.count("rejected", len(call.answers))
            return None, ()
        setup = self._setup.current()
        replaced = self._decoys(call, finding, setup) if finding and action == "decoy" else {}
        if not (setup and call.answers):
            return self._assembled(call.answers, replaced), replaced
        stolen = finding.stolen if finding else frozenset()
        # It is read on every call, or the time that it takes would tell which are selected.
        earlier_answers = (
            self._changes.so_far(call.account).answers if setup.policy.is_marking else 0
        )
        selected = self._marker.select(setup, call)
        if reason := self._marker.reason_to_pass(setup.policy, call.account):
            withheld = self._marker.withhold(setup, call, selected, reason)
            if reason == SHADOW:
                self._count_in_shadow(setup, call, withheld, stolen)
            return self._assembled(call.answers, replaced), replaced

        # A decoyed query never reaches the ledger. That was settled without the draw between
        # mark and control, so the two stay exchangeable.
        decoyed = {place: selected.pop(place) for place in replaced if place in selected}
        self._marker.withhold(setup, call, decoyed, "under_decoy")
        replaced |= self._marker.marks(setup, call, selected, earlier_answers)
        return self._assembled(call.answers, self._sign(setup, call, replaced, stolen)), replaced

    def _sign(
        self, setup: Setup, call: Call, replaced: dict[int, Answer], stolen: frozenset[int]
    ) -> dict[int, Answer]:
        """Sign a call's answers, and count what its account has paid in all.

        Marks and decoys are signed too, or they would stand out.
        """
        told = [replaced.get(place, answer) for place, answer in enumerate(call.answers)]
        signed = {}
        if setup.signer:
            signed = setup.signer.sign(call._replace(answers=told), stolen.difference(replaced))
            self._marker.count_signed(call, signed.values())
        text = kind_of(told[0]).text
        changed = {place for place in replaced if text(told[place]) != text(call.answers[place])}
        changed.update(place for place, each in signed.items() if each.changed)
        self._changes.add(call.account, Changes.of(len(told), len(changed), signed.values()))
        return replaced | {place: each.answer for place, each in signed.items()}

    def _count_in_shadow(
        self, setup: Setup, call: Call, marks: Sequence[int], stolen: frozenset[int]
    ) -> None:
        """Count what the account would have seen, had the watermark been on."""
        signed = setup.signer.sign(call, stolen) if setup.signer else {}
        before = self._shadow_changes.so_far(call.account)
        room = setup.policy.most_wrong(before.answers + len(call.answers)) - before.changed
        changed = {place for count, place in enumerate(marks, 1) if count <= room}
        changed.update(place for place, each in signed.items() if each.changed)
        paid = Changes.of(len(call.answers), len(changed), signed.values())
        self._shadow_changes.add(call.account, paid)

    def _decoys(self, call: Call, finding: Finding, setup: Setup | None) -> dict[int, Answer]:
        """The kill switch, exemptions and forbidden changes hold for every wrong answer."""
        rules = setup.policy.rules if setup else Rules()
        switched_off = self._setup.faulty or (setup is not None and setup.policy.mode == "off")
        if switched_off or call.account in rules.exempt:
            return {}
        decoys = {}
        for index in finding.affected:
            preference = partial(finding.policy.key.decoy_preference, call.digests[index])
            query, answer = call.queries[index], call.answers[index]
            decoys[index] = kind_of(answer).decoy(query, answer, preference, rules)
        self._events.count("decoyed", len(decoys))
        return decoys

    def _assembled(self, answers: Sequence[Answer], changed: dict[int, Answer]) -> list[Answer]:
        """If the server lists scores best first, a changed answer that does not would stand out."""
        if len(self._label_orders) < 2:
            self._label_orders.update(filter(None, (kind_of(a).score_order(a) for a in answers)))
        outgoing, ranked = list(answers), len(self._label_orders) > 1
        for index, answer in changed.items():
            outgoing[index] = kind_of(answer).best_first(answer) if ranked else answer
        return outgoing


def _close(*parts: Screen | ChangedLabels | Webhook | LedgerWriter | Follower | None) -> None:
    for part in filter(None, parts):
        part.close()
