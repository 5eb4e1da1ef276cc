"""The detector and its policy, as a workspace holds them: plain JSON, with no customer text."""

import base64
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.settings import ACTIONS, SCOPES, require_choice
from nlpaudit.storage.files import (
    PREVIOUS,
    Format,
    damage,
    digest,
    keep_previous,
    typed,
    write_json,
)
from nlpaudit.storage.upgrades.detector import upgrade_detector, upgrade_detector_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_detectors.detector import LAST_LAYER, LOGITS, WORDS, Detector, Head
from nlpaudit_detectors.lexicon import Lexicon
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_detectors.watching import TESTS, TOPIC_COUNT, Norms
from nlpaudit_detectors.words import BUCKETS
from nlpaudit_watermark.evidence.records import text_id
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature.arrays import packed, unpacked

_DETECTOR_FORMAT = Format("a detector", 3, upgrade_detector, fix="Run `audit train-detector`.")
_POLICY_FORMAT = Format("a detector's policy", 1, upgrade_detector_policy)
DETECTOR = "detector.json"
DETECTOR_POLICY = "detector-policy.json"
MOST_SAMPLES = 100


@dataclass(frozen=True, kw_only=True)
class StoredDetector:
    detector: Detector
    by_text: Detector | None = None
    """Stands in where the model's outputs are not at hand. It reads only words."""
    norms: Norms | None = None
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

    @property
    def without_model(self) -> Detector | None:
        return self.by_text if self.detector.width else self.detector

    def check_model(self, fingerprint: str) -> None:
        if fingerprint != self.model and self.detector.width:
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
    accepted: frozenset[str] = frozenset()
    """Accounts whose traffic is normal for them. They go on no watch, and can raise an alert."""
    act_on_watch: bool = False
    samples: int = 0
    """How many of each account's unfamiliar queries to keep."""
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    revision: int = 0
    """Rises whenever the action is set, which ends a running server's own --on-flag."""
    key: Key = field(default_factory=Key.generate)
    """Decides the decoys. It is not the watermark's, so rotating that one changes no decoy."""

    def __post_init__(self) -> None:
        require_choice("--on-flag", self.on_flag, ACTIONS)
        require_choice("--scope", self.scope, SCOPES)
        if not 0 <= self.samples <= MOST_SAMPLES:
            raise InputError(f"--samples is from 0 to {MOST_SAMPLES} queries for each account.")
        if not 0.01 <= self.sensitivity.tolerance <= 0.9:
            raise InputError("--tolerance is a share from 0.01 to 0.9, such as 0.25.")
        if not 1e-30 <= self.sensitivity.false_alerts <= 0.05:
            raise InputError("--false-alerts is a chance from 1e-30 to 0.05, such as 0.0001.")


def salted(query: Query, salt: str) -> str:
    return digest([salt, text_id(query.texts)])[:12]


def has_detector(workspace: Workspace) -> bool:
    return (workspace.root / DETECTOR).exists()


def read_detector(workspace: Workspace, model: str | None = None) -> StoredDetector:
    """The newest, or the one before it if that is `model`'s."""
    if not has_detector(workspace):
        raise InputError(f"{workspace.root} has no detector. Run `audit train-detector`.")
    newest, earlier = _read(workspace.root / DETECTOR), workspace.root / (PREVIOUS + DETECTOR)
    if model not in (None, newest.model) and earlier.exists():
        return previous if (previous := _read(earlier)).model == model else newest
    return newest


def _read(path: Path) -> StoredDetector:
    saved = _DETECTOR_FORMAT.read(path)
    with damage(path, _DETECTOR_FORMAT.fix):
        by_text = saved["by_text"]
        norms = saved["norms"]
        lexicon = typed(Lexicon, saved["lexicon"]) if saved["lexicon"] else None
        return StoredDetector(
            detector=_detector(saved, lexicon),
            by_text=by_text and _detector(by_text, lexicon),
            norms=norms and _norms(norms),
            calibration=dict(saved["calibration"]),
            learnt=frozenset(saved["learnt"].split()),
            **{name: str(saved[name]) for name in ("model", "task", "precision", "salt")},
        )


