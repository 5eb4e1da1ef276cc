"""Imports the heavy libraries with their telemetry and their chatter switched off."""

import contextlib
import importlib
import importlib.metadata
import io
import os
from typing import Any

from nlpaudit.errors import AuditError, first_line

RUNTIME_REPAIR = (
    "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`."
)


def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        module = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise AuditError(
            f"ONNX Runtime does not load ({first_line(error)}). {RUNTIME_REPAIR}"
        ) from error
    module.set_default_logger_severity(4)
    return module


def openvino() -> Any:
    """None if that extra is not installed."""
    if not version("openvino"):
        return None
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    with contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module("openvino")


def transformers() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    module = importlib.import_module("transformers")
    module.logging.set_verbosity(module.logging.CRITICAL)
    module.logging.disable_progress_bar()
    return module


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def runtime_conflict() -> str | None:
    """The two distributions share one folder, and whichever came last wins."""
    if version("onnxruntime") and version("onnxruntime-gpu"):
        return f"onnxruntime and onnxruntime-gpu are both installed, hiding CUDA. {RUNTIME_REPAIR}"
    return None


def thread_count(requested: int | None) -> int:
    """The libraries count the host's cores. joblib knows affinity and container quotas."""
    from joblib import cpu_count

    return requested or max(1, min(int(cpu_count()), int(cpu_count(only_physical_cores=True))))
