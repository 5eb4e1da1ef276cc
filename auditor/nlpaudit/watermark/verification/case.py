"""This module gathers a case: the records and signatures on which a suspect is tested."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import AnswerKind
from nlpaudit.tasks.heads import KIND_NAMED, kind_of_record
from nlpaudit.types import Query
from nlpaudit.watermark.databases import account_names, open_evidence
from nlpaudit.watermark.files import Policy, policy_keys, read_policy
from nlpaudit.watermark.signature.files import SEMANTIC, WORD_VOTES, read_semantic, read_word_votes
from nlpaudit.watermark.tracing import Tracing, current_tracing
from nlpaudit.watermark.verification.schemes import Marks, Signature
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
"""These are release 0.1's word votes and the semantic signature. Either may be absent."""
_NOT_VOUCHED_FOR = (
    "{:,} records are from release 0.1, and are valid evidence only if the ledger never lost one. "
    "So they cannot name an account, and {:,} of them are not tested. If the ledger was never "
    "replaced by an older copy, and every replica is merged, add --whole-history."
)
_SET_ASIDE = (
    "{:,} records of release 0.1 are not tested. They were made after the ledger had lost others "
    "under the same key, so they could accuse an innocent model."
)


@dataclass(frozen=True)
class Case:
    """This holds all that a suspect is tested on, and how alpha is shared among the tests."""

    records: Sequence[Record]
    """These are oldest first, as the ledger has them."""
    alpha_budget: AlphaBudget
    accounts: Sequence[str]
    """The test is limited to these accounts. If there are none, it covers all accounts."""
    commitment: Commitment | None = None
    signatures: Sequence[Signature] = ()
    cautions: Sequence[str] = ()
    """These say which records were left out, and why."""
    measured: Tracing | None = None
    """This says which simulated thefts `audit protect` traced under the present defences."""

    @property
    def kind(self) -> AnswerKind[Any]:
        """This is the kind of answer to expect: the latest record's, or else the signature's."""
        if self.records:
            return kind_of_record(self.records[-1])
        if self.signatures:
            return KIND_NAMED[self.signatures[-1].spec.answers]
        return kind_of_record(None)

    @cached_property
    def tested(self) -> list[Record]:
        """These are the distinct records of the chosen accounts.

        If the workspace has served both labels and spans, only the later kind is tested.
        """
        kind = self.kind
        same_kind = distinct([record for record in self.records if kind_of_record(record) is kind])
        if not self.accounts:
            return same_kind
        return [record for record in same_kind if record.account in self.accounts]

    @cached_property
    def marks(self) -> Marks:
        return Marks(self.tested, self.alpha_budget, self.accounts)

    @property
    def probe_ids(self) -> list[str]:
        """The ids are sorted. They are hashes, so this shuffles marks and controls together."""
        signature_ids = {probe_id for signature in self.signatures for probe_id in signature.probes}
        return sorted([*self.marks.ids, *signature_ids])

    @property
    def probes(self) -> dict[str, Query]:
        """These are the queries to send to a suspect, by id, in the order of `probe_ids`."""
        texts_by_id = dict(self.marks.probes)
        for signature in self.signatures:
            texts_by_id.update(signature.probes)
        return {probe_id: Query(*texts_by_id[probe_id]) for probe_id in self.probe_ids}


def open_case(
    workspace: Workspace,
    accounts: Sequence[str],
    digest: str | None,
    scheme: str | None = None,
    needs_texts: bool = True,
    whole_history: bool = False,
) -> Case:
    """Gather what to test. With the `digest` of a commitment, or `LATEST`, only what it covers.

    A `scheme` that is tested alone keeps its usual share of alpha, so trying each in turn gains
    nothing. Without `needs_texts`, the queries' texts are not loaded, which saves memory.
    `whole_history` is the owner's statement that no record of release 0.1 was ever lost.
    """
    policy = read_policy(workspace)
    specs: Specs = (read_word_votes(workspace), read_semantic(workspace, policy))
    with open_evidence(workspace) as ledger, ledger.reading() as entries:
        # A commitment covers the texts, so it cannot be opened without them.
        all_records = entries.records() if needs_texts or digest else list(entries.outlines())
        records, cautions = _testable(entries, all_records, whole_history)
        signed = _signed_queries(entries)
        alpha_budget = replace(entries.alpha_budget(), beside_signature=any(specs))
        accounts = account_names(entries, accounts)
        commitments = {name: content for name, _, content in entries.commitments()}
    commitment = None if digest is None else _commitment(commitments, digest)
    if commitment:
        records, alpha_budget = commitment.opened(records)
        specs = _committed(specs, commitment)
    measured = current_tracing(workspace, policy)
    signatures = []
    # A signature cannot tell accounts apart, so a test of some accounts leaves it out.
    if any(specs) and not accounts and scheme != "marks":
        keys = _covered_keys(workspace, policy, commitment)
        signatures = _signatures(specs, keys, policy, signed, measured)
    if scheme != "signature":
        return Case(records, alpha_budget, accounts, commitment, signatures, cautions, measured)
    if not signatures:
        raise InputError(
            "There is no signature to test here. It needs `audit protect`, a commitment made "
            "since, and no --account."
        )
    return Case([], alpha_budget, accounts, commitment, signatures, measured=measured)


