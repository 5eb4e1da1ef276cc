"""The changes that an owner makes to a watermark."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from nlpaudit import watermark_files as files
from nlpaudit.errors import InputError
from nlpaudit.guarding.databases import database_errors
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage import check_writable
from nlpaudit.watermark_files import Policy
from nlpaudit.workflows.detector.manage import forget as forget_states
from nlpaudit.workflows.watermark.signature_setup import SignatureSettings, with_signature
from nlpaudit.workspace import Workspace
from nlpaudit_watermark import upkeep
from nlpaudit_watermark.commitment import Commitment
from nlpaudit_watermark.database import LedgerError
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.ledger import Entries, Ledger
from nlpaudit_watermark.rules import ANY, Rules


@contextmanager
def open_ledger(workspace: Workspace) -> Iterator[Ledger]:
    files.read_policy(workspace)
    with database_errors(workspace), closing(Ledger(workspace.database(files.LEDGER))) as ledger:
        yield ledger


def init(
    workspace: Workspace,
    rate: float,
    rules: Rules,
    mode: str = "on",
    model: ModelSettings | None = None,
    progress: Progress | None = None,
    signature: SignatureSettings | None = None,
) -> Policy:
    """Uses the key that the environment or an interrupted init has, or else makes one."""
    files.check_rate(rate, may_be_zero=signature is not None and signature.strength > 0)
    with _lock(workspace):
        if (workspace.root / files.POLICY).exists():
            raise InputError(
                f"{workspace.root} has a watermark already. Change its rules with `audit watermark "
                "set`, and its key or rate with `audit watermark rotate`."
            )
        fingerprint, labels = _describe(model, progress or Progress()) if model else ("unknown", ())
        _check_labels(rules, labels)
        keys = files.environment_keys() or files.file_keys(workspace)
        if (local := workspace.file(files.LEDGER)).exists() and not keys:
            raise InputError(
                f"{local} exists and its key does not. Restore {files.KEYS} or set "
                f"{files.KEY_VARIABLE}, or move the ledger away to start afresh."
            )
        if not keys:
            keys = [Key.generate()]
            files.write_keys(workspace, keys)
        with database_errors(workspace):
            Ledger(workspace.database(files.LEDGER)).database.create()
        if workspace.ledger_url:
            workspace.remember_ledger()
        rates = {key.id: rate for key in keys}
        policy = Policy(mode=mode, rates=rates, rules=rules, model=fingerprint, labels=labels)
        if signature:
            policy = with_signature(workspace, policy, signature, model, progress or Progress())
        files.write_policy(workspace, policy)
    return policy


def set_signature(
    workspace: Workspace,
    signature: SignatureSettings,
    model: ModelSettings | None,
    progress: Progress,
) -> Policy:
    return change(workspace, lambda old: with_signature(workspace, old, signature, model, progress))


def change(workspace: Workspace, edit: Callable[[Policy], Policy]) -> Policy:
    files.read_policy(workspace)
    with _lock(workspace):
        policy = edit(files.read_policy(workspace))
        _check_labels(policy.rules, policy.labels)
        files.write_policy(workspace, policy)
    return policy


def rotate(workspace: Workspace, rate: float | None = None) -> Policy:
    """Adds a key for new marks. The old ones stay, to replay theirs."""

    def add_key(policy: Policy) -> Policy:
        files.check_rate(policy.rate if rate is None else rate, may_be_zero=True)
        files.policy_keys(workspace, policy)
        stored = files.file_keys(workspace)
        key = next((k for k in files.environment_keys() if k.id not in policy.rates), None)
        if key is None and not stored:
            raise InputError(
                f"The keys are in {files.KEY_VARIABLE}. Append a comma and a new one there "
                "(`openssl rand -hex 32`) for every server, then run this again."
            )
        if key is None:
            key = Key.generate()
            files.write_keys(workspace, [*stored, key])
        return replace(policy, rates=policy.rates | {key.id: policy.rate if rate is None else rate})

    return change(workspace, add_key)


def forget(workspace: Workspace, accounts: Sequence[str], older_than_days: float | None) -> int:
    if not accounts and older_than_days is None:
        raise InputError("Say what to forget: --account NAME, or --older-than DAYS.")
    before = None if older_than_days is None else time.time_ns() - int(older_than_days * 864e11)
    with open_ledger(workspace) as ledger:
        with ledger.reading() as entries:
            accounts = known_accounts(entries, accounts)
        count = upkeep.forget(ledger, accounts, before)
    if accounts:
        forget_states(workspace, accounts)
    return count


def backup(workspace: Workspace, path: Path) -> None:
    """A plain copy of a ledger in use lacks its newest records."""
    check_writable(path)
    with open_ledger(workspace) as ledger, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        with closing(Ledger(draft)) as target:
            upkeep.copy(ledger, target)
        draft.rename(path)


def known_accounts(entries: Entries, given: Sequence[str]) -> list[str]:
    """Commas separate names, unless an account has them in its own."""
    known = {account.name for account in entries.accounts()}
    names = [n for text in given for n in ([text] if text in known else text.split(","))]
    names = [name if name in known else name.strip() for name in names]
    for name in names:
        if name not in known:
            raise InputError(
                f"The ledger has no account {name!r}. `audit watermark status --json` lists them."
            )
    return names


def merge(workspace: Workspace, path: Path, progress: Progress) -> int:
    path = path / files.LEDGER if path.is_dir() else path
    other = Ledger(path)
    try:
        with other.reading() as entries:
            key_ids = {record.key_id for record in entries.records()}
    except LedgerError as error:
        raise InputError(f"Cannot merge {error}. Give a replica's ledger or backup.") from error
    with open_ledger(workspace) as ledger:
        try:
            own = workspace.database(files.LEDGER)
            if isinstance(own, Path) and own.exists() and path.samefile(own):
                raise InputError(f"{path} is this workspace's own ledger. Give a replica's.")
            added = upkeep.merge(ledger, other)
        finally:
            other.close()
    if key_ids - files.read_policy(workspace).rates.keys():
        progress.notice(
            f"{path} has records under a key that this workspace lacks. They count as evidence, "
            "but servers here cannot replay them."
        )
    return added


def commit(workspace: Workspace) -> Commitment:
    policy, design = files.read_policy(workspace), files.read_design(workspace)
    with open_ledger(workspace) as ledger:
        with ledger.reading() as entries:
            records, allowance = entries.records(), entries.allowance()
        key_ids = dict.fromkeys([*policy.rates, *(record.key_id for record in records)])
        commitment = Commitment.of(
            list(key_ids), records, allowance, design.digest if design else None
        )
        with ledger.writing() as entries:
            entries.add_commitment(commitment.digest, time.time_ns(), commitment.content)
    return commitment


def _lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.file("watermark.lock"))


def _describe(model: ModelSettings, progress: Progress) -> tuple[str, Sequence[str]]:
    from nlpaudit.model.loader import load_model

    loaded = load_model(model, None, progress).model
    if not loaded.task.has_one_answer:
        raise InputError(
            f"{model.name} has a {loaded.task.objective.value} head, so there is no one label for "
            "a mark to change. Marks need a single-label classifier or a span model."
        )
    return loaded.fingerprint, loaded.task.labels


def _check_labels(rules: Rules, labels: Sequence[str]) -> None:
    """A misspelt label would forbid nothing, silently."""
    known = {ANY, *(label.casefold() for label in labels)}
    for label in (label for pair in rules.forbidden for label in pair):
        if labels and label.casefold() not in known:
            raise InputError(f"--forbid names {label!r}. The labels are: {', '.join(labels)}.")
