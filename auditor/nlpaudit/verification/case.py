"""Chooses the records that a suspect is tested on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.guarding.databases import known_accounts, open_ledger
from nlpaudit.storage.watermark_files import SIGNATURE, policy_keys, read_design, read_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import AnswerKind, kind_of_record
from nlpaudit.types import Query
from nlpaudit.verification.schemes import Marks, Scheme, Signature
from nlpaudit_watermark.alpha_budget import AlphaBudget
from nlpaudit_watermark.commitment import Commitment
from nlpaudit_watermark.judgement import distinct
from nlpaudit_watermark.records import Record

LATEST = "latest"


@dataclass(frozen=True)
class Case:
    records: Sequence[Record]
    """Oldest first, as the ledger has them."""
    alpha_budget: AlphaBudget
    accounts: Sequence[str]
    """The accounts that the test is limited to. Empty for all."""
    commitment: Commitment | None = None
    signatures: Sequence[Signature] = ()

    @property
    def kind(self) -> AnswerKind[Any]:
        return kind_of_record(self.records[-1] if self.records else None)

    @cached_property
    def tested(self) -> list[Record]:
        """If the workspace has served both labels and spans, only the later kind is tested."""
        alike = distinct([record for record in self.records if kind_of_record(record) is self.kind])
        return [record for record in alike if not self.accounts or record.account in self.accounts]

    @property
    def marks(self) -> Marks:
        return Marks(self.tested, self.alpha_budget, self.accounts)

    @property
    def probes(self) -> dict[str, Query]:
        """By id, with marks and controls shuffled together."""
        schemes: list[Scheme] = [self.marks, *self.signatures]
        texts = {name: texts for scheme in schemes for name, texts in scheme.probes.items()}
        return {name: Query(*texts[name]) for name in sorted(texts)}


def open_case(
    workspace: Workspace, accounts: Sequence[str], digest: str | None, scheme: str | None = None
) -> Case:
    """With the `digest` of a commitment, or `LATEST`, only what it covers.

    A `scheme` that is tested alone keeps its own part of alpha, so trying each gains nothing.
    """
    design = read_design(workspace)
    with open_ledger(workspace) as ledger, ledger.reading() as entries:
        records, totals, seen = entries.records(), entries.totals(), entries.distinct_queries()
        alpha_budget = replace(entries.alpha_budget(), beside_signature=design is not None)
        accounts = known_accounts(entries, accounts)
        contents = {digest: content for digest, _, content in entries.commitments()}
    commitment = None if digest is None else _commitment(contents, digest)
    if commitment:
        records, alpha_budget = commitment.opened(records)
        if commitment.signature and commitment.signature != (design and design.digest):
            raise InputError(f"{SIGNATURE} is not the one committed to. Restore it from a backup.")
    signatures = []
    # A signature names no account.
    if design and alpha_budget.beside_signature and not accounts and scheme != "marks":
        keys = list(enumerate(policy_keys(workspace, read_policy(workspace)), 1))
        covered = {n: key for n, key in keys if not commitment or key.id in commitment.key_ids}
        shift = totals["shift_millionths"] / 1e6 / max(1, totals["signed"])
        signatures = [Signature(design, covered, min(totals["signed"], seen) // len(keys), shift)]
    if scheme == "signature" and not signatures:
        raise InputError(
            "There is no signature to test here. It needs `audit watermark set --signature`, a "
            "commitment made since, and no --account."
        )
    return Case(
        [] if scheme == "signature" else records, alpha_budget, accounts, commitment, signatures
    )


def _commitment(contents: Mapping[str, str], digest: str) -> Commitment:
    content = [*contents.values()][-1] if digest == LATEST and contents else contents.get(digest)
    if content is None:
        raise InputError(
            "The ledger has no such commitment. Run `audit watermark commit`, and publish its "
            "digest before you query a suspect."
        )
    return Commitment(**json.loads(content))
