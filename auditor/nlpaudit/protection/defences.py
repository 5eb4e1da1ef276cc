"""These functions prepare the defences of `audit protect` in memory, and then switch them on."""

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
    """These are the limits on what the defences may cost an honest customer."""

    max_changed: float
    """Marks may change this share of an account's labels."""
    max_shift: float
    """The signature may move scores this far on average. It is 0 if there is no signature."""
    limits: Limits

    @classmethod
    def of(cls, settings: ProtectSettings, policy: Policy | None, model: Model) -> "Budget":
        """Take each limit from the flags, or else from the workspace, or else the default."""
        signs = can_sign(model)
        takes_marks = model.task.can(Capability.MARKS)
        if not (signs or takes_marks):
            raise InputError(
                "A tagger's signature moves scores between each entity and the tag O, and this "
                "model has no such tag. Name it O in config.json."
            )
        if settings.max_changed is not None:
            max_changed = settings.max_changed
        elif settings.rate is not None:
            max_changed = settings.rate
        elif policy:
            max_changed = policy.rate
        else:
            max_changed = 0.0 if signs else MARK_RATE
        if max_changed and not takes_marks:
            if settings.max_changed is None:
                head = model.task.head.name
                raise InputError(f"A {head} head takes no marks. Set their rate to 0.")
            max_changed = 0.0
        if not (signs or max_changed):
            raise InputError(
                "This model's only watermark is marks, which change answers. Give --max-changed a "
                f"share above 0, such as {MARK_RATE}."
            )
        if not signs:
            max_shift = 0.0
        elif settings.max_shift:
            max_shift = settings.max_shift
        elif policy and policy.strength:
            max_shift = policy.strength
        else:
            max_shift = MAX_SHIFT
        limits = policy.limits if policy else Limits()
        limits = files.changed_limits(limits, settings.max_move, settings.keep_thresholds)
        files.check_limits_fit(limits, model.task.head.scale)
        return cls(max_changed, max_shift, limits)


def train_detector_if_needed(
    workspace: Workspace,
    subject: ModelSettings,
    inputs: Inputs,
    source: DataSettings,
    settings: ProtectSettings,
    stand_in: Model,
    notices: Notices,
) -> Trained | None:
    """Train a detector in memory. Return None if the workspace's will do, or if none can be had."""
    if detector_files.has_detector(workspace):
        stored = detector_files.read_detector(workspace)
        is_current = stored.model == inputs.loaded.model.fingerprint and stored.detector.lexicon
        suits_serving = stored.without_model or not settings.text_only
        if not settings.detector or (is_current and suits_serving):
            return None
    reason = "--no-detector was given."
    if settings.detector:
        try:
            training = DetectorSettings(corpus=settings.corpus)
            trained = train(
                subject, inputs, source, training, workspace, Notices(notices), stand_in
            )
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
    workspace: Workspace,
    model: Model,
    budget: Budget,
    detector: Trained | None,
    prepared: setup.PreparedSignature | None,
    shadow: bool,
) -> Policy:
    """Write the defences, with the policy last. The keys, the rules and the ledger stay."""

    def write_other_defences() -> None:
        if detector:
            detector.install(workspace)
            detector.save_report(workspace, "train")
        keep_reference(workspace, model)

    with files.lock(workspace):
        policy = files.find_policy(workspace) or setup.first_policy(workspace, rate=0.0)
        newest_key = list(policy.rates)[-1]
        mode = policy.mode
        # Shadow mode serves true answers too, but the kill switch also stops decoys.
        if shadow and mode != "off":
            mode = "shadow"
        policy = replace(
            policy,
            mode=mode,
            rates=policy.rates | {newest_key: budget.max_changed},
            model=model.fingerprint,
            labels=model.task.labels,
            strength=budget.max_shift,
            limits=budget.limits,
            max_changed=budget.max_changed,
        )
        return setup.install(workspace, policy, prepared, write_other_defences)
