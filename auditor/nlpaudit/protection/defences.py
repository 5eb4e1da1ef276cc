"""Prepares the defences of `audit protect` in memory, and switches them on in one last step."""

from dataclasses import dataclass, replace

from nlpaudit.detector import files as detector_files
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.detector.training.fitting import Trained, train
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.inputs import Inputs
from nlpaudit.model.likeness import keep_reference
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Notices
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.settings import MARK_RATE, MAX_SHIFT, DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.watermark import files, setup
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.signature.making import can_sign
from nlpaudit_watermark.signature.limits import Limits


@dataclass(frozen=True)
class Budget:
    """What customers may be made to pay."""

    max_changed: float
    """The share of an account's labels. Marks spend it."""
    max_shift: float
    limits: Limits

    @classmethod
    def of(cls, asked: ProtectSettings, policy: Policy | None, model: Model) -> "Budget":
        """Take each limit from the flags, or else from the workspace, or else the default."""
        signs = can_sign(model)
        takes_marks = model.task.can(Capability.MARKS)
        if not (signs or takes_marks):
            raise InputError(
                "A tagger's signature moves scores between each entity and the tag O, and this "
                "model has no such tag. Name it O in config.json."
            )
        choices = asked.max_changed, asked.rate, policy.rate if policy else None
        default = 0.0 if signs else MARK_RATE
        max_changed = next((choice for choice in choices if choice is not None), default)
        if max_changed and not takes_marks:
            if asked.max_changed is None:
                head = model.task.head.name
                raise InputError(f"A {head} head takes no marks. Set their rate to 0.")
            max_changed = 0.0
        if not (signs or max_changed):
            raise InputError(
                "This model's only watermark is marks, which change answers. Give --max-changed a "
                f"share above 0, such as {MARK_RATE}."
            )
        max_shift = asked.max_shift or (policy and policy.strength) or MAX_SHIFT
        limits = policy.limits if policy else Limits()
        limits = files.changed_limits(limits, asked.max_move, asked.keep_thresholds)
        files.check_limits_fit(limits, model.task.head.scale)
        return cls(max_changed, max_shift if signs else 0.0, limits)


def train_detector_if_needed(
    space: Workspace,
    subject: ModelSettings,
    inputs: Inputs,
    source: DataSettings,
    settings: ProtectSettings,
    stand_in: Model,
    notices: Notices,
) -> Trained | None:
    """Give None if the workspace's own detector will do, or if none can be trained."""
    if detector_files.has_detector(space):
        stored = detector_files.read_detector(space)
        is_current = stored.model == inputs.loaded.model.fingerprint and stored.detector.lexicon
        can_read = stored.without_model or not settings.text_only
        if not settings.detector or (is_current and can_read):
            return None
    reason = "--no-detector was given."
    if settings.detector:
        try:
            asked = DetectorSettings(corpus=settings.corpus)
            trained = train(subject, inputs, source, asked, space, Notices(notices), stand_in)
            notices.notice(f"Trained a detector. {trained.report.headline}")
            return trained
        except (TooLittleDataError, InputError) as error:
            reason = str(error)
    notices.caution(
        "No detector was trained. Without one no account raises an alert, and the signature "
        f"cannot trace a thief who keeps only the labels. {reason}"
    )
    return None


def switch_on(
    space: Workspace,
    model: Model,
    budget: Budget,
    detector: Trained | None,
    prepared: setup.PreparedSignature | None,
    shadow: bool,
) -> Policy:
    """Write the defences, with the policy last. The keys, the rules and the ledger stay."""

    def write_other_defences() -> None:
        if detector:
            detector.install(space)
            detector.save_report(space, "train")
        keep_reference(space, model)

    with files.lock(space):
        policy = files.find_policy(space) or setup.first_policy(space, rate=0.0)
        newest_key = list(policy.rates)[-1]
        policy = replace(
            policy,
            # Shadow mode serves true answers too, but the kill switch also stops decoys.
            mode="shadow" if shadow and policy.mode != "off" else policy.mode,
            rates=policy.rates | {newest_key: budget.max_changed},
            model=model.fingerprint,
            labels=model.task.labels,
            strength=budget.max_shift,
            limits=budget.limits,
            max_changed=budget.max_changed,
        )
        return setup.install(space, policy, prepared, write_other_defences)
