"""This module imports the heavy libraries, with their telemetry and their logging switched off."""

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
ONLY_FATAL_ERRORS = 4
"""This is the highest of ONNX Runtime's log severity levels."""


def onnxruntime() -> Any:
    """Import ONNX Runtime. Call this before importing any of its submodules."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        module = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise AuditError(
            f"ONNX Runtime does not load ({first_line(error)}). {RUNTIME_REPAIR}"
        ) from error
    module.set_default_logger_severity(ONLY_FATAL_ERRORS)
    return module


def openvino() -> Any:
    """Import OpenVINO, or return None if that extra is not installed."""
    if not version("openvino"):
        return None
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    with contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module("openvino")


def transformers() -> Any:
    """Import transformers, and turn off its warnings and progress bars."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    module = importlib.import_module("transformers")
    module.logging.set_verbosity(module.logging.CRITICAL)
    module.logging.disable_progress_bar()
    return module


def version(distribution: str) -> str | None:
    """Return a package's version without importing it, or None if it is not installed."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def runtime_conflict() -> str | None:
    """Return a warning if both builds of ONNX Runtime are installed.

    They install into one folder, so whichever came last overwrites the other.
    """
    if version("onnxruntime") and version("onnxruntime-gpu"):
        return f"onnxruntime and onnxruntime-gpu are both installed, hiding CUDA. {RUNTIME_REPAIR}"
    return None


def thread_count(requested: int | None) -> int:
    """Return the number of threads that was requested, or else one for each core that we may use.

    The runtimes count all of the host's cores. joblib knows about affinity and container quotas.
    """
    from joblib import cpu_count

    if requested:
        return requested
    allowed_cpus = int(cpu_count())
    physical_cores = int(cpu_count(only_physical_cores=True))
    return max(1, min(allowed_cpus, physical_cores))
