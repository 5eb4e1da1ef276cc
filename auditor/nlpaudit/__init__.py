"""Audit a BERT-style model's exposure to extraction. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nlpaudit.errors import AuditError, InputError, RejectedError, TooLittleDataError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.types import Label, Query, Span
from nlpaudit.types.retrieval import Embedding, Relevance
from nlpaudit.types.tags import Entity, Tags, Token
from nlpaudit.version import __version__ as __version__

if TYPE_CHECKING:
    from nlpaudit.adversarial.settings import RobustnessSettings
    from nlpaudit.checking import check
    from nlpaudit.detection.settings import DetectorSettings
    from nlpaudit.guard import Guard
    from nlpaudit.workflows.check_settings import CheckSettings
    from nlpaudit.workflows.detector.replay import detect
    from nlpaudit.workflows.detector.training import train_detector
    from nlpaudit.workflows.drill.run import drill
    from nlpaudit.workflows.drill.settings import DrillSettings
    from nlpaudit.workflows.inspection import inspect
    from nlpaudit.workflows.prediction import predict
    from nlpaudit.workflows.protect.run import protect
    from nlpaudit.workflows.protect.settings import ProtectSettings
    from nlpaudit.workflows.reporting.run import render_report
    from nlpaudit.workflows.robustness.run import robustness
    from nlpaudit.workflows.scan.run import scan
    from nlpaudit.workflows.scan.settings import ScanSettings
    from nlpaudit.workflows.watermark.verification import VerifySettings, verify
    from nlpaudit.workflows.weights import compare

__all__ = [
    "AuditError",
    "CheckSettings",
    "DataSettings",
    "DetectorSettings",
    "DrillSettings",
    "Embedding",
    "Entity",
    "Guard",
    "InputError",
    "Label",
    "ModelSettings",
    "Progress",
    "ProtectSettings",
    "Query",
    "RejectedError",
    "Relevance",
    "RobustnessSettings",
    "ScanSettings",
    "Span",
    "Tags",
    "Token",
    "TooLittleDataError",
    "VerifySettings",
    "check",
    "compare",
    "detect",
    "drill",
    "inspect",
    "predict",
    "protect",
    "render_report",
    "robustness",
    "scan",
    "train_detector",
    "verify",
]

# Imported on first use, so that `audit --help` loads no numeric library.
_LAZY = {
    "Guard": "guard",
    "check": "checking",
    "CheckSettings": "workflows.check_settings",
    "compare": "workflows.weights",
    "drill": "workflows.drill.run",
    "DrillSettings": "workflows.drill.settings",
    "detect": "workflows.detector.replay",
    "DetectorSettings": "detection.settings",
    "train_detector": "workflows.detector.training",
    "verify": "workflows.watermark.verification",
    "VerifySettings": "workflows.watermark.verification",
    "inspect": "workflows.inspection",
    "predict": "workflows.prediction",
    "protect": "workflows.protect.run",
    "ProtectSettings": "workflows.protect.settings",
    "render_report": "workflows.reporting.run",
    "robustness": "workflows.robustness.run",
    "RobustnessSettings": "adversarial.settings",
    "scan": "workflows.scan.run",
    "ScanSettings": "workflows.scan.settings",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
