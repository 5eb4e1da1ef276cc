"""This module refuses to start a server whose defences are missing, or do not fit its model."""

from nlpaudit.detector.files import has_detector, read_detector
from nlpaudit.errors import InputError
from nlpaudit.guard import Guard
from nlpaudit.model.likeness import (
    References,
    has_same_weights,
    reference_queries,
    same_answers,
    same_layer,
)
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.storage.parts import check_parts
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.marker import LiveWatermark


def check_present(workspace: Workspace, settings: ServeSettings) -> None:
    """Check that the defences that the settings need exist, before the slow load of the model."""
    check_parts(workspace.root)
    if settings.on_flag in ("reject", "decoy") and not has_detector(workspace):
        raise InputError(f"--on-flag {settings.on_flag} needs a detector: `audit train-detector`.")
    if settings.require_defences and not (has_detector(workspace) and find_policy(workspace)):
        missing = "watermark" if has_detector(workspace) else "detector"
        raise InputError(
            f"--require-defences was given, and the workspace has no {missing}. Check --workspace, "
            "its mount and --ledger, or run `audit protect`."
        )


def fingerprint_for_defences(
    model: NetworkModel, references: References, progress: Progress
) -> str:
    """Give the fingerprint under which the workspace's defences know this model.

    That is the model's own, unless it answers as a protected model does, such as the same one at
    another precision. `references` holds each protected model's answers to a few fixed queries.
    """
    if model.fingerprint in references or not references:
        return model.fingerprint
    outputs = model.run(reference_queries(model.task))
    for fingerprint, reference in reversed(references.items()):
        if same_layer(reference, outputs) and same_answers(model.task, reference, outputs):
            _say_how_it_differs(model.fingerprint, fingerprint, progress)
            return fingerprint
    return model.fingerprint


def _say_how_it_differs(served: str, protected: str, progress: Progress) -> None:
    if has_same_weights(served, protected):
        progress.notice(
            f"This is the protected model ({protected[:12]}) at another precision. The defences "
            "hold, and `audit protect` need not be run."
        )
    else:
        progress.caution(
            f"This is not the protected model ({protected[:12]}): its files differ, as after "
            "retraining, and so may its labels. It is close enough for the defences to run, but "
            "what they trace and cost was measured on the other. Run `audit protect` on this one."
        )


def check_fit(
    guard: Guard,
    model: NetworkModel,
    fingerprint: str,
    model_name: str,
    is_proxy: bool,
    progress: Progress,
) -> None:
    """Check that the detector, the signature and the marks can all work with this model."""
    workspace = guard.workspace
    task = model.task
    policy = find_policy(workspace)
    if has_detector(workspace):
        _check_detector(workspace, task.name, fingerprint, is_proxy, progress)
    if policy and policy.strength:
        signer = LiveWatermark.load(workspace, fingerprint).signer
        if signer and not signer.fits(model, fingerprint):
            raise InputError(
                "The score signature was made for another model or other labels. Run "
                "`audit protect` on this model, or `audit watermark set --signature 0`."
            )
    sends_decoys = guard.defences["detector"] == "decoy"
    sends_marks = policy is not None and policy.mode == "on" and policy.rate > 0
    if (sends_decoys or sends_marks) and not task.can(Capability.MARKS):
        raise InputError(
            f"{model_name} has a {task.head.name} head, so marks and decoys have no label to "
            "change. Run `audit watermark off`, or `audit watermark rotate --rate 0`, and use "
            "--on-flag log or reject."
        )


def _check_detector(
    workspace: Workspace, task_name: str, fingerprint: str, is_proxy: bool, progress: Progress
) -> None:
    """Refuse a detector that cannot run on this model, and caution if it is weakened."""
    stored = read_detector(workspace, fingerprint)
    if is_proxy and not stored.without_model:
        raise InputError(
            "The detector needs the model's last layer, which an upstream does not give. Run "
            "`audit protect --text-only`."
        )
    can_go_by_text = stored.without_model and stored.task == task_name
    if not can_go_by_text:
        stored.check_model(fingerprint)
    if stored.detector.width and stored.model != fingerprint and not is_proxy:
        progress.caution(
            "The detector came from another version or precision of this model, and can go "
            "only by the text here, which is weaker. Run `audit protect` on this one."
        )
