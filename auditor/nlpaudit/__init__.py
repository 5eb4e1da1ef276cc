"""Audit a BERT-style model's exposure to extraction. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nlpaudit.errors import AuditError, InputError, TooLittleDataError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.types import Label, Query, Span

if TYPE_CHECKING:
    from nlpaudit.guard import Guard
    from nlpaudit.workflows.inspection import inspect
    from nlpaudit.workflows.prediction import predict
    from nlpaudit.workflows.scan.run import scan
    from nlpaudit.workflows.scan.settings import ScanSettings
    from nlpaudit.workflows.watermark.verification import VerifySettings, verify

__version__ = "0.1.0"
__all__ = [
    "AuditError",
    "DataSettings",
    "Guard",
    "InputError",
    "Label",
    "ModelSettings",
    "Progress",
    "Query",
    "ScanSettings",
    "Span",
    "TooLittleDataError",
    "VerifySettings",
    "inspect",
    "predict",
    "scan",
    "verify",
]

# Imported on first use, so that `audit --help` loads no numeric library.
_LAZY = {
    "Guard": "guard",
    "verify": "workflows.watermark.verification",
    "VerifySettings": "workflows.watermark.verification",
    "inspect": "workflows.inspection",
    "predict": "workflows.prediction",
    "scan": "workflows.scan.run",
    "ScanSettings": "workflows.scan.settings",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