def write_detector(workspace: Workspace, stored: StoredDetector) -> None:
    """The policy comes first, so that a running guard never finds a detector without one."""
    change_detector_policy(workspace, lambda policy: policy)
    document: dict[str, Any] = {"schema_version": _DETECTOR_FORMAT.version, **vars(stored)}
    document |= _detector_json(document.pop("detector"))
    lexicon = stored.detector.lexicon
    document["lexicon"] = lexicon and asdict(lexicon)
    document["learnt"] = " ".join(sorted(stored.learnt))
    document["by_text"] = stored.by_text and _detector_json(stored.by_text)
    if norms := stored.norms:
        topics = base64.b64encode(norms.topics.tobytes()).decode()
        document["norms"] = vars(norms) | {"unlike": _head_json(norms.unlike), "topics": topics}
    with workspace.changing():
        keep_previous(workspace.file(DETECTOR), stored.model)
        write_json(workspace.file(DETECTOR), document)


def read_detector_policy(workspace: Workspace) -> DetectorPolicy:
    path = workspace.root / DETECTOR_POLICY
    saved = _POLICY_FORMAT.read(path)
    with damage(path):
        names = ("on_flag", "scope", "allowed", "accepted", "act_on_watch", "samples", "revision")
        fields = {name: saved[name] for name in names}
        fields["sensitivity"] = {name: saved[name] for name in ("tolerance", "false_alerts")}
        return typed(DetectorPolicy, fields | {"key": Key(bytes.fromhex(saved["key"]))})


def change_detector_policy(
    workspace: Workspace, edit: Callable[[DetectorPolicy], DetectorPolicy]
) -> DetectorPolicy:
    path = workspace.file(DETECTOR_POLICY)
    with workspace.changing():
        policy = edit(read_detector_policy(workspace) if path.exists() else DetectorPolicy())
        document = {
            "schema_version": _POLICY_FORMAT.version,
            "on_flag": policy.on_flag,
            "scope": policy.scope,
            "allowed": sorted(policy.allowed),
            "accepted": sorted(policy.accepted),
            "act_on_watch": policy.act_on_watch,
            "samples": policy.samples,
            **asdict(policy.sensitivity),
            "revision": policy.revision,
            "key": policy.key.secret.hex(),
        }
        write_json(path, document)
    return policy


def _detector(fields: dict[str, Any], lexicon: Lexicon | None) -> Detector:
    features = tuple(fields["features"])
    membership, fluency = _head(fields["membership"]), _head(fields["fluency"])
    if membership.weights.shape != fluency.weights.shape:
        raise ValueError("its heads differ in size")
    if not features or set(features) - {LOGITS, LAST_LAYER, WORDS}:
        raise ValueError("unknown features")
    everyday = [float(score) for score in fields["everyday"]]
    return Detector(features, membership, fluency, everyday, lexicon)


def _detector_json(detector: Detector) -> dict[str, Any]:
    return {
        "features": detector.features,
        "membership": _head_json(detector.membership),
        "fluency": _head_json(detector.fluency),
        "everyday": detector.everyday,
    }


def _head(fields: dict[str, Any]) -> Head:
    *weights, bias, threshold = typed(
        list[float], [*fields["weights"], fields["bias"], fields["threshold"]]
    )
    if not math.isfinite(sum(weights) + bias + threshold):
        raise ValueError("a weight is not a number")
    words = unpacked(fields["words"]).reshape(BUCKETS) if fields["words"] else None
    return Head(np.array(weights), bias, threshold, words)


def _head_json(head: Head) -> dict[str, Any]:
    words = None if head.words is None else packed(head.words, "float16")
    return vars(head) | {"weights": head.weights.tolist(), "words": words}


def _norms(fields: dict[str, Any]) -> Norms:
    topics = np.frombuffer(base64.b64decode(fields["topics"]), np.uint8).reshape(BUCKETS)
    usual, tolerances = ({n: float(fields[k][n]) for n in TESTS} for k in ("usual", "tolerances"))
    head, unsure = _head(fields["unlike"]), float(fields["unsure"])
    return Norms(head, topics.clip(0, TOPIC_COUNT), unsure, usual, tolerances)
