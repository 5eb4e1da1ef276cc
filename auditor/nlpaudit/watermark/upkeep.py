"""These commands look after the ledger: they erase from it, merge into it and commit to it."""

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
from nlpaudit.watermark.databases import account_names, open_evidence, open_ledger
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.signature.files import read_semantic, read_word_votes
from nlpaudit_watermark.evidence.commitment import Commitment
from nlpaudit_watermark.marks.upkeep import CLOCK_SKEW_NS
from nlpaudit_watermark.v1.history import before_any_loss

_NANOSECONDS_IN_A_DAY = 24 * 60 * 60 * 1e9


def forget(
    workspace: Workspace, accounts: Sequence[str], older_than_days: float | None, progress: Progress
) -> int:
    """Erase the accounts' records, or all old ones, and return how many were erased.

    The detector's samples of the same accounts or age are erased too.
    """
    if not accounts and older_than_days is None:
        raise InputError("Say what to forget: --account NAME, or --older-than DAYS.")
    before_ns = None
    before_seconds = None
    if older_than_days is not None:
        before_ns = time.time_ns() - int(older_than_days * _NANOSECONDS_IN_A_DAY)
        before_seconds = before_ns / 1e9
    with open_ledger(workspace) as ledger:
        with ledger.reading() as entries:
            # An erased account is accepted, so that a run whose last step failed can be repeated.
            accounts = account_names(entries, accounts, allow_erased=True)
            has_future_dates = entries.now() > time.time_ns() + CLOCK_SKEW_NS
        if has_future_dates and before_ns is not None:
            progress.notice(
                "A wrong clock has dated some records in the future. Each is taken to be as old "
                "as the last well-dated one before it."
            )
        try:
            return ledger.forget(accounts, before_ns)
        finally:
            for account in forget_states(workspace, accounts, before_seconds):
                progress.notice(
                    f"{account!r} stays under alert or on watch, which keeps its name and counts. "
                    "`audit detector clear` ends that."
                )


def merge(workspace: Workspace, path: Path, progress: Progress) -> int:
    """Add a replica's ledger or backup to the workspace's, and return how many records were new."""
    if path.is_dir():
        path = path / files.LEDGER
    with closing(Ledger(path)) as other:
        try:
            other.database.check_integrity()
            with other.reading() as entries:
                key_ids = {record.key_id for record in entries.records()}
        except DatabaseError as error:
            problem = f"Cannot merge {error.problem}. Give a replica's ledger or backup."
            raise InputError(problem) from error
        location = workspace.database(files.LEDGER)
        if isinstance(location, Path) and location.exists() and path.samefile(location):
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
    """Store and return a commitment to the records, keys and signatures as they stand.

    The owner publishes its digest before testing a suspect, to show later that none of them was
    chosen to fit that suspect.
    """
    policy = files.read_policy(workspace)
    votes = read_word_votes(workspace)
    semantic = read_semantic(workspace, policy)
    votes_digest = votes.digest if votes else None
    semantic_digest = semantic.digest if semantic else None
    with open_evidence(workspace) as ledger:
        with ledger.reading() as entries:
            records = before_any_loss(entries, entries.records())
            alpha_budget = entries.alpha_budget()
        key_ids = dict.fromkeys([*policy.rates, *(record.key_id for record in records)])
        commitment = Commitment.of(
            list(key_ids),
            records,
            alpha_budget,
            votes_digest,
            semantic_digest,
            policy.semantic_from,
        )
        with ledger.writing() as entries:
            entries.add_commitment(commitment.digest, time.time_ns(), commitment.content)
    return commitment
