"""The guard puts the detector and the watermark around any model's answers, in any server.

A call goes through four steps:

1. Screen: the detector flags queries, and may reject the call.
2. Decoy: if the owner has asked for it, a suspect's flagged queries get random answers.
3. Mark: a keyed few of the other queries get a wrong answer, once the ledger has recorded it.
4. Sign: every answer's scores move a little, in a way that a copy of the model learns.

This module loads no torch.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast

from nlpaudit.call import Call, checked_call
from nlpaudit.detector.restrictions import (
    RESTRICTIONS,
    Restriction,
    Restrictions,
    read_restrictions,
)
from nlpaudit.detector.screen import Finding, Screen
from nlpaudit.detector.webhook import Webhook
from nlpaudit.errors import RejectedError
from nlpaudit.model.normalizing.own_model import normalized_answers
from nlpaudit.model.normalizing.windows import ASSUMED_TOKENS
from nlpaudit.settings import ACTIONS, PathLike, require_choice
from nlpaudit.storage.parts import check_parts
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.answer import best_first
from nlpaudit.tasks.heads import decoy, kind_of
from nlpaudit.types import Answer, Api, Label, Query
from nlpaudit.watermark.files import KEYS, POLICY
from nlpaudit.watermark.marker import SHADOW, WORD_VOTES_RETIRED, LiveWatermark, Marker
from nlpaudit.watermark.marks.ledger_writer import LedgerWriter
from nlpaudit.watermark.signature.changed_labels import ChangedLabels, Changes
from nlpaudit.watermark.signature.files import SEMANTIC, SIGNER
from nlpaudit.watermark.signature.signer import Signed
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits

A = TypeVar("A", bound=Answer)

_UNRESTRICTED = Restriction()
_NO_RESTRICTIONS = Restrictions()

log = logging.getLogger("nlpaudit.guard")


@dataclass(frozen=True)
class Review(Generic[A]):
    """A review says what the guard made of a call. Only `answers` may reach the customer."""

    answers: list[A]
    """These are the answers to send. There are none if the call is rejected."""
    rejected: bool = False
    replaced: frozenset[int] = frozenset()
    """These are the indexes of the answers that are marks or decoys."""
    scores: Sequence[float] = ()
    """These are the detector's scores for the queries, if it ran."""
    flagged: Sequence[bool] = ()
    under_alert: bool = False
    watch: Sequence[str] = ()
    """These are the reasons why the account is on watch, if it is."""


@dataclass(frozen=True)
class _Draft:
    """A draft is a call that will be answered, with the changes so far to its answers, by place."""

    call: Call
    finding: Finding | None
    replaced: dict[int, Answer]
    """These are the marks and the decoys."""
    is_watermarked: bool = False
    """This is false if there is no watermark, or the account's answers are spared it."""
    signed: dict[int, Answer] = field(default_factory=dict)

    @property
    def nonsense_places(self) -> frozenset[int]:
        return self.finding.nonsense_places if self.finding else frozenset()

    def answers(self) -> list[Answer]:
        """List the call's answers, with the marks and the decoys in their places."""
        return [self.replaced.get(place, true) for place, true in enumerate(self.call.answers)]


