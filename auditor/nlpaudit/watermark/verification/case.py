"""Chooses the records that a suspect is tested on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import AnswerKind
from nlpaudit.tasks.heads import KIND_NAMED, kind_of_record
from nlpaudit.types import Query
from nlpaudit.watermark.databases import known_accounts, open_evidence
from nlpaudit.watermark.files import policy_keys, read_policy
from nlpaudit.watermark.signature.files import SEMANTIC, WORD_VOTES, read_semantic, read_word_votes
from nlpaudit.watermark.tracing import Tracing, current_tracing
from nlpaudit.watermark.verification.schemes import Marks, Scheme, Signature
from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.commitment import Commitment
from nlpaudit_watermark.evidence.judgement import distinct
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.evidence.signatures import places
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.ledger import Entries
from nlpaudit_watermark.signature.spec import SemanticSpec
from nlpaudit_watermark.v1.history import before_any_loss, without_owners_word
from nlpaudit_watermark.v1.word_votes import WordVoteSpec

LATEST = "latest"
Specs = tuple[WordVoteSpec | None, SemanticSpec | None]
"""The word votes and the semantic signature."""
_NOT_VOUCHED_FOR = (
    "Release 0.1 drew {:,} records in a way that is valid only if none was ever lost. They name no "
    "account, and {:,} of them are not tested. If the ledger was never put back and every replica "
    "is merged, add --whole-history."
)
_SET_ASIDE = (
    "{:,} records of release 0.1 are not tested: their key drew them after the ledger had lost "
    "others, so they could accuse the innocent."
)


@dataclass(frozen=True)
class Case:
    records: Sequence[Record]
    """Oldest first, as the ledger has them."""
    alpha_budget: AlphaBudget
    accounts: Sequence[str]
    """The accounts that the test is limited to. Empty for all."""
    commitment: Commitment | None = None
    signatures: Sequence[Signature] = ()
    cautions: Sequence[str] = ()
    """Which records were left out, and why."""
    measured: Tracing | None = None
    """What `audit protect` found that these defences trace."""

    @property
    def kind(self) -> AnswerKind[Any]:
        if self.signatures and not self.records:
            return KIND_NAMED[self.signatures[-1].spec.answers]
        return kind_of_record(self.records[-1] if self.records else None)

    @cached_property
    def tested(self) -> list[Record]:
        """If the workspace has served both labels and spans, only the later kind is tested."""
        kind = self.kind
        alike = distinct([record for record in self.records if kind_of_record(record) is kind])
        return [record for record in alike if not self.accounts or record.account in self.accounts]

    @cached_property
    def marks(self) -> Marks:
        return Marks(self.tested, self.alpha_budget, self.accounts)

    @property
    def probe_ids(self) -> list[str]:
        """With marks and controls shuffled together."""
        return sorted([*self.marks.ids, *{name for own in self.signatures for name in own.probes}])

    @property
    def probes(self) -> dict[str, Query]:
        schemes: list[Scheme] = [self.marks, *self.signatures]
        texts = {name: texts for scheme in schemes for name, texts in scheme.probes.items()}
        return {name: Query(*texts[name]) for name in self.probe_ids}


def open_case(
    workspace: Workspace,
    accounts: Sequence[str],
    digest: str | None,
    scheme: str | None = None,
    needs_texts: bool = True,
    whole_history: bool = False,
) -> Case:
    """Gather what to test. With the `digest` of a commitment, or `LATEST`, only what it covers.

    A `scheme` that is tested alone keeps its own part of alpha, so trying each gains nothing.
    `whole_history` is the owner's word that no record of release 0.1 was ever lost.
    """
    policy = read_policy(workspace)
    specs: Specs = read_word_votes(workspace), read_semantic(workspace, policy)
    with open_evidence(workspace) as ledger, ledger.reading() as entries:
        held = entries.records() if needs_texts or digest else list(entries.outlines())
        records, cautions = _testable(entries, held, whole_history)
        totals, seen = entries.totals(), entries.distinct_queries()
        alpha_budget = replace(entries.alpha_budget(), beside_signature=any(specs))
        accounts = known_accounts(entries, accounts)
        contents = {digest: content for digest, _, content in entries.commitments()}
    commitment = None if digest is None else _commitment(contents, digest)
    if commitment:
        records, alpha_budget = commitment.opened(records)
        specs = _committed(specs, commitment)
    signatures = []
    measured = current_tracing(workspace, policy)
    # A signature names no account.
    if any(specs) and not accounts and scheme != "marks":
        keys = enumerate(policy_keys(workspace, policy), 1)
        covered = {n: key for n, key in keys if not commitment or key.id in commitment.key_ids}
        votes_keys, semantic_keys = keys_by_test(covered, policy.semantic_from, bool(specs[0]))
        votes, semantic = specs
        if votes and votes_keys:
            signed = min(seen, totals["signed"] - totals["signed_semantic"])
            signatures.append(Signature(votes, votes_keys, signed, len(votes_keys), {}))
        if semantic and semantic_keys:
            signed = min(seen, totals["signed_semantic"])
            needed = measured.queries_to_trace if measured else {}
            key_count = len(policy.rates) - policy.semantic_from + 1
            signatures += semantic_signatures(semantic, semantic_keys, signed, key_count, needed)
    if scheme == "signature" and not signatures:
        raise InputError(
            "There is no signature to test here. It needs `audit protect`, a commitment made "
            "since, and no --account."
        )
    if scheme == "signature":
        return Case([], alpha_budget, accounts, commitment, signatures, (), measured)
    return Case(records, alpha_budget, accounts, commitment, signatures, cautions, measured)


def _testable(
    entries: Entries, held: Sequence[Record], whole_history: bool
) -> tuple[list[Record], list[str]]:
    """Choose the records that cannot accuse the innocent, and say what was left out."""
    records = before_any_loss(entries, held)
    cautions = [_SET_ASIDE.format(len(held) - len(records))] if len(records) < len(held) else []
    old = sum(not record.is_fresh for record in records)
    if whole_history or not old:
        return records, cautions
    counted = without_owners_word(entries, records)
    return counted, [*cautions, _NOT_VOUCHED_FOR.format(old, len(records) - len(counted))]


def semantic_signatures(
    newest: SemanticSpec,
    keys: Mapping[int, Key],
    signed: int,
    signing_keys: int,
    needed: Mapping[str, int],
) -> list[Signature]:
    """Give a test for each spec that has signed. They share each key's part of alpha."""
    specs = newest.with_earlier
    return [
        Signature(
            spec, keys, signed, signing_keys, needed if spec is newest else {}, 1 / len(specs)
        )
        for spec in specs
    ]


def keys_by_test(
    keys: Mapping[int, Key], semantic_from: int, had_votes: bool
) -> list[dict[int, Key]]:
    """For each spec, those of the keys that signed with it. `keys` are by their own place."""
    tests = places(max(keys, default=0), semantic_from, had_votes)
    return [{test: keys[n] for n, test in own.items() if n in keys} for own in tests]


def _committed(specs: Specs, commitment: Commitment) -> Specs:
    votes, newest = specs
    known = {spec.digest: spec for spec in newest.with_earlier} if newest else {}
    if commitment.signature not in (None, votes and votes.digest):
        raise InputError(f"{WORD_VOTES} is not the one committed to. Restore that file alone.")
    if commitment.semantic not in (None, *known):
        raise InputError(f"{SEMANTIC} is not the one committed to. Restore that file alone.")
    return votes if commitment.signature else None, known.get(commitment.semantic or "")


def _commitment(contents: Mapping[str, str], digest: str) -> Commitment:
    content = [*contents.values()][-1] if digest == LATEST and contents else contents.get(digest)
    if content is None:
        raise InputError(
            "The ledger has no such commitment. Run `audit watermark commit`, and publish its "
            "digest before you query a suspect."
        )
    return Commitment(**json.loads(content))
