"""This module makes an owner's changes to a watermark: `init`, `set`, `rotate`, `on`, `off`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.tagging.entities import entity_types
from nlpaudit.watermark import files
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.setup import (
    PreparedSignature,
    SignatureSettings,
    first_policy,
    install,
    waiting_keys,
)
from nlpaudit.watermark.signature.files import read_semantic
from nlpaudit.watermark.signature.terms import SigningTerms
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
    """Set up a workspace's first watermark.

    The key comes from the environment or from an interrupted run. If there is none, one is made.
    """
    strength = signature.strength if signature else 0.0
    files.check_rate(rate, may_be_zero=strength > 0)
    wanted = mode, rate, rules, strength
    if existing := _existing_policy(workspace, wanted):
        return existing
    fingerprint = "unknown"
    labels: Sequence[str] = ()
    if model:
        fingerprint, labels = _fingerprint_and_labels(model, rate, progress)
    _check_labels(rules, labels)
    prepared = None
    key = None
    if signature and strength:
        # The cost is measured under the key that will sign. A new one is stored only afterwards.
        waiting = waiting_keys(workspace)
        key = waiting[-1] if waiting else Key.generate()
        terms = SigningTerms(strength, rules=rules, key=key)
        prepared = _fit_signature(workspace, signature, model, terms, progress or Progress())
    with files.lock(workspace):
        if existing := _existing_policy(workspace, wanted):
            return existing
        policy = replace(
            first_policy(workspace, rate, key),
            mode=mode,
            rules=rules,
            model=fingerprint,
            labels=labels,
            strength=strength,
        )
        return install(workspace, policy, prepared)


def _existing_policy(
    workspace: Workspace, wanted: tuple[str, float, Rules, float]
) -> Policy | None:
    """Return the policy if another replica has set up the same one, or None if there is none.

    `wanted` holds the mode, rate, rules and strength. Any other existing watermark is refused.
    """
    policy = files.find_policy(workspace)
    if policy is None:
        return None
    # Every replica may run the same `init`. All but the first find its policy in the database.
    if workspace.ledger_url and (policy.mode, policy.rate, policy.rules, policy.strength) == wanted:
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
    """Set the signature's strength. Fit it first if there is none, or if there is data to use."""
    policy = files.read_policy(workspace)
    has_signature = read_semantic(workspace, policy) is not None
    if has_signature and signature.corpus:
        raise InputError("The signature's probes are fixed already. Leave out --corpus.")
    can_refit = model is not None and signature.data is not None
    prepared = None
    if signature.strength and (can_refit or not has_signature):
        terms = SigningTerms.of(workspace, policy, signature.strength)
        prepared = _fit_signature(workspace, signature, model, terms, progress)

    def set_strength(latest: Policy) -> Policy:
        return replace(latest, strength=signature.strength)

    return change(workspace, set_strength, prepared)


def _fit_signature(
    workspace: Workspace,
    signature: SignatureSettings,
    model: ModelSettings | None,
    terms: SigningTerms,
    progress: Progress,
) -> PreparedSignature:
    if model is None:
        raise InputError("The signature is fitted to the model's answers. Name the MODEL.")
    # It loads torch, which the kill switch and the other commands here do without.
    from nlpaudit.watermark.preparation import load_and_prepare

    return load_and_prepare(workspace, signature, model, terms, progress, refit=True)


def change(
    workspace: Workspace,
    edit: Callable[[Policy], Policy],
    prepared: PreparedSignature | None = None,
) -> Policy:
    """Edit the policy under the lock, and install it along with any prepared signature."""
    # This refuses a folder that has no watermark before the lock makes a file in it.
    files.read_policy(workspace)
    with files.lock(workspace):
        policy = edit(files.read_policy(workspace))
        _check_labels(policy.rules, policy.labels)
        return install(workspace, policy, prepared)


def check_limits(workspace: Workspace, policy: Policy, limits: Limits) -> None:
    """Refuse limits that mean nothing for the scores that the workspace signs."""
    if spec := read_semantic(workspace, policy):
        files.check_limits_fit(limits, spec.scale.name)


def rotate(workspace: Workspace, rate: float | None = None) -> Policy:
    """Add a key, which makes all new marks. The old keys stay, to replay the marks they made."""

    def add_key(policy: Policy) -> Policy:
        new_rate = policy.rate if rate is None else rate
        files.check_rate(new_rate, may_be_zero=True)
        key = _next_key(workspace, policy)
        max_changed = policy.max_changed
        if rate is not None and max_changed is not None:
            max_changed = rate
        return replace(policy, rates=policy.rates | {key.id: new_rate}, max_changed=max_changed)

    return change(workspace, add_key)


def _next_key(workspace: Workspace, policy: Policy) -> Key:
    """Return an unused key from the environment, or else add a new one to the key file."""
    # This raises if one of the policy's keys is lost.
    files.policy_keys(workspace, policy)
    file_keys = files.file_keys(workspace)
    for key in files.environment_keys():
        if key.id not in policy.rates:
            return key
    if not file_keys:
        raise InputError(
            f"The keys are in {files.KEY_VARIABLE}. Append a comma and a new one there "
            "(`openssl rand -hex 32`) for every server, then run this again."
        )
    new_key = Key.generate()
    files.write_keys(workspace, [*file_keys, new_key])
    return new_key


def _fingerprint_and_labels(
    model: ModelSettings, rate: float, progress: Progress | None
) -> tuple[str, Sequence[str]]:
    """Load the model to identify it. If `rate` asks for marks, check that it can take them."""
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
    """Refuse a rule that names a label which the model lacks, as it would forbid nothing."""
    if not labels:
        return
    valid_names = {label.casefold() for label in (*labels, *entity_types(labels))}
    valid_names.add(ANY)
    for pair in rules.forbidden:
        for label in pair:
            if label.casefold() not in valid_names:
                raise InputError(f"--forbid names {label!r}. The labels are: {', '.join(labels)}.")
