"""The changes that an owner makes to a watermark."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.tagging.entities import entity_types
from nlpaudit.watermark import files
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.setup import first_keys
from nlpaudit.watermark.signature.files import read_semantic
from nlpaudit.watermark.signature_setup import SignatureSettings, prepare_signature
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.rules import ANY, Rules
from nlpaudit_watermark.signature.limits import Limits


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
    asked = mode, rate, rules, signature.strength if signature else 0
    if existing := _set_up_alike(workspace, asked):
        return existing
    # The slow work comes before the lock, which a revocation or a block also needs.
    fingerprint, labels = _describe(model, rate, progress) if model else ("unknown", ())
    _check_labels(rules, labels)
    add_signature = None
    if signature:
        add_signature = prepare_signature(workspace, signature, model, progress or Progress())
    with files.lock(workspace):
        if existing := _set_up_alike(workspace, asked):
            return existing
        rates = {key.id: rate for key in first_keys(workspace)}
        policy = Policy(mode=mode, rates=rates, rules=rules, model=fingerprint, labels=labels)
        if add_signature:
            policy = add_signature(policy)
        files.write_policy(workspace, policy)
    return policy


def _set_up_alike(workspace: Workspace, asked: tuple[str, float, Rules, float]) -> Policy | None:
    """Give None if there is no watermark yet, and refuse one that was not asked for."""
    policy = files.find_policy(workspace)
    if policy is None:
        return None
    # A script that sets up each replica alike finds the first one's work in the database.
    if workspace.ledger_url and (policy.mode, policy.rate, policy.rules, policy.strength) == asked:
        return policy
    raise InputError(
        f"{workspace.root} has a watermark already. Change its rules with `audit watermark set`, "
        "and its key or rate with `audit watermark rotate`."
    )


def set_signature(
    workspace: Workspace,
    signature: SignatureSettings,
    model: ModelSettings | None,
    progress: Progress,
) -> Policy:
    """Outside the lock until its last step, as the kill switch must not wait for a model."""
    edit = prepare_signature(workspace, signature, model, progress)
    return change(workspace, edit)


def change(workspace: Workspace, edit: Callable[[Policy], Policy]) -> Policy:
    files.read_policy(workspace)
    with files.lock(workspace):
        policy = edit(files.read_policy(workspace))
        _check_labels(policy.rules, policy.labels)
        files.write_policy(workspace, policy)
    return policy


def check_limits(workspace: Workspace, policy: Policy, limits: Limits) -> None:
    """Refuse limits that mean nothing for the scores that the workspace signs."""
    if spec := read_semantic(workspace, policy):
        files.check_limits_fit(limits, spec.scale.name)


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
        if rate is None:
            return replace(policy, rates=policy.rates | {key.id: policy.rate})
        max_changed = None if policy.max_changed is None else rate
        return replace(policy, rates=policy.rates | {key.id: rate}, max_changed=max_changed)

    return change(workspace, add_key)


def _describe(
    model: ModelSettings, rate: float, progress: Progress | None
) -> tuple[str, Sequence[str]]:
    from nlpaudit.model.loader import load_model
    from nlpaudit.tasks.answer_kind import Capability

    loaded = load_model(model, None, progress or Progress()).model
    if rate and not loaded.task.can(Capability.MARKS):
        raise InputError(
            f"{model.name} has a {loaded.task.head.name} head, so there is no one label for "
            "a mark to change. Run `audit protect`, which signs its scores in place of marks."
        )
    return loaded.fingerprint, loaded.task.labels


def _check_labels(rules: Rules, labels: Sequence[str]) -> None:
    """A misspelt label would forbid nothing, silently."""
    known = {ANY, *(label.casefold() for label in (*labels, *entity_types(labels)))}
    for label in (label for pair in rules.forbidden for label in pair):
        if labels and label.casefold() not in known:
            raise InputError(f"--forbid names {label!r}. The labels are: {', '.join(labels)}.")
