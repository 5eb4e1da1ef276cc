"""A workspace's saved results, and which of them still describe its model and its defences."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.detector.files import has_detector, read_detector
from nlpaudit.detector.result import DetectorReport
from nlpaudit.errors import AuditError
from nlpaudit.model.likeness import has_same_weights
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.progress import Progress
from nlpaudit.protection.drill.result import DrillReport
from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.base import RERUN, Saved, read_report, read_reports
from nlpaudit.scanning.result import ScanReport, known_copies
from nlpaudit.storage.files import damage
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.result import SavedVerification
from nlpaudit.watermark.signature.files import setup_digest
from nlpaudit.watermark.weights_result import Comparison

_CHANGED = "The defences have changed since it was measured."
_UNJUDGED = "Release 0.1 measured it, and counted copies that do not work as traced."


class Results:
    def __init__(self, space: Workspace) -> None:
        self.space, self.policy = space, find_policy(space)
        self.detector = read_detector(space) if has_detector(space) else None
        self.scan = read_report(space, "scan", ScanReport)
        self.trained = read_report(space, "train-detector", DetectorReport)
        self.trial = read_report(space, "trial-detector", DetectorReport)
        self.protect = read_report(space, "protect", ProtectReport)
        self.drill = read_report(space, "drill", DrillReport)
        self.verifications = read_reports(space, "verify", SavedVerification)
        self.comparisons = read_reports(space, "compare", Comparison)
        self.robustness = read_report(space, "robustness", RobustnessReport)
        later = read_report(space, "recalibrate-detector", DetectorReport)
        moved = later and self.trained and later.time > self.trained.time
        self.recalibrated = later.report if later and moved else None
        measured = self.scan, self.trained, self.trial, self.protect, self.drill, self.robustness
        # Oldest first. Each is a name, a fingerprint and a task.
        self._subjects = [
            self._subject(saved) for saved in sorted(filter(None, measured), key=lambda s: s.time)
        ]
        self.model, self.fingerprint, self.task = (self._subjects or [("", "", "")])[-1]
        self._look_at_the_folder()
        self.copies = [copy for copy in known_copies(space) if self.is_current(copy.model)]
        """These are the copies of the present model, whichever command made them."""

    @property
    def current_scan(self) -> ScanReport | None:
        return self.scan.report if self.scan and not self.stale(self.scan) else None

    def name(self, fingerprint: str) -> str:
        """One spelling for a model, however its path was typed: the shortest."""
        names = [name for name, own, _ in self._subjects if has_same_weights(own, fingerprint)]
        return min(map(os.path.normpath, names or [self.model or "MODEL"]), key=len)

    def name_in(self, saved: Saved[Any]) -> str:
        return self.name(self._subject(saved)[1])

    def is_current(self, fingerprint: str) -> bool:
        return fingerprint == "unknown" or has_same_weights(
            fingerprint, self.fingerprint or fingerprint
        )

    def stale(self, saved: Saved[Any]) -> str | None:
        """Why the result no longer holds, if it does not."""
        report, (_, fingerprint, _) = saved.report, self._subject(saved)
        if not self.is_current(fingerprint):
            return (
                f"It is for another model or version ({fingerprint[:8]}) than the present one "
                f"({self.fingerprint[:8]})."
            )
        now = self.policy and setup_digest(self.space, self.policy)
        if isinstance(report, ProtectReport):
            if report.setup != now:
                return _CHANGED
            return None if report.judges_copies else _UNJUDGED
        if isinstance(report, DrillReport):
            later = self.protect and self.protect.time > saved.time
            return (
                _CHANGED
                if (later if report.setup is None else report.setup != (now or ""))
                else None
            )
        return None

    def _subject(self, saved: Saved[Any]) -> tuple[str, str, str]:
        report = saved.report
        if isinstance(report, ScanReport):
            return report.victim.name, report.victim.fingerprint, report.victim.task
        if isinstance(report, RobustnessReport):
            return report.model, report.fingerprint, report.task
        if isinstance(report, SavedVerification | Comparison):
            # What was found of a suspect stays true, whichever version is served now.
            return self.model, "unknown", ""
        with damage(self.space.root / f"reports/{report.command}.json", RERUN):
            return report.model["name"], report.model["fingerprint"], report.model.get("task", "")

    def _look_at_the_folder(self) -> None:
        """A model that was retrained in place has a name that every result still bears."""
        with suppress(AuditError, OSError):
            last, _ = self.space.recall_inputs()
            # Only its own machine can say what a folder holds, and a Hub id would need the Hub.
            if last and not last.tokenizer and Path(last.name, "config.json").is_file():
                folder = survey_any(Path(last.name), None, last, Progress())
                if Path(last.name).name == Path(self.model).absolute().resolve().name:
                    self.fingerprint = folder.fingerprint