class _SignedQueries(NamedTuple):
    """These estimate how many distinct queries each kind of signature has signed."""

    word_votes: int
    semantic: int


def _signed_queries(entries: Entries) -> _SignedQueries:
    # The totals count repeats, so the number of distinct queries caps them.
    totals = entries.totals()
    distinct_queries = entries.distinct_queries()
    return _SignedQueries(
        word_votes=min(distinct_queries, totals["signed"] - totals["signed_semantic"]),
        semantic=min(distinct_queries, totals["signed_semantic"]),
    )


def _covered_keys(
    workspace: Workspace, policy: Policy, commitment: Commitment | None
) -> dict[int, Key]:
    """Return the policy's keys by their place, from 1, without any that a commitment lacks."""
    return {
        place: key
        for place, key in enumerate(policy_keys(workspace, policy), 1)
        if not commitment or key.id in commitment.key_ids
    }


def _signatures(
    specs: Specs,
    keys: Mapping[int, Key],
    policy: Policy,
    signed: _SignedQueries,
    measured: Tracing | None,
) -> list[Signature]:
    """Return a test for each spec with which one of these keys has signed."""
    votes, semantic = specs
    votes_keys, semantic_keys = keys_by_test(keys, policy.semantic_from, had_votes=bool(votes))
    signatures = []
    if votes and votes_keys:
        key_count = len(votes_keys)
        signatures.append(Signature(votes, votes_keys, signed.word_votes, key_count, needed={}))
    if semantic and semantic_keys:
        needed = measured.queries_to_trace if measured else {}
        key_count = len(policy.rates) - policy.semantic_from + 1
        signatures += semantic_signatures(
            semantic, semantic_keys, signed.semantic, key_count, needed
        )
    return signatures


def _testable(
    entries: Entries, all_records: Sequence[Record], whole_history: bool
) -> tuple[list[Record], list[str]]:
    """Choose the records that cannot accuse the innocent, and say what was left out."""
    cautions = []
    records = before_any_loss(entries, all_records)
    if len(records) < len(all_records):
        cautions.append(_SET_ASIDE.format(len(all_records) - len(records)))
    old_count = sum(1 for record in records if not record.is_fresh)
    if whole_history or not old_count:
        return records, cautions
    testable = without_owners_word(entries, records)
    cautions.append(_NOT_VOUCHED_FOR.format(old_count, len(records) - len(testable)))
    return testable, cautions


def semantic_signatures(
    newest: SemanticSpec,
    keys: Mapping[int, Key],
    signed: int,
    signing_keys: int,
    needed: Mapping[str, int],
) -> list[Signature]:
    """Return a test for the newest spec and each before it. They share a key's part of alpha."""
    specs = newest.with_earlier
    signatures = []
    for spec in specs:
        # `audit protect` has measured only the newest spec.
        spec_needs = needed if spec is newest else {}
        signatures.append(
            Signature(spec, keys, signed, signing_keys, spec_needs, share=1 / len(specs))
        )
    return signatures


def keys_by_test(
    keys: Mapping[int, Key], semantic_from: int, had_votes: bool
) -> tuple[dict[int, Key], dict[int, Key]]:
    """Return the keys that signed with word votes, and those that signed with the semantic spec.

    `keys` are numbered by their place in the policy. The results are numbered by their test's
    place among all tests of a signature, which decides that test's share of alpha.
    """

    def renumbered(test_by_place: Mapping[int, int]) -> dict[int, Key]:
        return {test: keys[place] for place, test in test_by_place.items() if place in keys}

    votes_tests, semantic_tests = places(max(keys, default=0), semantic_from, had_votes)
    return renumbered(votes_tests), renumbered(semantic_tests)


def _committed(specs: Specs, commitment: Commitment) -> Specs:
    """Return the specs that were committed to, and refuse if the workspace has lost one."""
    votes, newest = specs
    if commitment.signature is None:
        votes = None
    elif votes is None or votes.digest != commitment.signature:
        raise InputError(f"{WORD_VOTES} is not the one committed to. Restore that file alone.")
    if commitment.semantic is None:
        return votes, None
    specs_by_digest = {spec.digest: spec for spec in newest.with_earlier} if newest else {}
    if commitment.semantic not in specs_by_digest:
        raise InputError(f"{SEMANTIC} is not the one committed to. Restore that file alone.")
    return votes, specs_by_digest[commitment.semantic]


def _commitment(contents: Mapping[str, str], digest: str) -> Commitment:
    """Find a commitment among the ledger's `contents`, which are by digest and oldest first."""
    if digest == LATEST and contents:
        digest = list(contents)[-1]
    content = contents.get(digest)
    if content is None:
        raise InputError(
            "The ledger has no such commitment. Run `audit watermark commit`, and publish its "
            "digest before you query a suspect."
        )
    return Commitment(**json.loads(content))
