"""This module reads and writes the detector and its policy. Neither holds customer text."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlpaudit.detector.file_formats import DetectorFile, DetectorJson, NormsJson, PolicyFile
from nlpaudit.detector.policy_flags import PolicyFlags
from nlpaudit.errors import InputError
from nlpaudit.storage.files import (
    PREVIOUS,
    Format,
    digest,
    keep_previous,
    reporting_damage,
    validated,
    write_json,
)
from nlpaudit.storage.upgrades.detector import upgrade_detector, upgrade_detector_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_detectors.detector import Detector
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_detectors.watching import Norms
from nlpaudit_watermark.evidence.records import text_id
from nlpaudit_watermark.keys import Key

_DETECTOR_FORMAT = Format("a detector", 3, upgrade_detector, fix="Run `audit train-detector`.")
_POLICY_FORMAT = Format("a detector's policy", 1, upgrade_detector_policy)
DETECTOR = "detector.json"
DETECTOR_POLICY = "detector-policy.json"


@dataclass(frozen=True, kw_only=True)
class StoredDetector:
    """This is a trained detector, with all that the workspace stores beside it."""

    detector: Detector
    by_text: Detector | None = None
    """This one reads only words. It stands in where the model's outputs are not at hand."""
    norms: Norms | None = None
    """These describe the owner's usual traffic. Without them, no account goes on watch."""
    model: str
    """This is the fingerprint of the only model whose outputs it can read."""
    task: str
    precision: str
    calibration: dict[str, Any]
    learnt: frozenset[str]
    """These are salted digests of the real training queries."""
    salt: str

    def has_learnt(self, query: Query) -> bool:
        """Say whether the detector was trained on this query.

        Such a query looks more honest to it than a new one, so it must never calibrate or test it.
        """
        return salted(query, self.salt) in self.learnt

    @property
    def without_model(self) -> Detector | None:
        """This is the detector that needs none of the model's outputs, if there is one."""
        return self.by_text if self.detector.width else self.detector

    def check_model(self, fingerprint: str) -> None:
        """Refuse a model whose outputs the detector cannot read. One on words alone suits any."""
        if fingerprint != self.model and self.detector.width:
            raise InputError(
                f"The detector was trained for another model or precision ({self.model[:12]}, "
                f"{self.precision}), and cannot read this one. Give that one, or run "
                "`audit train-detector` on this."
            )


@dataclass(frozen=True, kw_only=True)
class DetectorPolicy:
    """The owner's policy says what is done about flags, and to whom."""

    on_flag: str = "log"
    scope: str = "query"
    allowed: frozenset[str] = frozenset()
    """These accounts are neither watched nor acted on."""
    accepted: frozenset[str] = frozenset()
    """The owner has judged these accounts honest. They go on no watch, but can raise an alert."""
    act_on_watch: bool = False
    samples: int = 0
    """This many of each account's unfamiliar queries are kept."""
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    revision: int = 0
    """This rises whenever the action is set, which ends a running server's own --on-flag."""
    key: Key = field(default_factory=Key.generate)
    """This decides the decoys. It is not the watermark's key, so rotating that changes no decoy."""

    def __post_init__(self) -> None:
        # This raises if any value is one that its flag would refuse.
        PolicyFlags(
            on_flag=self.on_flag,
            scope=self.scope,
            tolerance=self.sensitivity.tolerance,
            false_alerts=self.sensitivity.false_alerts,
            samples=self.samples,
        )


def salted(query: Query, salt: str) -> str:
    """Return a short digest that recognises a query without revealing its text."""
    return digest([salt, text_id(query.texts)])[:12]


def has_detector(workspace: Workspace) -> bool:
    return (workspace.root / DETECTOR).exists()


def read_detector(workspace: Workspace, model: str | None = None) -> StoredDetector:
    """Read the newest detector, or the one before it if only that one is `model`'s."""
    if not has_detector(workspace):
        raise InputError(f"{workspace.root} has no detector. Run `audit train-detector`.")
    newest = _read(workspace.root / DETECTOR)
    previous_path = workspace.root / (PREVIOUS + DETECTOR)
    if model not in (None, newest.model) and previous_path.exists():
        previous = _read(previous_path)
        if previous.model == model:
            return previous
    return newest


def _read(path: Path) -> StoredDetector:
    document = _DETECTOR_FORMAT.read(path)
    with reporting_damage(path, _DETECTOR_FORMAT.fix):
        saved = validated(DetectorFile, document)
        return StoredDetector(
            detector=saved.to_detector(saved.lexicon),
            by_text=saved.by_text.to_detector(saved.lexicon) if saved.by_text else None,
            norms=saved.norms.to_norms() if saved.norms else None,
            model=saved.model,
            task=saved.task,
            precision=saved.precision,
            calibration=saved.calibration,
            learnt=frozenset(saved.learnt.split()),
            salt=saved.salt,
        )


def write_detector(workspace: Workspace, stored: StoredDetector) -> None:
    """Store a detector, and a default policy if the workspace has none."""
    # The policy comes first, so that a running guard never finds a detector without one.
    change_detector_policy(workspace, lambda policy: policy)
    saved = DetectorFile(
        **dict(DetectorJson.of(stored.detector)),
        schema_version=_DETECTOR_FORMAT.version,
        by_text=DetectorJson.of(stored.by_text) if stored.by_text else None,
        norms=NormsJson.of(stored.norms) if stored.norms else None,
        lexicon=stored.detector.lexicon,
        model=stored.model,
        task=stored.task,
        precision=stored.precision,
        calibration=stored.calibration,
        learnt=" ".join(sorted(stored.learnt)),
        salt=stored.salt,
    )
    with workspace.changing():
        keep_previous(workspace.file(DETECTOR), stored.model)
        write_json(workspace.file(DETECTOR), saved.model_dump())


def read_detector_policy(workspace: Workspace) -> DetectorPolicy:
    path = workspace.root / DETECTOR_POLICY
    document = _POLICY_FORMAT.read(path)
    with reporting_damage(path):
        saved = validated(PolicyFile, document)
        return DetectorPolicy(
            on_flag=saved.on_flag,
            scope=saved.scope,
            allowed=frozenset(saved.allowed),
            accepted=frozenset(saved.accepted),
            act_on_watch=saved.act_on_watch,
            samples=saved.samples,
            sensitivity=Sensitivity(saved.tolerance, saved.false_alerts),
            revision=saved.revision,
            key=Key(bytes.fromhex(saved.key)),
        )


def change_detector_policy(
    workspace: Workspace, edit: Callable[[DetectorPolicy], DetectorPolicy]
) -> DetectorPolicy:
    """Edit the stored policy, or the default one, under the workspace's lock. Return the result."""
    path = workspace.file(DETECTOR_POLICY)
    with workspace.changing():
        policy = edit(read_detector_policy(workspace) if path.exists() else DetectorPolicy())
        saved = PolicyFile(
            schema_version=_POLICY_FORMAT.version,
            on_flag=policy.on_flag,
            scope=policy.scope,
            allowed=sorted(policy.allowed),
            accepted=sorted(policy.accepted),
            act_on_watch=policy.act_on_watch,
            samples=policy.samples,
            tolerance=policy.sensitivity.tolerance,
            false_alerts=policy.sensitivity.false_alerts,
            revision=policy.revision,
            key=policy.key.secret.hex(),
        )
        write_json(path, saved.model_dump())
    return policy
