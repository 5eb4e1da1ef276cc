"""This module reads a workspace's saved results, and tells which of them still hold.

The present model is the one that was measured last. A result is stale if it is for another model,
or if the defences have changed since it was measured.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.detector.files import has_detector, read_detector
from nlpaudit.detector.result import DetectorReport
from nlpaudit.errors import AuditError
from nlpaudit.exposure.result import PrivacyReport
from nlpaudit.model.likeness import has_same_weights
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.model.load.scoring_folder import with_scoring
from nlpaudit.progress import Progress
from nlpaudit.protection.drill.result import DrillReport
from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.base import RERUN, R, Saved, read_report, read_reports
from nlpaudit.scanning.result import ScanReport, known_copies
from nlpaudit.storage.files import reporting_damage
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.result import SavedVerification
from nlpaudit.watermark.signature.files import setup_digest
from nlpaudit.watermark.weights_result import Comparison

_DEFENCES_CHANGED = "The defences have changed since it was measured."
_COPIES_NOT_JUDGED = "Release 0.1 measured it, and counted copies that do not work as traced."
_ANY_MODEL = "unknown"
"""A result with this in place of a fingerprint holds for whichever model is the present one."""


class _MeasuredModel(NamedTuple):
    """This is the model that a result is about."""

    name: str
    fingerprint: str
    task: str


class Results:
    """This holds a workspace's defences, and the last result of each command, or None."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.policy = find_policy(workspace)
        self.detector = read_detector(workspace) if has_detector(workspace) else None
        self.scan = read_report(workspace, "scan", ScanReport)
        self.trained = read_report(workspace, "train-detector", DetectorReport)
        self.trial = read_report(workspace, "trial-detector", DetectorReport)
        """This is the test of a detector that `audit check` trained and did not switch on."""
        self.protect = read_report(workspace, "protect", ProtectReport)
        self.drill = read_report(workspace, "drill", DrillReport)
        self.verifications = read_reports(workspace, "verify", SavedVerification)
        self.comparisons = read_reports(workspace, "compare", Comparison)
        self.robustness = read_report(workspace, "robustness", RobustnessReport)
        self.privacy = read_report(workspace, "privacy", PrivacyReport)
        self.recalibrated = self._read_recalibration()

        self._measured_models = self._models_oldest_first()
        present = _MeasuredModel(name="", fingerprint="", task="")
        if self._measured_models:
            present = self._measured_models[-1]
        self.model = present.name
        self.fingerprint = present.fingerprint
        self.task = present.task
        self._take_fingerprint_from_folder()
        self.copies = [copy for copy in known_copies(workspace) if self.is_current(copy.model)]
        """These are the copies of the present model, whichever command made them."""

    @property
    def writes_text(self) -> bool:
        """This is true for a sequence-to-sequence model, which has no `Task` to ask."""
        return self.task == "seq2seq"

    def if_current(self, saved: Saved[R] | None) -> R | None:
        """Give a result's report, or None if there is no result or it is stale."""
        if saved is None or self.why_stale(saved):
            return None
        return saved.report

    def name(self, fingerprint: str) -> str:
        """Give a model one name, however its path was typed: the shortest that was used."""
        names = [
            model.name
            for model in self._measured_models
            if has_same_weights(model.fingerprint, fingerprint)
        ]
        if not names:
            names = [self.model or "MODEL"]
        return min(map(os.path.normpath, names), key=len)

    def name_in(self, saved: Saved[Any]) -> str:
        """Give the name of the model that a result is about."""
        return self.name(self._model_of(saved).fingerprint)

    def is_current(self, fingerprint: str) -> bool:
        """Say whether a fingerprint is the present model's. Before any result, every one is."""
        if fingerprint == _ANY_MODEL:
            return True
        return has_same_weights(fingerprint, self.fingerprint or fingerprint)

    def why_stale(self, saved: Saved[Any]) -> str | None:
        """Say why a result no longer holds, or give None if it still does."""
        fingerprint = self._model_of(saved).fingerprint
        if not self.is_current(fingerprint):
            return (
                f"It is for another model or version ({fingerprint[:8]}) than the present one "
                f"({self.fingerprint[:8]})."
            )

        report = saved.report
        present_setup = setup_digest(self.workspace, self.policy) if self.policy else None
        if isinstance(report, ProtectReport):
            if report.setup != present_setup:
                return _DEFENCES_CHANGED
            if not report.judges_copies:
                return _COPIES_NOT_JUDGED
        if isinstance(report, DrillReport):
            if report.setup is None:
                # An older drill saved no digest, so only a later `protect` shows a change.
                has_changed = self.protect is not None and self.protect.time > saved.time
            else:
                has_changed = report.setup != (present_setup or "")
            if has_changed:
                return _DEFENCES_CHANGED
        return None

    def _read_recalibration(self) -> DetectorReport | None:
        """Read the last recalibration, unless the detector has been trained again since."""
        saved = read_report(self.workspace, "recalibrate-detector", DetectorReport)
        if saved and self.trained and saved.time > self.trained.time:
            return saved.report
        return None

    def _models_oldest_first(self) -> list[_MeasuredModel]:
        results: list[Saved[Any] | None] = [
            self.scan,
            self.trained,
            self.trial,
            self.protect,
            self.drill,
        ]
        results += [self.robustness, self.privacy]
        existing = [saved for saved in results if saved]
        existing.sort(key=lambda saved: saved.time)
        return [self._model_of(saved) for saved in existing]

    def _model_of(self, saved: Saved[Any]) -> _MeasuredModel:
        report = saved.report
        if isinstance(report, ScanReport):
            victim = report.victim
            return _MeasuredModel(victim.name, victim.fingerprint, victim.task)
        if isinstance(report, RobustnessReport):
            return _MeasuredModel(report.model, report.fingerprint, report.task)
        if isinstance(report, SavedVerification | Comparison):
            # What was found of a suspect stays true, whichever version is served now.
            return _MeasuredModel(self.model, _ANY_MODEL, task="")
        with reporting_damage(self.workspace.root / f"reports/{report.command}.json", RERUN):
            model = report.model
            return _MeasuredModel(model["name"], model["fingerprint"], model.get("task", ""))

    def _take_fingerprint_from_folder(self) -> None:
        """Use the fingerprint that the model's folder has today, if the folder can be read.

        A model that was retrained in place keeps its name, so no saved result shows the change.
        """
        with suppress(AuditError, OSError):
            last_model, _ = self.workspace.recall_inputs()
            if not last_model or last_model.tokenizer:
                return
            path = Path(last_model.name)
            # Only a folder on this machine is read. A Hugging Face id would need the network.
            if not path.is_dir():
                return
            folder = survey_any(path, None, last_model, Progress())
            folder = with_scoring(folder, last_model, Progress())
            if path.name == Path(self.model).absolute().resolve().name:
                self.fingerprint = folder.fingerprint
