"""Chooses the records that a suspect is tested on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.errors import InputError
from nlpaudit.types import Query
from nlpaudit.workflows.watermark.manage import known_accounts, open_ledger
from nlpaudit.workspace import Workspace
from nlpaudit_watermark.allowance import Allowance
from nlpaudit_watermark.commitment import Commitment
from nlpaudit_watermark.judgement import distinct
from nlpaudit_watermark.records import Record

LATEST = "latest"


@dataclass(frozen=True)
class Case:
    records: Sequence[Record]
    """Oldest first, as the ledger has them."""
    allowance: Allowance
    accounts: Sequence[str]
    """The accounts that the test is limited to. Empty for all."""
    commitment: Commitment | None = None

    @property
    def span(self) -> bool:
        return bool(self.records) and self.records[-1].span

    @property
    def tested(self) -> list[Record]:
        """If the workspace has served both labels and spans, only the later kind is tested."""
        alike = distinct([record for record in self.records if record.span == self.span])
        return [record for record in alike if not self.accounts or record.account in self.accounts]

    @property
    def probes(self) -> dict[str, Query]:
        """By id, with marks and controls shuffled together."""
        return dict(sorted((record.probe_id, Query(*record.texts)) for record in self.tested))


def open_case(workspace: Workspace, accounts: Sequence[str], digest: str | None) -> Case:
    """With the `digest` of a commitment, or `LATEST`, only what it covers."""
    with open_ledger(workspace) as ledger, ledger.reading() as entries:
        records, allowance = entries.records(), entries.allowance()
        accounts = known_accounts(entries, accounts)
        contents = {digest: content for digest, _, content in entries.commitments()}
    if digest is None:
        return Case(records, allowance, accounts)
    content = [*contents.values()][-1] if digest == LATEST and contents else contents.get(digest)
    if content is None:
        raise InputError(
            "The ledger has no such commitment. Run `audit watermark commit`, and publish its "
            "digest before you query a suspect."
        )
    commitment = Commitment(**json.loads(content))
    return Case(*commitment.opened(records), accounts, commitment)
