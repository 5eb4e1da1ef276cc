"""Adds the score signature to a workspace's watermark."""

from dataclasses import asdict, dataclass, replace

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.report.watermark import SignatureCost
from nlpaudit.settings import DataSettings, ModelSettings, PathLike
from nlpaudit.storage import watermark_files as files
from nlpaudit.storage.watermark_files import Policy
from nlpaudit.storage.workspace import Workspace

_COST_REPORT = "signature-cost"


@dataclass(frozen=True)
class SignatureSettings:
    strength: float
    corpus: PathLike | None = None
    data: DataSettings | None = None
    """Real queries, on which to measure its cost."""

    def __post_init__(self) -> None:
        files.check_strength(self.strength)


def with_signature(
    workspace: Workspace,
    policy: Policy,
    settings: SignatureSettings,
    model: ModelSettings | None,
    progress: Progress,
) -> Policy:
    """The design is made once and for good, or earlier copies could no longer be tested."""
    from nlpaudit.extraction.signing import completed, draft
    from nlpaudit.model.inputs import open_inputs
    from nlpaudit.workflows.watermark.signing import measure_cost

    policy, design = replace(policy, strength=settings.strength), files.read_design(workspace)
    if design and settings.corpus:
        raise InputError("The signature's words are fixed already. Leave out --corpus.")
    if not policy.strength or (design and not (model and settings.data)):
        return policy
    if model is None:
        raise InputError("The signature needs the model's vocabulary and answers. Name the MODEL.")
    inputs = open_inputs(model, settings.data, progress)
    owner = inputs.loaded.model
    if design is None:
        design = draft(owner, settings.corpus, progress)
        with progress.stage("Answering the signature's probes", len(design.probes)) as advance:
            design = completed(design, lambda probes: owner(probes, advance))
    if settings.data:
        signer = design, files.policy_keys(workspace, policy)[-1], policy.strength
        cost = measure_cost(owner, (settings.data, inputs.examples), signer, progress)
        keep_cost(workspace, cost)
    files.write_design(workspace, design)
    return policy


def keep_cost(workspace: Workspace, cost: SignatureCost) -> None:
    workspace.save_report(_COST_REPORT, {"schema_version": 1, "cost": asdict(cost)})


def kept_cost(workspace: Workspace, strength: float) -> SignatureCost | None:
    kept = workspace.saved_report(_COST_REPORT).get("cost")
    return SignatureCost(**kept) if kept and kept["strength"] == strength else None
