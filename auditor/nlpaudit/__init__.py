"""Audit a BERT-style model's exposure to extraction. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nlpaudit.errors import AuditError, InputError, RejectedError, TooLittleDataError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.types import Label, Query, Span
from nlpaudit.types.retrieval import Embedding, Relevance, SparseEmbedding
from nlpaudit.types.tags import Entity, Tags, Token
from nlpaudit.version import __version__ as __version__

if TYPE_CHECKING:
    from nlpaudit.adversarial.run import robustness
    from nlpaudit.adversarial.settings import RobustnessSettings
    from nlpaudit.checking.report import render_report
    from nlpaudit.checking.run import check
    from nlpaudit.checking.settings import CheckSettings
    from nlpaudit.detector.replay import detect
    from nlpaudit.detector.settings import DetectorSettings
    from nlpaudit.detector.training.run import train_detector
    from nlpaudit.exposure.run import privacy
    from nlpaudit.exposure.settings import PrivacySettings
    from nlpaudit.guard import Guard
    from nlpaudit.model.commands.inspect import inspect
    from nlpaudit.model.commands.predict import predict
    from nlpaudit.model.normalizing.plain_text import normalize
    from nlpaudit.protection.drill.run import drill
    from nlpaudit.protection.drill.settings import DrillSettings
    from nlpaudit.protection.run import protect
    from nlpaudit.protection.settings import ProtectSettings
    from nlpaudit.scanning.run import scan
    from nlpaudit.scanning.settings import ScanSettings
    from nlpaudit.watermark.verification.run import verify
    from nlpaudit.watermark.verification.settings import VerifySettings
    from nlpaudit.watermark.weights.run import compare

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
    "PrivacySettings",
    "Progress",
    "ProtectSettings",
    "Query",
    "RejectedError",
    "Relevance",
    "RobustnessSettings",
    "ScanSettings",
    "Span",
    "SparseEmbedding",
    "Tags",
    "Token",
    "TooLittleDataError",
    "VerifySettings",
    "check",
    "compare",
    "detect",
    "drill",
    "inspect",
    "normalize",
    "predict",
    "privacy",
    "protect",
    "render_report",
    "robustness",
    "scan",
    "train_detector",
    "verify",
]

# Each name is imported from its module on first use, so that `audit --help` loads no numeric
# library.
_LAZY = {
    "Guard": "guard",
    "check": "checking.run",
    "CheckSettings": "checking.settings",
    "compare": "watermark.weights.run",
    "drill": "protection.drill.run",
    "DrillSettings": "protection.drill.settings",
    "detect": "detector.replay",
    "DetectorSettings": "detector.settings",
    "train_detector": "detector.training.run",
    "verify": "watermark.verification.run",
    "VerifySettings": "watermark.verification.settings",
    "inspect": "model.commands.inspect",
    "normalize": "model.normalizing.plain_text",
    "predict": "model.commands.predict",
    "privacy": "exposure.run",
    "PrivacySettings": "exposure.settings",
    "protect": "protection.run",
    "ProtectSettings": "protection.settings",
    "render_report": "checking.report",
    "robustness": "adversarial.run",
    "RobustnessSettings": "adversarial.settings",
    "scan": "scanning.run",
    "ScanSettings": "scanning.settings",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
