"""Keeping the ledger: erasing, merging and committing to it."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from nlpaudit.detector.accounts import forget as forget_states
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.storage.database.base import DatabaseError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files
from nlpaudit.watermark.databases import known_accounts, open_evidence, open_ledger
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.signature.files import read_semantic, read_word_votes
from nlpaudit_watermark.evidence.commitment import Commitment
from nlpaudit_watermark.marks.upkeep import CLOCK_SKEW_NS
from nlpaudit_watermark.v1.history import before_any_loss


def forget(
    workspace: Workspace, accounts: Sequence[str], older_than_days: float | None, progress: Progress
) -> int:
    if not accounts and older_than_days is None:
        raise InputError("Say what to forget: --account NAME, or --older-than DAYS.")
    before = None if older_than_days is None else time.time_ns() - int(older_than_days * 864e11)
    with open_ledger(workspace) as ledger:
        with ledger.reading() as entries:
            # An erased one too, so that a run whose last step failed can be repeated.
            accounts = known_accounts(entries, accounts, or_erased=True)
            misdated = entries.now() > time.time_ns() + CLOCK_SKEW_NS
        if misdated and before is not None:
            progress.notice(
                "A wrong clock has dated some records in the future. Each is taken to be as old "
                "as the last well-dated one before it."
            )
        try:
            return ledger.forget(accounts, before)
        finally:
            for account in forget_states(workspace, accounts, before and before / 1e9):
                progress.notice(
                    f"{account!r} stays under alert or on watch, which keeps its name and counts. "
                    "`audit detector clear` ends that."
                )


def merge(workspace: Workspace, path: Path, progress: Progress) -> int:
    if path.is_dir():
        path = path / files.LEDGER
    with closing(Ledger(path)) as other:
        try:
            other.database.inspect()
            with other.reading() as entries:
                key_ids = {record.key_id for record in entries.records()}
        except DatabaseError as error:
            problem = f"Cannot merge {error.problem}. Give a replica's ledger or backup."
            raise InputError(problem) from error
        own = workspace.database(files.LEDGER)
        if isinstance(own, Path) and own.exists() and path.samefile(own):
            raise InputError(f"{path} is this workspace's own ledger. Give a replica's.")
        with open_evidence(workspace) as ledger:
            added = ledger.merge(other)
    if key_ids - files.read_policy(workspace).rates.keys():
        progress.notice(
            f"{path} has records under a key that this workspace lacks. They count as evidence, "
            "but servers here cannot replay them."
        )
    return added


def commit(workspace: Workspace) -> Commitment:
    policy = files.read_policy(workspace)
    specs = read_word_votes(workspace), read_semantic(workspace, policy)
    votes, semantic = (spec.digest if spec else None for spec in specs)
    with open_evidence(workspace) as ledger:
        with ledger.reading() as entries:
            records = before_any_loss(entries, entries.records())
            alpha_budget = entries.alpha_budget()
        key_ids = dict.fromkeys([*policy.rates, *(record.key_id for record in records)])
        commitment = Commitment.of(
            list(key_ids), records, alpha_budget, votes, semantic, policy.semantic_from
        )
        with ledger.writing() as entries:
            entries.add_commitment(commitment.digest, time.time_ns(), commitment.content)
    return commitment
