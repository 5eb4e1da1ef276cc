"""The detector and its policy, as a workspace holds them: plain JSON, with no customer text."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from filelock import FileLock

from nlpaudit.errors import InputError
from nlpaudit.settings import ACTIONS, SCOPES, require_choice
from nlpaudit.storage.files import damage, digest, read_versioned, typed, write_json
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_detectors.detector import LAST_LAYER, LOGITS, Detector, Head
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.records import text_id

SCHEMA_VERSION = 1
DETECTOR = "detector.json"
DETECTOR_POLICY = "detector-policy.json"


@dataclass(frozen=True, kw_only=True)
class StoredDetector:
    detector: Detector
    model: str
    """The fingerprint of the only model whose outputs it can read."""
    task: str
    precision: str
    calibration: dict[str, Any]
    learnt: frozenset[str]
    """Salted digests of the real training queries."""
    salt: str

    def has_learnt(self, query: Query) -> bool:
        """The detector is kind to these queries, so they must never calibrate or test it."""
        return salted(query, self.salt) in self.learnt

    def check_model(self, fingerprint: str) -> None:
        if fingerprint != self.model:
            raise InputError(
                f"The detector was trained for another model or precision ({self.model[:12]}, "
                f"{self.precision}), and cannot read this one. Give that one, or run "
                "`audit train-detector` on this."
            )


@dataclass(frozen=True, kw_only=True)
class DetectorPolicy:
    __pydantic_config__ = {"arbitrary_types_allowed": True}  # noqa: RUF012

    on_flag: str = "log"
    scope: str = "query"
    allowed: frozenset[str] = frozenset()
    """Accounts that are neither watched nor acted on."""
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    revision: int = 0
    """Rises whenever the action is set, which ends a running server's own --on-flag."""
    key: Key = field(default_factory=Key.generate)
    """Decides the decoys. It is not the watermark's, so rotating that one changes no decoy."""

    def __post_init__(self) -> None:
        require_choice("--on-flag", self.on_flag, ACTIONS)
        require_choice("--scope", self.scope, SCOPES)
        if not 0.01 <= self.sensitivity.tolerance <= 0.9:
            raise InputError("--tolerance is a share from 0.01 to 0.9, such as 0.25.")
        if not 1e-30 <= self.sensitivity.false_alerts <= 0.05:
            raise InputError("--false-alerts is a chance from 1e-30 to 0.05, such as 0.0001.")


def salted(query: Query, salt: str) -> str:
    return digest([salt, text_id(query.texts)])[:12]


def has_detector(workspace: Workspace) -> bool:
    return (workspace.root / DETECTOR).exists()


def read_detector(workspace: Workspace) -> StoredDetector:
    path = workspace.root / DETECTOR
    if not path.exists():
        raise InputError(f"{workspace.root} has no detector. Run `audit train-detector`.")
    saved = read_versioned(path, "a detector", SCHEMA_VERSION)
    with damage(path, "Run `audit train-detector`."):
        features = tuple(saved["features"])
        membership, fluency = _head(saved["membership"]), _head(saved["fluency"])
        if membership.weights.shape != fluency.weights.shape:
            raise ValueError("its heads differ in size")
        if not features or set(features) - {LOGITS, LAST_LAYER}:
            raise ValueError("unknown features")
        return StoredDetector(
            detector=Detector(features, membership, fluency),
            calibration=dict(saved["calibration"]),
            learnt=frozenset(saved["learnt"].split()),
            **{name: str(saved[name]) for name in ("model", "task", "precision", "salt")},
        )


def write_detector(workspace: Workspace, stored: StoredDetector) -> None:
    """The policy comes first, so that a running guard never finds a detector without one."""
    change_detector_policy(workspace, lambda policy: policy)
    detector = stored.detector
    document = {"schema_version": SCHEMA_VERSION, **vars(stored), "features": detector.features}
    del document["detector"]
    document["learnt"] = " ".join(sorted(stored.learnt))
    for name, head in (("membership", detector.membership), ("fluency", detector.fluency)):
        document[name] = vars(head) | {"weights": head.weights.tolist()}
    write_json(workspace.file(DETECTOR), document)


def read_detector_policy(workspace: Workspace) -> DetectorPolicy:
    path = workspace.root / DETECTOR_POLICY
    saved = read_versioned(path, "a detector's policy", SCHEMA_VERSION)
    with damage(path):
        fields = {name: saved[name] for name in ("on_flag", "scope", "allowed", "revision")}
        fields["sensitivity"] = {name: saved[name] for name in ("tolerance", "false_alerts")}
        return typed(DetectorPolicy, fields | {"key": Key(bytes.fromhex(saved["key"]))})


def change_detector_policy(
    workspace: Workspace, edit: Callable[[DetectorPolicy], DetectorPolicy]
) -> DetectorPolicy:
    path = workspace.file(DETECTOR_POLICY)
    with FileLock(workspace.file("detector.lock")):
        policy = edit(read_detector_policy(workspace) if path.exists() else DetectorPolicy())
        document = {
            "schema_version": SCHEMA_VERSION,
            "on_flag": policy.on_flag,
            "scope": policy.scope,
            "allowed": sorted(policy.allowed),
            **asdict(policy.sensitivity),
            "revision": policy.revision,
            "key": policy.key.secret.hex(),
        }
        write_json(path, document)
    return policy


def _head(fields: dict[str, Any]) -> Head:
    *weights, bias, threshold = typed(
        list[float], [*fields["weights"], fields["bias"], fields["threshold"]]
    )
    if not math.isfinite(sum(weights) + bias + threshold):
        raise ValueError("a weight is not a number")
    return Head(np.array(weights), bias, threshold)
