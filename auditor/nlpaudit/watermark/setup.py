"""Writes a watermark into a workspace. The caller holds its lock, and then writes the policy."""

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

_COST_REPORT = "signature-cost"


@dataclass(frozen=True)
class SignatureSettings:
    strength: float
    corpus: PathLike | None = None
    data: DataSettings | None = None
    """Real queries, on which to choose and measure its cost."""
    student: str | None = None

    def __post_init__(self) -> None:
        files.check_strength(self.strength)


def first_keys(workspace: Workspace) -> list[Key]:
    """Those that the environment or an interrupted set-up has, or a new one. Makes the ledger."""
    keys = files.environment_keys() or files.file_keys(workspace)
    if (local := workspace.file(files.LEDGER)).exists() and not keys:
        raise InputError(
            f"{local} exists and its key does not. Restore {files.KEYS} or set "
            f"{files.KEY_VARIABLE}, or move the ledger away to start afresh."
        )
    if not keys:
        keys = [Key.generate()]
        files.write_keys(workspace, keys)
    Ledger(workspace.database(files.LEDGER)).database.create()
    if workspace.ledger_url:
        workspace.remember_ledger()
    return keys


def install(workspace: Workspace, policy: Policy, signature: SemanticSignature) -> Policy:
    """Let the key in use sign with it. An earlier signature's spec and keys stay."""
    stored = signature_files.stored_semantic(workspace, policy)
    if stored and stored.digest not in [spec.digest for spec in signature.spec.with_earlier]:
        raise InputError("Another command has set a signature up meanwhile. Run this one again.")
    files.policy_keys(workspace, policy)
    signature_files.write_signature(workspace, signature)
    # A spec that no policy names is from before a loss, and any key may have signed with it.
    first_place = 1 if stored else len(policy.rates)
    return replace(policy, semantic_from=policy.semantic_from or first_place)


def keep_cost(workspace: Workspace, policy: Policy, cost: SignatureCost) -> None:
    saved = {"schema_version": 1, "cost": asdict(cost), "limits": _limits_in_force(policy)}
    workspace.save_report(_COST_REPORT, saved)


def kept_cost(workspace: Workspace, policy: Policy) -> SignatureCost | None:
    """Give the cost as last measured, unless the policy now signs in another way."""
    saved = workspace.saved_report(_COST_REPORT)
    kept = saved.get("cost")
    has_same_limits = saved.get("limits") == _limits_in_force(policy)
    if kept and kept["strength"] == policy.strength and has_same_limits:
        return SignatureCost(**kept)
    return None


def _limits_in_force(policy: Policy) -> list[float] | None:
    return [policy.limits.max_move, *policy.limits.thresholds] if policy.semantic_from else None