class Guard:
    """A guard screens queries, changes a keyed few answers, and records each before it returns.

    One guard serves all the threads of a process, and any number of processes may share a
    workspace. It does what the workspace is set up for, and follows changes within a second.
    """

    def __init__(
        self,
        workspace: PathLike | Workspace | SharedState | None = None,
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
        """Open the workspace's defences.

        `model` goes on each record. It must be the model's fingerprint for the detector to have its
        full strength.

        With `shadow`, no answer is changed or refused, and the guard only counts. Give `pad_id` if
        token ids come padded. Switch off `hide_delay` only if something else evens out your
        response times. `on_flag` holds until `audit detector set --on-flag` is next run. With
        `text_only`, the detector goes by each query's text, and needs no fingerprint or features.
        Without `webhook`, nothing is sent to `AUDIT_WEBHOOK_URL`.
        """
        if on_flag is not None:
            require_choice("on_flag", on_flag, ACTIONS)
        self._shadow = shadow
        self._pad_id = pad_id
        self._text_only = text_only
        self._label_orders: set[tuple[str, ...]] = set()
        self.state = _shared_state(workspace, ledger)
        self.workspace = self.state.workspace
        self._events = self.state.events
        try:
            self._set_up(model, hide_delay, on_flag, webhook)
        except BaseException:
            self.state.close()
            raise
        self._warn_of_missing_defences()

    def _set_up(
        self, model: str | None, hide_delay: bool, on_flag: str | None, webhook: bool
    ) -> None:
        """Make the screen and the marker, and start to follow the workspace's files."""
        state = self.state
        check_parts(self.workspace.root)
        hook = Webhook(state) if webhook else None
        self._screen = Screen(state, model, on_flag, hook)
        self._ledger = LedgerWriter(state)
        self._marker = Marker(self._ledger, self._events, model, self._shadow, hide_delay)
        self._changes = ChangedLabels(state)
        self._shadow_changes = ChangedLabels(state, shadow=True)
        self._setup = state.follow(
            [POLICY],
            partial(LiveWatermark.load, self.workspace, model),
            partial(self._report_bad_policy, "Marking has stopped."),
            optional=[KEYS, SEMANTIC, SIGNER],
        )
        self._restrictions = state.follow(
            [RESTRICTIONS],
            partial(read_restrictions, self.workspace),
            partial(self._report_bad_policy, "The last blocks stay in force."),
            keeps_last=True,
        )
        if hook:
            state.on_close(hook.close)
            hook.start()

    def _report_bad_policy(self, consequence: str, reason: str) -> None:
        self._events.alert("bad_policy", f"{consequence} {reason}")

    def _warn_of_missing_defences(self) -> None:
        if not any(self.defences.values()):
            root = self.workspace.root
            log.warning("%s has no watermark or detector, so answers pass unchanged.", root)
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
        """Give the answers to send out for one account's queries, or raise `RejectedError`.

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

    def protect_normalized(
        self,
        queries: Sequence[Query],
        model: Api,
        *,
        account: str,
        request: str | None = None,
        flagged: Sequence[str] = (),
        max_tokens: int = ASSUMED_TOKENS,
    ) -> list[Answer]:
        """Undo disguises as `--normalize` does, ask `model`, and `protect` its answers.

        `model` takes a list of queries and returns an answer for each. `flagged` is as for
        `--flagged`, and `max_tokens` is the most that the model reads of one text.
        """
        if self._shadow:
            answers = list(model(queries))
        else:
            answers = normalized_answers(model, queries, flagged, max_tokens)
        return self.protect(queries, None, answers, account=account, request=request)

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
        """Do as `protect` does, and also give what the detector found.

        A rejection does not raise.
        """
        call = checked_call(queries, token_ids, answers, account, request, self._pad_id)
        return self.review_each([call._replace(logits=logits, features=features)])[0]

    def review_each(self, calls: Sequence[Call]) -> list[Review[Any]]:
        """Give each call the review that it would get alone, after the calls before it.

        The detector's and the signature's arithmetic is done for all of them at once, which costs
        little more than for one. While marks are on, the calls are taken one by one.
        """
        setup = self._setup.current()
        if len(calls) > 1 and setup and setup.policy.is_marking:
            # An account's cap on marks goes by the answers that it has had, up to this very call.
            return [self.review_each([call])[0] for call in calls]

        reviews: dict[int, Review[Any]] = {}
        admitted = {}
        for number, call in enumerate(calls):
            if self.restriction(call.account).blocked:
                reviews[number] = self._reject(call, None)
            else:
                admitted[number] = call
        findings = self._screen.examine(list(admitted.values()), self._text_only)

        drafts = {}
        for (number, call), finding in zip(admitted.items(), findings, strict=True):
            if self._action(finding) == "reject":
                reviews[number] = self._reject(call, finding)
            else:
                drafts[number] = self._draft(call, finding, setup)
        if setup:
            self._sign(setup, [draft for draft in drafts.values() if draft.is_watermarked])
        for number, draft in drafts.items():
            reviews[number] = self._outgoing(draft)
        return [reviews[number] for number in range(len(calls))]

    def restriction(self, account: str) -> Restriction:
        """Give the account's restriction. The guard applies a block, and the server a limit."""
        return self._restrictions_in_force().accounts.get(account, _UNRESTRICTED)

    def monthly_quota(self, account: str) -> int | None:
        """Give the quota that `audit keys quota` has set for it, which is the server's to apply."""
        return self._restrictions_in_force().quota_of(account)

    def may_wait(self, account: str) -> bool:
        """Say whether a call for this account may sleep or ask the database.

        If not, a server can make the call on its event loop: only raising a new alert would wait.
        """
        setup = self._setup.current()
        if setup and setup.policy.is_marking:
            return True
        return not self._screen.knows(account)

    def has_lost_a_part(self) -> bool:
        """Say whether a defence that the guard had has gone, or can no longer be read."""
        # These look at the files, which brings `faulty` up to date.
        self._setup.current()
        self._restrictions.current()
        return self._setup.faulty or self._restrictions.faulty or self._screen.is_faulty()

    def stopped(self) -> str | None:
        """Say which defence is missing or failing, if any. The kill switch is no failure."""
        if self.has_lost_a_part():
            return "a file of the workspace is lost or damaged"
        setup = self._setup.current()
        if setup is None or not (setup.policy.rate or setup.signer):
            return "there is no watermark"
        if self._screen.action() is None:
            return "there is no detector"
        is_marking = setup.policy.mode == "on" and setup.policy.rate > 0
        if is_marking and self._ledger.is_failing():
            return "the ledger cannot be written"
        return None

    @property
    def counts(self) -> dict[str, int]:
        """These count what has happened in this process. docs/runbook.md says which to alert on."""
        return self._events.totals()

    @property
    def changed_labels(self) -> dict[str, Changes]:
        """This gives each recent account's `answers`, `changed`, `share` and `is_high`."""
        return self._changes.recent()

    @property
    def limits(self) -> Limits:
        """These are the owner's limits on each score: `max_move` and `thresholds`."""
        setup = self._setup.current()
        return setup.policy.limits if setup else Limits()

    @property
    def defences(self) -> dict[str, str | None]:
        """This has the watermark's mode and the detector's action, or None for one not at work."""
        setup = self._setup.current()
        mode = setup.policy.mode if setup else None
        return {"watermark": mode, "detector": self._screen.action()}

    def close(self) -> None:
        """Save the counts and the accounts' states. Marks never wait for this."""
        self.state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _restrictions_in_force(self) -> Restrictions:
        if self._shadow:
            return _NO_RESTRICTIONS
        return self._restrictions.current() or _NO_RESTRICTIONS

    def _action(self, finding: Finding | None) -> str:
        """Say what to do about the detector's finding: "log", "decoy" or "reject"."""
        if finding is None or not finding.affected or self._shadow:
            return "log"
        return finding.action

    def _reject(self, call: Call, finding: Finding | None) -> Review[Any]:
        self._events.count("rejected", len(call.answers))
        return Review([], rejected=True, **_found(finding))

    def _draft(self, call: Call, finding: Finding | None, setup: LiveWatermark | None) -> _Draft:
        """Decoy and mark a call that has been screened."""
        decoys = self._decoy(call, finding, setup)
        draft = _Draft(call, finding, replaced=decoys)
        if setup is None or not call.answers:
            return draft
        reason = self._marker.reason_to_pass(setup.policy, call.account)
        if reason:
            self._count_withheld(setup, call, reason, draft.nonsense_places)
            return draft
        marks = self._mark(setup, call, decoys)
        return _Draft(call, finding, replaced=decoys | marks, is_watermarked=True)

    def _decoy(
        self, call: Call, finding: Finding | None, setup: LiveWatermark | None
    ) -> dict[int, Answer]:
        """Give the decoys, by their place in the call.

        The watermark's kill switch, exemptions and forbidden changes hold for these too.
        """
        if finding is None or self._action(finding) != "decoy":
            return {}
        rules = setup.policy.rules if setup else Rules()
        is_switched_off = setup is not None and setup.policy.mode == "off"
        # A policy that cannot be read may be one that switches the watermark off.
        if is_switched_off or self._setup.faulty or call.account in rules.exempt:
            return {}
        decoys = {}
        for place in finding.affected:
            answer = call.answers[place]
            preference = partial(finding.policy.key.decoy_preference, call.digests[place])
            decoys[place] = decoy(call.queries[place], answer, preference, rules)
        self._events.count("decoyed", len(decoys))
        return decoys

    def _mark(
        self, setup: LiveWatermark, call: Call, decoys: dict[int, Answer]
    ) -> dict[int, Answer]:
        """Give the marks, by their place in the call. Each is on disk by now."""
        earlier_answers = 0
        if setup.policy.is_marking:
            # This is read on every call, or the time that it takes would tell which are selected.
            earlier_answers = self._changes.so_far(call.account).answers
        selected = self._marker.select(setup, call)
        # A decoyed query never reaches the ledger. That was settled without the draw between
        # mark and control, so the two stay exchangeable.
        decoyed = {place: query for place, query in selected.items() if place in decoys}
        markable = {place: query for place, query in selected.items() if place not in decoys}
        self._marker.withhold(setup, call, decoyed, "under_decoy")
        return self._marker.marks(setup, call, markable, earlier_answers)

    def _sign(self, setup: LiveWatermark, drafts: Sequence[_Draft]) -> None:
        """Sign the drafts' answers, and count all that has changed for each account.

        Marks and decoys are signed too, or they would stand out.
        """
        signed_by_draft: list[dict[int, Signed]] = [{} for _ in drafts]
        if setup.signer and drafts:
            calls = [draft.call._replace(answers=draft.answers()) for draft in drafts]
            # The signature may change a label only in a known thief's nonsense, and not in a mark.
            may_change = [draft.nonsense_places.difference(draft.replaced) for draft in drafts]
            signed_by_draft = setup.signer.sign_each(calls, may_change)
        for draft, signed in zip(drafts, signed_by_draft, strict=True):
            call = draft.call
            if setup.signer:
                self._marker.count_signed(call, signed.values())
            text = kind_of(call.answers[0]).text
            changed = {place for place, result in signed.items() if result.changed}
            for place, answer in draft.replaced.items():
                if text(answer) != text(call.answers[place]):
                    changed.add(place)
            changes = Changes.of(len(call.answers), len(changed), signed.values())
            self._changes.add(call.account, changes)
            draft.signed.update((place, result.answer) for place, result in signed.items())

    def _count_withheld(
        self, setup: LiveWatermark, call: Call, reason: str, nonsense_places: frozenset[int]
    ) -> None:
        """Count the marks that a call is spared, and in shadow mode all that would have changed."""
        selected = self._marker.select(setup, call)
        withheld = self._marker.withhold(setup, call, selected, reason)
        if reason != SHADOW:
            return
        signed = setup.signer.sign(call, nonsense_places) if setup.signer else {}
        before = self._shadow_changes.so_far(call.account)
        # Only the marks that fit under the account's cap on wrong answers would have been sent.
        room = setup.policy.most_wrong(before.answers + len(call.answers)) - before.changed
        changed = {place for count, place in enumerate(withheld, 1) if count <= room}
        changed.update(place for place, result in signed.items() if result.changed)
        changes = Changes.of(len(call.answers), len(changed), signed.values())
        self._shadow_changes.add(call.account, changes)

    def _outgoing(self, draft: _Draft) -> Review[Any]:
        """Put the changed answers in their places, with their scores in the server's own order."""
        is_best_first = self._lists_best_first(draft.call.answers)
        answers = list(draft.call.answers)
        for place, answer in (draft.replaced | draft.signed).items():
            if is_best_first and kind_of(answer).fixed_classes:
                answer = best_first(cast(Label, answer))
            answers[place] = answer
        return Review(answers, replaced=frozenset(draft.replaced), **_found(draft.finding))

    def _lists_best_first(self, answers: Sequence[Answer]) -> bool:
        """Say whether the server sorts scores, as it must if labels have come in two orders."""
        if len(self._label_orders) < 2:
            for answer in answers:
                if kind_of(answer).fixed_classes:
                    self._label_orders.add(tuple(cast(Label, answer).scores))
        return len(self._label_orders) > 1


def _found(finding: Finding | None) -> dict[str, Any]:
    """Give the fields of a review that say what the detector found, if it ran."""
    if finding is None:
        return {}
    return {
        "scores": finding.screening.scores.tolist(),
        "flagged": finding.screening.flagged.tolist(),
        "under_alert": finding.under_alert,
        "watch": finding.watch,
    }


def _shared_state(
    workspace: PathLike | Workspace | SharedState | None, ledger: str | None
) -> SharedState:
    if isinstance(workspace, SharedState):
        return workspace
    if isinstance(workspace, Workspace):
        return SharedState(workspace)
    return SharedState(Workspace.at(workspace, ledger))
