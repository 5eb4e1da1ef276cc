"""The watermark's part of the guard: which answers become marks, and the signature on all."""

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
class Setup:
    policy: Policy
    keys: Sequence[tuple[Key, bytes]]
    """Each with the bound below which it selects a tag."""
    signer: Signer | None

    @classmethod
    def load(cls, workspace: Workspace, model: str | None = None) -> "Setup":
        policy = read_policy(workspace)
        keys = policy_keys(workspace, policy)
        signer = None
        if policy.strength and policy.semantic_from:
            # Without its spec, no copy could be traced by what is signed now.
            read_semantic(workspace, policy)
            settings = read_signer(workspace, model)
            signer = make_signer(settings, keys[-1], policy.strength, policy.limits, policy.rules)
        return cls(policy, [(key, selection_bound(policy.rates[key.id])) for key in keys], signer)


@dataclass(frozen=True)
class Marker:
    ledger: LedgerWriter
    events: EventCounter
    model: str | None
    shadow: bool
    hide_delay: bool

    def reason_to_pass(self, policy: Policy, account: str) -> str | None:
        """Say why this account's answers go out as they are, if they do."""
        if policy.mode == "off":
            return "switched_off"
        if account in policy.rules.exempt:
            return "exempt"
        return SHADOW if self.shadow or policy.mode == SHADOW else None

    def select(self, setup: Setup, call: Call) -> dict[int, Selected]:
        """Count the call's queries, and give those that a key selects, by their place."""
        first = call.answers[0]
        marking = kind_of(first).marking
        if setup.policy.rate and not (marking and marking.can_mark(first)):
            self.events.alert(
                "unsupported",
                "Label marks need every label's probability, summing to 1. These answers look "
                "multi-label, regression or partial, and are not marked.",
            )
        tags = [[key.tag(digest) for key, _ in setup.keys] for digest in call.digests]
        self.ledger.see(call.account, [own[0] for own in tags])
        selected = {}
        for place, own in enumerate(tags):
            keys = [key for tag, (key, bound) in zip(own, setup.keys, strict=True) if tag < bound]
            if keys and setup.policy.is_marking:
                selected[place] = _describe(call, place, keys, setup)
        return selected

    def withhold(
        self, setup: Setup, call: Call, selected: Mapping[int, Selected], reason: str
    ) -> list[int]:
        """Count and list the places that stand for the marks which are not given."""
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
        self, setup: Setup, call: Call, selected: Mapping[int, Selected], earlier_answers: int
    ) -> dict[int, Answer]:
        """Give the wrong answers to send, by their place in the call. Each is on disk by now."""
        policy = setup.policy
        since = time.perf_counter()
        told = {}
        if selected:
            lies = self.ledger.settle(
                list(selected.values()),
                call.account,
                call.request,
                self.model or policy.model,
                policy.rules,
                most_wrong=policy.most_wrong(earlier_answers + len(call.answers)),
            )
            for place, wrong in zip(selected, lies, strict=True):
                query, answer = call.queries[place], call.answers[place]
                if wrong is not None and (mark := _marked(query, answer, wrong, policy.rules)):
                    told[place] = mark
        if self.hide_delay and policy.is_marking:
            self.ledger.hide_delay(since, wrote=bool(selected))
        return told

    def count_signed(self, call: Call, signed: Collection[Signed]) -> None:
        if len(signed) < len(call.answers):
            self.events.alert("unsigned", "These answers do not have the signature's labels.")
        # The difference between these two is what word votes signed, in release 0.1.
        self.events.count("signed", len(signed))
        self.events.count("signed_semantic", len(signed))
        self.events.count("signature_changed", sum(each.changed for each in signed))
        self.events.count("shift_millionths", round(1e6 * sum(each.shift for each in signed)))


def _marked(query: Query, answer: Answer, wrong: str, rules: Rules) -> Answer | None:
    """Change the answer to `wrong`, or give None if its kind or the rules do not allow that."""
    marking = kind_of(answer).marking
    return marking.changed_to(query, answer, wrong, rules) if marking else None


def _describe(call: Call, place: int, keys: Sequence[Key], setup: Setup) -> Selected:
    query, answer, digest = call.queries[place], call.answers[place], call.digests[place]
    rules = setup.policy.rules
    marking = kind_of(answer).marking
    current, _ = setup.keys[-1]
    key = current if keys[-1] is current else None
    choice = None
    if key and marking:
        choice = marking.choose_wrong(query, answer, partial(key.preference, digest), rules)
    return Selected(
        digest=digest,
        keys=keys,
        key=key,
        texts=query.texts,
        tokens=len(call.token_ids[place]),
        lie=choice,
        can_tell=lambda wrong: _marked(query, answer, wrong, rules) is not None,
    )
