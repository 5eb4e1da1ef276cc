"""This is the second step of setting a watermark up: write it into the workspace.

`preparation` does the slow work first. The caller then takes `files.lock`, reads the policy again,
changes it, and calls `install`. So the kill switch, which needs that lock, never waits for a model.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from nlpaudit.errors import InputError
from nlpaudit.settings import DataSettings, PathLike
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.result import SignatureCost
from nlpaudit.watermark.signature import files as signature_files
from nlpaudit.watermark.signature.files import SemanticSignature
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits

_COST_REPORT = "signature-cost"


@dataclass(frozen=True)
class SignatureSettings:
    """These are `--signature` and the flags that go with it, on `init`, `set` and `plan`."""

    strength: float
    corpus: PathLike | None = None
    data: DataSettings | None = None
    """The signature is fitted to these real queries, and its cost is measured on them."""
    student: str | None = None

    def __post_init__(self) -> None:
        files.check_strength(self.strength)


@dataclass(frozen=True)
class PreparedSignature:
    """This is a signature in memory, with its cost if that was measured."""

    signature: SemanticSignature
    cost: SignatureCost | None = None
    cost_limits: Limits | None = None
    """The cost was measured under these limits."""


def waiting_keys(workspace: Workspace) -> list[Key]:
    """Return the keys for a first policy: those in the environment, or an interrupted run's."""
    return files.environment_keys() or files.file_keys(workspace)


def first_policy(workspace: Workspace, rate: float, new_key: Key | None = None) -> Policy:
    """Make the ledger, and return a policy that marks at this rate. The caller holds `files.lock`.

    If no key is waiting, it stores `new_key`, or else makes one.
    """
    keys = waiting_keys(workspace)
    local = workspace.file(files.LEDGER)
    if local.exists() and not keys:
        raise InputError(
            f"{local} exists and its key does not. Restore {files.KEYS} or set "
            f"{files.KEY_VARIABLE}, or move the ledger away to start afresh."
        )
    if not keys:
        keys = [new_key or Key.generate()]
        files.write_keys(workspace, keys)
    Ledger(workspace.database(files.LEDGER)).database.create()
    if workspace.ledger_url:
        workspace.remember_ledger()
    return Policy(mode="on", rates={key.id: rate for key in keys}, rules=Rules())


def install(
    workspace: Workspace,
    policy: Policy,
    prepared: PreparedSignature | None = None,
    write_other_defences: Callable[[], None] | None = None,
) -> Policy:
    """Write the signature, and then the policy, which running guards follow.

    The caller holds `files.lock`. `write_other_defences` is called between the two writes, once
    nothing can be refused any more.
    """
    if prepared:
        policy = _write_signature(workspace, policy, prepared.signature)
    if write_other_defences:
        write_other_defences()
    files.write_policy(workspace, policy)
    if prepared:
        keep_cost(workspace, policy, prepared)
    return policy


def _write_signature(workspace: Workspace, policy: Policy, signature: SemanticSignature) -> Policy:
    """Store the signature, and return a policy under which the key in use signs with it.

    The spec and the keys of an earlier signature stay, so that earlier copies can still be tested.
    """
    stored = signature_files.stored_semantic(workspace, policy)
    if stored and stored.digest not in [spec.digest for spec in signature.spec.with_earlier]:
        raise InputError("Another command has set a signature up meanwhile. Run this one again.")
    # This raises if a key is lost, before anything is written.
    files.policy_keys(workspace, policy)
    signature_files.write_signature(workspace, signature)
    # A spec that no policy names is from before a loss, and any key may have signed with it.
    first_place = 1 if stored else len(policy.rates)
    return replace(policy, semantic_from=policy.semantic_from or first_place)


def keep_cost(workspace: Workspace, policy: Policy, prepared: PreparedSignature) -> None:
    """Save the cost for `audit watermark status`, if it was measured as this policy signs."""
    cost = prepared.cost
    if cost is None or cost.strength != policy.strength or prepared.cost_limits != policy.limits:
        return
    saved = {"schema_version": 1, "cost": asdict(cost), "limits": _limits_in_force(policy)}
    workspace.save_report(_COST_REPORT, saved)


def kept_cost(workspace: Workspace, policy: Policy) -> SignatureCost | None:
    """Return the cost as it was last measured, unless the policy now signs in another way."""
    saved = workspace.saved_report(_COST_REPORT)
    cost = saved.get("cost")
    has_same_limits = saved.get("limits") == _limits_in_force(policy)
    if cost and cost["strength"] == policy.strength and has_same_limits:
        return SignatureCost(**cost)
    return None


def _limits_in_force(policy: Policy) -> list[float] | None:
    if not policy.semantic_from:
        return None
    return [policy.limits.max_move, *policy.limits.thresholds]
