"""This is the watermark's part of the guard, which decides which answers become marks.

Each key turns a query into a tag, and selects the query if the tag is below a bound that follows
from the key's rate. The ledger then settles whether a selected query is a mark, which gets a wrong
answer, or a control, which gets the true one.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from nlpaudit.call import Call
from nlpaudit.events import EventCounter
from nlpaudit.storage.database.base import storable
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.heads import kind_of
from nlpaudit.types import Answer, Query
from nlpaudit.watermark.files import Policy, policy_keys, read_policy
from nlpaudit.watermark.marks.ledger_writer import LedgerWriter
from nlpaudit.watermark.signature.files import read_semantic, read_signer
from nlpaudit.watermark.signature.signer import Signed, Signer, make_signer
from nlpaudit_watermark.keys import Key, selection_bound
from nlpaudit_watermark.marks.marking import Selected
from nlpaudit_watermark.marks.rules import Rules

SHADOW = "shadow"
WORD_VOTES_RETIRED = (
    "Answers go out unsigned, as this workspace has only the retired signature of word votes. "
    "Run `audit protect`. Earlier copies can still be tested."
)


@dataclass(frozen=True)
class LiveWatermark:
    """This holds all that a guard needs to mark and sign: the policy, its keys and the signer."""

    policy: Policy
    keys: Sequence[tuple[Key, bytes]]
    """Each key is paired with the bound below which it selects a tag. The oldest comes first."""
    signer: Signer | None

    @classmethod
    def load(cls, workspace: Workspace, model: str | None = None) -> "LiveWatermark":
        """Read the workspace's watermark.

        `model` is the fingerprint of the model that is served.
        """
        policy = read_policy(workspace)
        keys = policy_keys(workspace, policy)
        signer = None
        if policy.strength and policy.semantic_from:
            # This raises if the spec is lost, since no copy could then be traced by the signature.
            read_semantic(workspace, policy)
            settings = read_signer(workspace, model)
            signer = make_signer(settings, keys[-1], policy.strength, policy.limits, policy.rules)
        keys_with_bounds = [(key, selection_bound(policy.rates[key.id])) for key in keys]
        return cls(policy, keys_with_bounds, signer)


@dataclass(frozen=True)
class Marker:
    """This selects a call's queries, records them in the ledger, and makes their wrong answers."""

    ledger: LedgerWriter
    events: EventCounter
    model: str | None
    """This is the fingerprint of the model that is served, if the guard was given it."""
    shadow: bool
    hide_delay: bool
    """If this is set, calls are held so that those which wrote to the ledger do not stand out."""

    def reason_to_pass(self, policy: Policy, account: str) -> str | None:
        """Return why this account's answers go out unchanged, or None if they may be changed."""
        if policy.mode == "off":
            return "switched_off"
        if account in policy.rules.exempt:
            return "exempt"
        if self.shadow or policy.mode == SHADOW:
            return SHADOW
        return None

    def select(self, setup: LiveWatermark, call: Call) -> dict[int, Selected]:
        """Count the call's queries, and return those that a key selects, by their place in it."""
        first = call.answers[0]
        marking = kind_of(first).marking
        if setup.policy.rate and not (marking and marking.can_mark(first)):
            self.events.alert(
                "unsupported",
                "Label marks need every label's probability, summing to 1. These answers look "
                "multi-label, regression or partial, and are not marked.",
            )
        tags_by_query = [[key.tag(digest) for key, _ in setup.keys] for digest in call.digests]
        # Distinct queries are counted by the first key's tags, which a rotation does not change.
        self.ledger.count_queries(call.account, [tags[0] for tags in tags_by_query])
        selected = {}
        for place, tags in enumerate(tags_by_query):
            keys = [key for tag, (key, bound) in zip(tags, setup.keys, strict=True) if tag < bound]
            if keys and setup.policy.is_marking:
                selected[place] = _describe(call, place, keys, setup)
        return selected

    def withhold(
        self, setup: LiveWatermark, call: Call, selected: Mapping[int, Selected], reason: str
    ) -> list[int]:
        """Return the places of the queries that would have been marks, and count them as `reason`.

        The ledger is not consulted, so this is an estimate.
        """
        places = [
            place
            for place, query in selected.items()
            if query.key
            and query.is_eligible(setup.policy.rules)
            and query.key.is_mark(query.digest, storable(call.account))
        ]
        self.events.count(reason, len(places))
        return places

    def marks(
        self,
        setup: LiveWatermark,
        call: Call,
        selected: Mapping[int, Selected],
        earlier_answers: int,
    ) -> dict[int, Answer]:
        """Return the wrong answers to send, by their place in the call.

        Each is on disk before this returns. `earlier_answers` counts the answers that the account
        has had before this call.
        """
        policy = setup.policy
        started = time.perf_counter()
        marks = {}
        if selected:
            wrong_answers = self.ledger.settle(
                list(selected.values()),
                call.account,
                call.request,
                self.model or policy.model,
                policy.rules,
                most_wrong=policy.most_wrong(earlier_answers + len(call.answers)),
            )
            for place, wrong in zip(selected, wrong_answers, strict=True):
                if wrong is None:
                    continue
                mark = _marked(call.queries[place], call.answers[place], wrong, policy.rules)
                if mark:
                    marks[place] = mark
        if self.hide_delay and policy.is_marking:
            self.ledger.hide_delay(started, wrote=bool(selected))
        return marks

    def count_signed(self, call: Call, signed: Collection[Signed]) -> None:
        """Count the call's signed answers, and raise an alert if some could not be signed."""
        if len(signed) < len(call.answers):
            self.events.alert("unsigned", "These answers do not have the signature's labels.")
        # The difference between these two is what word votes signed, in release 0.1.
        self.events.count("signed", len(signed))
        self.events.count("signed_semantic", len(signed))
        self.events.count("signature_changed", sum(1 for answer in signed if answer.changed))
        total_shift = sum(answer.shift for answer in signed)
        self.events.count("shift_millionths", round(1e6 * total_shift))


def _marked(query: Query, answer: Answer, wrong: str, rules: Rules) -> Answer | None:
    """Change the answer to `wrong`, or return None if its kind or the rules do not allow that."""
    marking = kind_of(answer).marking
    if not marking:
        return None
    return marking.changed_to(query, answer, wrong, rules)


def _describe(call: Call, place: int, keys: Sequence[Key], setup: LiveWatermark) -> Selected:
    """Gather what the ledger needs to know about a query that `keys` have selected."""
    query = call.queries[place]
    answer = call.answers[place]
    digest = call.digests[place]
    rules = setup.policy.rules
    marking = kind_of(answer).marking
    key_in_use, _ = setup.keys[-1]
    # Only the key in use makes new records.
    key = key_in_use if keys[-1] is key_in_use else None
    choice = None
    if key and marking:
        choice = marking.choose_wrong(query, answer, partial(key.preference, digest), rules)
    return Selected(
        digest=digest,
        keys=keys,
        key=key,
        texts=query.texts,
        tokens=len(call.token_ids[place]),
        wrong_answer=choice,
        can_give=lambda wrong: _marked(query, answer, wrong, rules) is not None,
    )
