"""Refuses to start a server whose defences would not fit its model."""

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
from nlpaudit.watermark.marker import Setup


def check_present(space: Workspace, settings: ServeSettings) -> None:
    """Before the model loads, which can take a minute."""
    check_parts(space.root)
    if settings.on_flag in ("reject", "decoy") and not has_detector(space):
        raise InputError(f"--on-flag {settings.on_flag} needs a detector: `audit train-detector`.")
    if settings.require_defences and not (has_detector(space) and find_policy(space)):
        lacks = "watermark" if has_detector(space) else "detector"
        raise InputError(
            f"--require-defences was given, and the workspace has no {lacks}. Check --workspace, "
            "its mount and --ledger, or run `audit protect`."
        )


def known_as(model: NetworkModel, known: References, progress: Progress) -> str:
    """Its fingerprint, or that of the same model at the precision that was set up."""
    if model.fingerprint in known or not known:
        return model.fingerprint
    outputs = model.run(reference_queries(model.task))
    for fingerprint, reference in reversed(known.items()):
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
    guard: Guard, model: NetworkModel, fingerprint: str, name: str, proxy: bool, progress: Progress
) -> None:
    space, task, policy = guard.workspace, model.task, find_policy(guard.workspace)
    if has_detector(space):
        stored = read_detector(space, fingerprint)
        if proxy and not stored.without_model:
            raise InputError(
                "The detector needs the model's last layer, which an upstream does not give. Run "
                "`audit protect --text-only`."
            )
        if not (stored.without_model and stored.task == task.name):
            stored.check_model(fingerprint)
        if stored.detector.width and stored.model != fingerprint and not proxy:
            progress.caution(
                "The detector came from another version or precision of this model, and can go "
                "only by the text here, which is weaker. Run `audit protect` on this one."
            )
    if policy and policy.strength:
        signer = Setup.load(space, fingerprint).signer
        if signer and not signer.fits(model, fingerprint):
            raise InputError(
                "The score signature was made for another model or other labels. Run "
                "`audit protect` on this model, or `audit watermark set --signature 0`."
            )
    if (guard.defences["detector"] == "decoy" and not task.can(Capability.MARKS)) or (
        policy and policy.mode == "on" and policy.rate and not task.can(Capability.MARKS)
    ):
        raise InputError(
            f"{name} has a {task.head.name} head, so marks and decoys have no label to change. Run "
            "`audit watermark off`, or `audit watermark rotate --rate 0`, and use --on-flag log or "
            "reject."
        )
