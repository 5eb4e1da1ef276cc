"""Chooses the records that a suspect is tested on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.guarding.databases import known_accounts, open_evidence
from nlpaudit.report.protect import current_measurement
from nlpaudit.storage.signature_files import SEMANTIC, WORD_VOTES, read_semantic, read_word_votes
from nlpaudit.storage.watermark_files import policy_keys, read_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import KIND_NAMED, AnswerKind, kind_of_record
from nlpaudit.types import Query
from nlpaudit.verification.schemes import Marks, Scheme, Signature
from nlpaudit_watermark.alpha_budget import AlphaBudget
from nlpaudit_watermark.commitment import Commitment
from nlpaudit_watermark.history import split_at_holes
from nlpaudit_watermark.judgement import distinct
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.ledger import DOUBT
from nlpaudit_watermark.records import Record
from nlpaudit_watermark.signatures import SignatureSpec, places

LATEST = "latest"
Specs = tuple[SignatureSpec | None, SignatureSpec | None]
"""The word votes and the semantic signature."""
_SET_ASIDE = (
    "{:,} records are not tested: their key drew them after the ledger had lost others, so they "
    "could accuse the innocent."
)
_DOUBTED = (
    "The ledger was once put back, and may have lost who else sent its queries. So no account is "
    "named on the records from before then."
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
    """What a loss of records has cost the test."""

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
) -> Case:
    """With the `digest` of a commitment, or `LATEST`, only what it covers.

    A `scheme` that is tested alone keeps its own part of alpha, so trying each gains nothing.
    """
    policy = read_policy(workspace)
    specs: Specs = read_word_votes(workspace), read_semantic(workspace, policy)
    with open_evidence(workspace) as ledger, ledger.reading() as entries:
        (records, later), doubted = (
            split_at_holes(entries, not (needs_texts or digest)),
            bool(entries.notes(DOUBT)),
        )
        totals, seen = entries.totals(), entries.distinct_queries()
        alpha_budget = replace(entries.alpha_budget(), beside_signature=any(specs))
        accounts = known_accounts(entries, accounts)
        contents = {digest: content for digest, _, content in entries.commitments()}
    commitment = None if digest is None else _commitment(contents, digest)
    if commitment:
        records, alpha_budget = commitment.opened(records)
        specs = _committed(specs, commitment)
    signatures = []
    # A signature names no account.
    if any(specs) and not accounts and scheme != "marks":
        keys = enumerate(policy_keys(workspace, policy), 1)
        covered = {n: key for n, key in keys if not commitment or key.id in commitment.key_ids}
        signed = [totals["signed"] - totals["signed_semantic"], totals["signed_semantic"]]
        measured = current_measurement(workspace, policy)
        needed = {} if measured is None else measured.queries_to_trace
        tested = keys_by_test(covered, policy.semantic_from, specs[0] is not None)
        for spec, own, count, enough in zip(specs, tested, signed, ({}, needed), strict=True):
            if spec and own:
                signatures.append(Signature(spec, own, min(count, seen) // len(own), enough))
    if scheme == "signature" and not signatures:
        raise InputError(
            "There is no signature to test here. It needs `audit protect`, a commitment made "
            "since, and no --account."
        )
    if scheme == "signature":
        return Case([], alpha_budget, accounts, commitment, signatures)
    cautions = [_SET_ASIDE.format(len(later))] * bool(later) + [_DOUBTED] * doubted
    return Case(records, alpha_budget, accounts, commitment, signatures, cautions)


def keys_by_test(
    keys: Mapping[int, Key], semantic_from: int, had_votes: bool
) -> list[dict[int, Key]]:
    """For each spec, those of the keys that signed with it. `keys` are by their own place."""
    tests = places(max(keys, default=0), semantic_from, had_votes)
    return [{test: keys[n] for n, test in own.items() if n in keys} for own in tests]


def _committed(specs: Specs, commitment: Commitment) -> Specs:
    digests = commitment.signature, commitment.semantic
    for name, spec, digest in zip((WORD_VOTES, SEMANTIC), specs, digests, strict=True):
        if digest and digest != (spec and spec.digest):
            raise InputError(f"{name} is not the one committed to. Restore that file alone.")
    return specs[0] if digests[0] else None, specs[1] if digests[1] else None


def _commitment(contents: Mapping[str, str], digest: str) -> Commitment:
    content = [*contents.values()][-1] if digest == LATEST and contents else contents.get(digest)
    if content is None:
        raise InputError(
            "The ledger has no such commitment. Run `audit watermark commit`, and publish its "
            "digest before you query a suspect."
        )
    return Commitment(**json.loads(content))
