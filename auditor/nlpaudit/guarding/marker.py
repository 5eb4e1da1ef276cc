"""The watermark's part of the guard: which answers become marks, and the signature on all."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from nlpaudit.errors import InputError
from nlpaudit.guarding.call import Call
from nlpaudit.guarding.ledger_writer import LedgerWriter
from nlpaudit.guarding.signer import Context, SemanticSigner, Signed, Signer, WordVoteSigner
from nlpaudit.storage.signature_files import WORD_VOTES, read_semantic, read_signer, read_word_votes
from nlpaudit.storage.watermark_files import Policy, policy_keys, read_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import kind_of
from nlpaudit.types import Answer
from nlpaudit_watermark.keys import Key, selection_bound
from nlpaudit_watermark.marking import Selected

_WEAKLY_SIGNED = (
    "The signature is working from token ids, which is weaker. Give Guard() the fingerprint of the "
    "model that `audit protect` last ran on, and protect() each query's features."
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
        signer: Signer | None = None
        if policy.strength and policy.semantic_from:
            # Without its spec, no copy could be traced by what is signed now.
            read_semantic(workspace, policy)
            settings = read_signer(workspace, model)
            signer = SemanticSigner(settings, keys[-1], policy.strength, policy.rules)
        elif policy.strength:
            if (spec := read_word_votes(workspace)) is None:
                lost = workspace.root / WORD_VOTES
                raise InputError(f"{lost} is missing. Restore that file alone from a backup.")
            signer = WordVoteSigner(spec, keys[-1], policy.strength)
        return cls(policy, [(key, selection_bound(policy.rates[key.id])) for key in keys], signer)


@dataclass(frozen=True)
class Marker:
    books: LedgerWriter
    model: str | None
    shadow: bool
    hide_delay: bool

    def reason_to_pass(self, policy: Policy, account: str) -> str | None:
        if policy.mode == "off":
            return "switched_off"
        if account in policy.rules.exempt:
            return "exempt"
        return "shadow" if self.shadow or policy.mode == "shadow" else None

    def marks(self, setup: Setup, call: Call, decoyed: Collection[int]) -> dict[int, Answer]:
        """The wrong answers to give, by their place in the call. Each is on disk by now.

        A decoyed query never reaches the ledger. Whether it is decoyed was settled without the
        draw between mark and control, so the two stay exchangeable.
        """
        policy, books, first = setup.policy, self.books, call.answers[0]
        if policy.rate and not kind_of(first).can_mark(first):
            books.alert(
                "unsupported",
                "Label marks need every label's probability, summing to 1. These answers look "
                "multi-label, regression or partial, and are not marked.",
            )
        tags = [[key.tag(digest) for key, _ in setup.keys] for digest in call.digests]
        books.see(call.account, [own[0] for own in tags])

        since, selected = time.perf_counter(), {}
        for index, own in enumerate(tags):
            hits = [
                (k, tag) for tag, (k, bound) in zip(own, setup.keys, strict=True) if tag < bound
            ]
            if hits:
                selected[index] = _describe(call, index, hits, setup)
        if reason := self.reason_to_pass(policy, call.account):
            books.pass_over(reason, list(selected.values()), policy.rules)
            return {}
        if selected and decoyed:
            hidden = [selected.pop(index) for index in list(selected) if index in decoyed]
            books.pass_over("under_decoy", hidden, policy.rules)
        told = {}
        if selected:
            sender = call.account, call.request, self.model or policy.model
            lies = books.settle(list(selected.values()), *sender, policy.rules)
            for index, wrong in zip(selected, lies, strict=True):
                query, answer = call.queries[index], call.answers[index]
                tell = kind_of(answer).tell
                if wrong is not None and (mark := tell(query, answer, wrong, policy.rules)):
                    told[index] = mark
        if self.hide_delay and any(policy.rates.values()):
            books.hide_delay(since, wrote=bool(selected))
        return told

    def signed(
        self, setup: Setup, call: Call, context: Context, text_only: bool
    ) -> dict[int, Signed]:
        """Marks and decoys are signed too, or they would stand out."""
        signer, books = setup.signer, self.books
        if signer is None or self.reason_to_pass(setup.policy, call.account):
            return {}
        signed = signer.sign(call, context)
        if len(signed) < len(call.answers):
            books.alert("unsigned", "These answers do not have the signature's labels.")
        if not text_only and signer.is_weakened(context):
            books.alert("weakly_signed", _WEAKLY_SIGNED, len(signed))
        books.count("signed", len(signed))
        books.count("signed_semantic", len(signed) * bool(setup.policy.semantic_from))
        books.count("signature_changed", sum(each.changed for each in signed.values()))
        books.count("shift_millionths", round(1e6 * sum(each.shift for each in signed.values())))
        return signed


def _describe(call: Call, index: int, hits: list[tuple[Key, bytes]], setup: Setup) -> Selected:
    query, answer, digest = call.queries[index], call.answers[index], call.digests[index]
    rules, (current, _) = setup.policy.rules, setup.keys[-1]
    kind, key = kind_of(answer), current if hits[-1][0] is current else None
    return Selected(
        digest=digest,
        tags=[tag.hex() for _, tag in hits],
        key=key,
        texts=query.texts,
        tokens=len(call.token_ids[index]),
        lie=kind.choose_lie(query, answer, partial(key.preference, digest), rules) if key else None,
        can_tell=lambda wrong: kind.tell(query, answer, wrong, rules) is not None,
    )
