"""`--signature` on `init`, `set` and `plan`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.setup import SignatureSettings as SignatureSettings
from nlpaudit.watermark.setup import install, keep_cost
from nlpaudit.watermark.signature.files import read_semantic

if TYPE_CHECKING:
    from nlpaudit.watermark.signature_trial import SignatureTrial


def prepare_signature(
    workspace: Workspace,
    settings: SignatureSettings,
    model: ModelSettings | None,
    progress: Progress,
) -> Callable[[Policy], Policy]:
    """Do the slow work, and give the change that it makes to the policy."""
    known = read_semantic(workspace, files.find_policy(workspace))
    if known and settings.corpus:
        raise InputError("The signature's probes are fixed already. Leave out --corpus.")
    if not settings.strength or (known and not (model and settings.data)):
        return lambda policy: replace(policy, strength=settings.strength)
    if model is None:
        raise InputError("The signature is fitted to the model's answers. Name the MODEL.")
    trial = open_trial(workspace, settings, model, progress)
    signature = trial.signature()

    def edit(policy: Policy) -> Policy:
        policy = install(workspace, replace(policy, strength=settings.strength), signature)
        if settings.data:
            keep_cost(workspace, policy, trial.cost(policy))
        return policy

    return edit


def open_trial(
    workspace: Workspace, settings: SignatureSettings, model: ModelSettings, progress: Progress
) -> "SignatureTrial":
    from nlpaudit.watermark.signature_trial import SignatureTrial

    return SignatureTrial(
        workspace, model, settings.data, settings.corpus, settings.student, progress
    )
